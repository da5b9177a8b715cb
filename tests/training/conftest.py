import pytest
import torch

from app.catalog import forget_plugins
from optbench.schema.job import JobSpec
from workers.training.run import Run, warm_up

SMALL_JOB = {
    "dataset": "mnist-mini",
    "model": "mlp",
    "optimizer": "adam",
    "epochs": 2,
    "batch_size": 32,
    "validation_size": 64,
    "train_size": 128,
}


@pytest.fixture(scope="session", autouse=True)
def _warm():
    warm_up("cpu", 1)


@pytest.fixture(autouse=True)
def _reset():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    forget_plugins()
    torch.set_num_threads(threads)


@pytest.fixture
def data_dir(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def start(tmp_path, data_dir):
    """Builds a small job's run; keywords change its spec."""

    def build(
        device="cpu",
        threads=1,
        on_stage=lambda _: None,
        tick=lambda: None,
        lane_number=0,
        is_trial=False,
        **fields,
    ):
        return Run(
            JobSpec(**SMALL_JOB | fields),
            device=device,
            threads=threads,
            data_dir=data_dir,
            cache_dir=tmp_path / "cache",
            on_stage=on_stage,
            tick=tick,
            lane_number=lane_number,
            is_trial=is_trial,
        )

    return build
