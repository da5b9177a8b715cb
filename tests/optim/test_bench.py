"""The benchmark's reports and gate. No assertion depends on how fast this machine is."""

import copy
import json
import sys

import pytest
import timm
import torch

from optim.bench import gate, main, shapes
from optim.bench.contenders import contenders
from optim.registry import recipes

QUICK = ["--seconds", "0", "--parameters", "64x32*2,8"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "run.json"
    chosen = ["--optimizers", "Adam,lion", "--precisions", "fp32,bf16-master"]
    chosen += ["--implementations", "torch-loop,torch-fused,timm"]
    assert main([*QUICK, *chosen, "--format", "json", "--output", str(path)]) == 0
    return json.loads(path.read_text())


def with_times(run, ours, theirs):
    run = copy.deepcopy(run)
    for cell in run["cells"]:
        for timing in cell["timings"]:
            timing["round_us"] = ours if timing["implementation"] == "fused" else theirs
    return run


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vit-small"])
def test_sets_have_the_shapes_of_real_models(name):
    with torch.device("cpu" if name == "vit-small" else "meta"):  # older ViTs read a tensor
        model = timm.create_model(name.replace("vit-small", "vit_small_patch16_224"))
    assert shapes.SETS[name] == [tuple(param.shape) for param in model.parameters()]


def test_narrow_state_is_timed_beside_peers_in_32_bits():
    found = contenders(recipes()["lion"], {"state_bits": 8}, ["timm"])
    found |= contenders(recipes()["adamw"], {"state_bits": 8}, ["torch-fused"])
    assert {"timm-foreach", "torch-fused"} < found.keys()
    assert found["fused"]([torch.zeros(1)]).defaults["state_bits"] == 8


def test_a_cell_reports_each_contender(recorded):
    adam, half_adam, lion, _ = recorded["cells"]
    ours, loop, fused = adam["timings"]
    assert (adam["tensors"], adam["elements"]) == (3, 4104)
    assert ours["p50_us"] <= ours["p90_us"] <= ours["p99_us"]
    assert ours["speedup"] == min(loop["p50_us"], fused["p50_us"]) / ours["p50_us"]
    assert ours["bytes_per_second"] * ours["p50_us"] == pytest.approx(28 * 4104 * 1e6)
    assert 8 * 4104 <= ours["peak_memory_bytes"] < loop["peak_memory_bytes"]
    assert half_adam["timings"][0]["peak_memory_bytes"] >= 12 * 4104
    names = [timing["implementation"] for timing in lion["timings"]]
    assert names == ["fused", "timm-loop", "timm-foreach", "torch-adam"]


@pytest.mark.parametrize(
    ("ours", "theirs", "passed"),
    [
        ([10, 10, 10], [40, 40, 40], True),
        ([30, 30, 30], [120, 120, 120], True),  # a slower machine
        ([11, 12, 11], [40, 40, 40], True),
        ([10, 90, 10], [40, 40, 40], True),  # one disturbed round
        ([14, 15, 14], [40, 40, 40], False),
        ([7, 7, 7], [14, 14, 14], False),  # a faster machine hides nothing
    ],
)
def test_the_gate_compares_ratios(recorded, ours, theirs, passed):
    baseline = with_times(recorded, [10, 10, 10], [40, 40, 40])
    assert gate.compare(with_times(recorded, ours, theirs), baseline, 0.2).passed == passed


def test_one_peer_that_sped_up_is_no_regression(recorded):
    baseline = with_times(recorded, [10, 10, 10], [40, 40, 40])
    run = copy.deepcopy(baseline)
    _, loop, fused = run["cells"][0]["timings"]
    fused["round_us"] = [20, 20, 20]
    assert gate.compare(run, baseline, 0.2).passed
    loop["round_us"] = [20, 20, 20]
    assert gate.compare(run, baseline, 0.2).regressed == ["adam fp32 64x32*2,8"]


@pytest.mark.parametrize(
    ("speedup", "extra", "status", "words"),
    [
        (1e-9, [], 0, "0 of 4 cells regressed"),
        (1e9, ["--optimizers", "adam"], 1, "2 of 2 cells regressed"),
        (1e-9, ["--optimizers", "sgd"], 1, "no cell matches"),
    ],
)
def test_the_gate_sets_the_exit_status(recorded, speedup, extra, status, words, tmp_path, capsys):
    path = tmp_path / "baseline.json"
    path.write_text(json.dumps(with_times(recorded, [1, 1], [speedup, speedup])))
    assert main(["--seconds", "0", "--baseline", str(path), *extra]) == status
    assert words in capsys.readouterr().err


def test_a_plugin_in_markdown(tmp_path, monkeypatch, capsys):
    source = "import optim, torch\noptim.register('asgd', torch.optim.ASGD)"
    (tmp_path / "bench_plugin.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setenv("OPTBENCH_PLUGINS", "bench_plugin,no_such_plugin")
    assert main([*QUICK, "--optimizers", "asgd", "--format", "markdown", "--fresh-gradients"]) == 0
    out, err = capsys.readouterr()
    rows = [[text.strip() for text in line.split("|")[1:5]] for line in out.splitlines()[4:]]
    assert rows == [["asgd", "fp32", r"64x32\*2,8", name] for name in ("plugin", "torch-adam")]
    assert "no_such_plugin failed to import" in err


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["--optimizers", "adamm"], "choose from adadelta"),
        (["--precisions", "int8"], "bf16-master"),
        (["--parameters", "3x"], "resnet50"),
        (["--parameters", "999999x999999"], "more than"),
        (["--parameters", "1*999999999"], "at most"),
        (["--hyperparameters", '{"lr": -1}'], "lr must be"),
        (["--hyperparameters", "[1]"], "an object"),
        (["--seconds", "nan"], "must be from"),
        (["--device", "tpu"], "choose from"),
        (["--output", "no/such/folder/x"], "cannot write"),
        (["--baseline", "no-such-file"], "cannot read"),
        (["--baseline", __file__], "not the output"),
    ],
)
def test_bad_arguments(arguments, hint, capsys):
    assert main(arguments) == 2
    assert hint in capsys.readouterr().err
