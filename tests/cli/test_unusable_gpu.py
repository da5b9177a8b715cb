"""A machine whose driver shows a GPU that torch cannot use."""

import os
import subprocess

import pytest

from app.hosting import gpus
from harness.processes import OPTBENCH
from tests.cli.support import Running

ONE_GPU = """
NVML_CLOCK_SM = 1
class NVMLError(Exception): pass
def nvmlDeviceGetCount(): return 1
"""
STUDY = "compare adam sgd --dataset mnist-mini --epochs 1 --trials 0 --seeds 2 --workers 1 --json"


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "pynvml.py").write_text(ONE_GPU)
    # CUDA finds no device of this name, even on a machine that has one.
    return os.environ | {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "GPU-none"}


def test_compare_runs_on_the_cpu_and_says_why_once(environment):
    with Running(*STUDY.split(), env=environment) as process:
        outcome = process.outcome()
    assert outcome.code == 0, outcome.err
    assert (outcome.json["status"], outcome.json["device"]) == ("succeeded", "cpu")
    assert outcome.err.count("cuda:0 cannot be used, so training runs on the CPU: torch") == 1


def test_the_doctor_names_the_fault(environment):
    command = [OPTBENCH, "doctor", "--device", "cuda"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "FAILED start: torch" in done.stdout and "wrong on cuda:0" in done.stdout


def test_only_a_pass_is_remembered_and_only_for_the_same_set_up(tmp_path, monkeypatch, caplog):
    answers = [{"cuda:0": "too old", "cuda:1": None}, *[{"cuda:0": None, "cuda:1": None}] * 2]
    monkeypatch.setattr(gpus, "visible", lambda: ["cuda:0", "cuda:1"])
    monkeypatch.setattr(gpus, "probe", lambda devices: answers.pop(0))
    assert gpus.usable(tmp_path) == ["cuda:1"]
    assert caplog.messages == ["cuda:0 cannot be used: too old"]
    for _ in range(2):
        assert gpus.usable(tmp_path) == ["cuda:0", "cuda:1"]
    assert len(answers) == 1
    monkeypatch.setenv("CC", "another-compiler")
    gpus.usable(tmp_path)
    assert not answers
