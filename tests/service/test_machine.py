"""How a machine is shared between workers, and what is said of a GPU that fails its trial."""

import pytest

from app.hosting import machine
from app.hosting.gpus import probe
from app.hosting.machine import cpu_quota, plan_workers

GIGABYTE = 1 << 30


@pytest.mark.parametrize(
    ("count", "cores", "gpus", "gigabytes", "expected"),
    [
        (None, 2, 0, 24, [("cpu", 1)] * 2),
        (None, 64, 0, 256, [("cpu", 4)] * 16),
        (None, 8, 0, 4, [("cpu", 4)] * 2),
        (None, 1, 0, 1, [("cpu", 1)]),
        (None, 64, 2, 256, [("cuda:0", 4), ("cuda:1", 4)]),
        (2, 16, 1, 64, [("cuda:0", 4), ("cpu", 8)]),
        (1, 2, 0, 24, [("cpu", 2)]),
        (3, 2, 0, 24, [("cpu", 1)] * 3),
        (0, 2, 1, 24, []),
    ],
)
def test_workers_split_the_machine(count, cores, gpus, gigabytes, expected):
    devices = [f"cuda:{index}" for index in range(gpus)]
    assert plan_workers(count, cores=cores, gpus=devices, memory=gigabytes * GIGABYTE) == expected


@pytest.mark.parametrize(
    ("device", "count", "threads", "gpus", "expected"),
    [
        ("cpu", None, None, 2, [("cpu", 1)] * 8),
        ("cpu", None, 4, 0, [("cpu", 4)] * 2),
        ("cpu", 2, None, 2, [("cpu", 4)] * 2),
        ("cuda", None, None, 2, [("cuda:0", 4), ("cuda:1", 4)]),
        ("cuda", 3, 1, 2, [("cuda:0", 1), ("cuda:1", 1), ("cuda:0", 1)]),
        ("cuda", None, None, 0, [("cuda:0", 4)]),  # which pauses, and says why
        ("cuda:1", 2, None, 2, [("cuda:1", 4)] * 2),
        (None, None, None, 1, [("cuda:0", 4)]),
    ],
)
def test_a_count_of_workers_stays_on_its_device(
    monkeypatch, device, count, threads, gpus, expected
):
    for name in ("visible", "usable"):
        monkeypatch.setattr(machine, name, lambda *_: [f"cuda:{index}" for index in range(gpus)])
    monkeypatch.setattr(machine, "usable_cores", lambda: 8)
    monkeypatch.setattr(machine, "usable_memory", lambda: 16 * GIGABYTE)
    assert machine.workers_on(device, count, threads, None) == expected


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 2.5),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.cfs_quota_us": "50000\n", "cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_a_containers_quota_is_read_in_both_cgroup_versions(tmp_path, files, cores):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cpu_quota([tmp_path / "child", tmp_path]) == cores


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("raise ImportError('no libcudart')", "failed (ImportError: no libcudart)"),
        ("import os; os._exit(3)", "failed (its process exited with code 3)"),
        ("import os; raise SystemExit(os.environ.get('PGPASSWORD', 'no secret'))", "(no secret)"),
    ],
)
def test_a_trial_that_cannot_import_torch_says_why(tmp_path, monkeypatch, source, words):
    (tmp_path / "torch.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PGPASSWORD", "for the database alone")
    problems = probe(["cuda:0", "cuda:1"])
    assert list(problems) == ["cuda:0", "cuda:1"] and words in problems["cuda:1"]
