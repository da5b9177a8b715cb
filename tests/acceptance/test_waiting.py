"""Real workers whose plug-ins break, or that lack what a job needs."""

import shutil

import pytest
from PIL import Image

from harness.processes import Cluster, wait_until

OPTIMIZER = """
import pathlib, time, torch, optim
print("noise")

class Mine(torch.optim.SGD):
    def step(self, closure=None):
        import helper
        while pathlib.Path("hold").exists():
            pathlib.Path(f"{__name__}-is-held").touch()
            time.sleep(0.01)
        return super().step(closure)

optim.register(__name__, Mine)
"""
REMOTE = """
import pathlib, torch
from app.plugins import register_model
from workers.training.errors import Unavailable

def remote(data):
    if pathlib.Path("offline").exists():
        raise Unavailable("The host does not answer.")
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))

register_model("remote", remote)
"""
SMALL = {"dataset": "mnist-mini", "epochs": 1, "train_size": 256}


def lay_out(home):
    for name, source in {"mine": OPTIMIZER, "other": OPTIMIZER, "remote": REMOTE}.items():
        (home / f"{name}.py").write_text(source)
    (home / "helper.py").write_text("")
    return home


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = lay_out(tmp_path_factory.mktemp("waiting"))
    with Cluster(home, plugins="mine,other,remote", plugin_seconds=3) as cluster:
        cluster.worker()
        cluster.serve(workers=0, plugin_seconds=60)
        yield cluster


def succeeds(cluster, **fields):
    return cluster.wait_for(f"/jobs/{cluster.submit(**SMALL | fields)}")["status"] == "succeeded"


@pytest.mark.parametrize(
    ("file", "source", "reason"),
    [
        ("mine.py", "def broken(", "SyntaxError"),
        ("mine.py", "import time; time.sleep(1000)", "did not return in 3 s"),
        ("mine.py", "import ctypes; ctypes.string_at(0)", "Segmentation fault"),
        ("helper.py", "def broken(", "helper.py"),
    ],
)
def test_a_study_waits_for_its_broken_plugin_while_other_work_runs(cluster, file, source, reason):
    home = cluster.home
    sound = (home / file).read_text()
    (home / "hold").touch()
    request = SMALL | {"optimizers": ["mine", "sgd"], "trials": 3, "seeds": 2}
    request |= {"spread": 3, "tuning": "once", "reuse": False}
    path = f"/studies/{(study := cluster.post('/studies', request))['id']}"
    wait_until((home / "mine-is-held").exists)
    (home / file).write_text(source)
    (home / "hold").unlink()

    def only_mine_is_left(study):
        return study["progress"]["by_status"] == {"succeeded": 6, "queued": 2}

    cluster.wait_for(
        path, lambda study: only_mine_is_left(study) and reason in str(study["waiting"])
    )
    assert succeeds(cluster, model="remote")
    [worker] = cluster.get("/workers")["workers"]
    assert worker["problem"] is None

    (home / file).write_text(sound)
    (home / "mine-is-held").unlink()
    assert cluster.wait_for(path)["progress"]["by_status"] == {"succeeded": 10}
    assert {job["attempt"] for job in cluster.get("/jobs", study=study["id"])["jobs"]} == {1}


def test_a_job_waits_for_data_that_is_out_of_reach(cluster):
    (cluster.home / "offline").touch()
    path = f"/jobs/{cluster.submit(**SMALL, model='remote')}"
    cluster.wait_for(path, lambda job: "does not answer" in str(job["waiting"]))
    assert succeeds(cluster, dataset="shakespeare", steps_per_epoch=2)
    (cluster.home / "offline").unlink()
    job = cluster.wait_for(path)
    assert (job["status"], job["attempt"], job["error"]) == ("succeeded", 1, None)


def test_a_worker_passes_over_just_what_it_lacks(tmp_path, postgres):
    for split in "train", "test":
        for shade in 0, 255:
            folder = tmp_path / f"data/Shades/{split}/{shade}"
            folder.mkdir(parents=True)
            Image.new("L", (4, 4), shade).save(folder / "image.png")
    with Cluster(lay_out(tmp_path), database_url=postgres.new_database()) as cluster:
        cluster.worker(data_dir=tmp_path / "elsewhere")
        cluster.serve(workers=0, plugins="mine")
        needing = [cluster.submit(**SMALL, optimizer="mine") for _ in range(3)]
        on_folder = cluster.submit(dataset="shades")
        assert succeeds(cluster)
        reasons = [cluster.get(f"/jobs/{job}")["waiting"] for job in (needing[-1], on_folder)]
        assert "optimizer mine" in reasons[0] and "elsewhere" in reasons[1]
        [lacking] = cluster.get("/workers")["workers"]

        (tmp_path / "elsewhere/Shades/train").mkdir(parents=True)
        cluster.wait_for(f"/jobs/{on_folder}", lambda job: "Shades" in str(job["waiting"]))
        shutil.copytree(tmp_path / "data/Shades", tmp_path / "copy")
        (tmp_path / "elsewhere/Shades/train").rmdir()
        (tmp_path / "copy").replace(tmp_path / "elsewhere/Shades")
        assert cluster.wait_for(f"/jobs/{on_folder}")["status"] == "succeeded"
        cluster.worker(plugins="mine")
        for job in (cluster.wait_for(f"/jobs/{job}") for job in needing):
            assert (job["status"], job["attempt"]) == ("succeeded", 1)
            assert job["worker_id"] != lacking["id"]
