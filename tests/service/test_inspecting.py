"""The API with plug-ins that misbehave, in the real processes that inspect them."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields

import psutil
import pytest

from app.plugins import inspection
from harness.processes import is_gone, wait_until
from harness.scripted import Scripted
from optim import registry

OPTIMIZER = """
import ctypes, os, sys, time, torch, optim
print("noise")
os.system("echo more noise")

class Mine(torch.optim.SGD):
    "Plain SGD."
    def __init__(self, params, lr=0.1, betas=(0.9, 0.99), on_build="pass"):
        exec(on_build)
        super().__init__(params, lr=lr)

optim.register(__name__, Mine)
"""
PROBLEM = """
import ctypes, sys, time, numpy
from app.plugins import register_dataset, register_model
split = numpy.zeros((20, 4, 4), "uint8"), numpy.arange(20) % 2
register_dataset("blank", lambda: (split, split))
register_dataset("exits", lambda: sys.exit("no files"))
register_dataset("crashes", lambda: ctypes.string_at(0))
register_dataset("hangs", lambda: time.sleep(1000))
register_model("restorer", lambda data: None, task="denoising")  # which it does not import
"""
TASK = """
from app.plugins import register_task
from workers.training.tasks import Reconstruction
register_task("denoising", type("Denoising", (Reconstruction,), {}))
"""
HANG = (
    "import pathlib, os, time; pathlib.Path('pid').write_text(str(os.getpid())); time.sleep(1000)"
)
LIMIT = 4


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("inspecting")
    sources = {"edited": OPTIMIZER, "sound": OPTIMIZER, "task": TASK, "problem": PROBLEM}
    for name, source in sources.items():
        (home / f"{name}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setenv("OPTBENCH_PLUGINS", ",".join(sources))
        yield home


@pytest.fixture(scope="module")
def api(home):
    api = Scripted(home, plugin_seconds=LIMIT)
    yield api
    api.close()


def refusal(api, **fields):
    response = api.http.post("/jobs", json={"dataset": "mnist-mini", "optimizer": "adam"} | fields)
    assert response.status_code == 422, response.text
    return response.json()["detail"][0]["msg"]


def test_the_catalog_equals_what_a_worker_imports(api):
    script = """
import dataclasses, json, sys
from app.plugins.loader import Plugins
from optim import registry
prints = list(Plugins().fingerprints.items())
recipe = registry.recipes()["sound"]
fields = {f.name: repr(getattr(recipe, f.name)) for f in dataclasses.fields(registry.Recipe)}
print(json.dumps([prints, fields]))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    prints, expected = json.loads(output.splitlines()[-1])
    catalog = api.service.plugins.catalog(tuple(key) for key, _ in prints)
    assert catalog.current_fingerprints == {tuple(key): code for key, code in prints}
    assert len(prints) == 8
    recipe = catalog.optimizers["sound"]
    for name in {field.name for field in fields(registry.Recipe)} - {"plugin"}:
        assert repr(getattr(recipe, name)) == expected[name]
    assert recipe.plugin and "sound" not in {*sys.modules, *registry.recipes()}


def test_a_study_of_hundreds_of_trials_is_checked_by_the_plugin(api):
    request = {"dataset": "blank", "optimizers": ["sound"], "trials": 300, "seeds": 1}
    study = api.post("/studies", request)
    assert study["progress"]["by_status"] == {"queued": 150}
    assert "sound refuses" in refusal(api, optimizer="sound", hyperparameters={"on_build": "1/0"})


def test_loaders_that_exit_crash_or_hang_spoil_only_their_data_sets(api):
    catalog = api.get("/catalog")
    assert catalog["plugin_errors"] == {}
    errors = catalog["dataset_errors"]
    assert errors.keys() == {"exits", "crashes", "hangs"}
    assert "no files" in errors["exits"] and "Segmentation fault" in errors["crashes"]
    assert f"did not return in {LIMIT} s" in refusal(api, dataset="hangs")
    assert api.submit(dataset="blank", model="restorer")


def test_a_constructor_that_crashes_or_hangs_spoils_only_its_request(api, home):
    crash = {"on_build": "os.fork() or time.sleep(1000); ctypes.string_at(0)"}
    assert "Segmentation fault" in refusal(api, optimizer="sound", hyperparameters=crash)
    with ThreadPoolExecutor() as pool:
        hung = pool.submit(refusal, api, optimizer="sound", hyperparameters={"on_build": HANG})
        process = hanging_process(home)
        assert api.submit(optimizer="sound") and not hung.done()
        assert "did not return" in hung.result()
    wait_until(lambda: is_gone(process))


def hanging_process(home):
    file = home / "pid"
    pid = wait_until(lambda: file.exists() and file.read_text())
    file.unlink()
    return psutil.Process(int(pid))


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ("def broken(", "SyntaxError"),
        ("raise RuntimeError('\\ud800')", "RuntimeError"),
        ("sys.exit(3)", "SystemExit"),
        ("os._exit(3)", "code 3"),
        ("ctypes.string_at(0)", "Segmentation fault"),
    ],
)
def test_a_module_that_fails_offers_nothing_until_it_is_mended(api, home, ending, error):
    (home / "edited.py").write_text(OPTIMIZER + ending)
    assert error in refusal(api, optimizer="edited")
    assert api.submit(optimizer="sound")
    (home / "edited.py").write_text(OPTIMIZER)
    assert api.submit(optimizer="edited")


def test_a_catalog_stays_as_it_was_when_a_module_is_edited(api, home):
    plugins, key = api.service.plugins, ("optimizer", "edited")
    (home / "edited.py").write_text(OPTIMIZER)
    before = plugins.catalog([key])
    (home / "edited.py").write_text(OPTIMIZER.replace("lr=0.1", "lr=0.2"))
    after = plugins.catalog([key])
    assert [each.optimizers["edited"].defaults["lr"] for each in (before, after)] == [0.1, 0.2]
    assert before.fingerprints[key] != after.fingerprints[key]
    assert before.optimizers["edited"].resolve({}, "plugin")["lr"] == 0.1


def test_two_modules_cannot_give_one_name_two_meanings(api, home):
    (home / "edited.py").write_text(OPTIMIZER.replace("__name__", "'sound'"))
    assert "already registered" in refusal(api, optimizer="edited")
    (home / "edited.py").write_text(OPTIMIZER)
    assert api.submit(optimizer="edited")


def test_nobody_else_waits_for_an_import_that_hangs(api, home, monkeypatch):
    monkeypatch.setattr(inspection, "PATIENCE_SECONDS", 0.2)
    (home / "helper.py").write_text(HANG)
    (home / "edited.py").write_text(f"from helper import RATE\n{OPTIMIZER}")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.submit, optimizer="edited")
        process = hanging_process(home)
        assert api.submit() and api.submit(optimizer="sound", dataset="blank")
        assert api.get("/catalog")["plugin_errors"] == {"edited": "it is still being imported"}
        assert ("optimizer", "edited") not in api.service.plugins.catalog().current_fingerprints
        assert not is_gone(process) and not waiting.done()
        (home / "mended").write_text("RATE = 1")
        (home / "mended").replace(home / "helper.py")
        assert waiting.result()
    wait_until(lambda: is_gone(process))


def test_the_api_outlives_all_its_inspectors(api):
    assert api.submit(optimizer="sound")
    family = [each for each in psutil.Process().children(recursive=True) if not is_gone(each)]
    inspectors = [each for each in family if "app.plugins.inspecting_child" in each.cmdline()]
    assert inspectors
    for process in inspectors:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: all(map(is_gone, inspectors)))
    assert api.submit(optimizer="sound")


def test_without_plugins_no_process_is_started(open_api, monkeypatch):
    monkeypatch.delenv("OPTBENCH_PLUGINS", raising=False)
    before = psutil.Process().children()
    api = open_api()
    assert api.get("/catalog") and api.submit()
    assert psutil.Process().children() == before
