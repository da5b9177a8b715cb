"""The kernels through Triton's C launcher, down to a stand-in for NVIDIA's driver library.

This runs in a process of its own, where torch cannot mistake the stand-in for a GPU.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import optim
from optim import backends
from optim.logbook import Logbook
from optim.rules import SIZE, column_mean, model_total, norm
from optim.rules.adamw import AdamW

triton = pytest.importorskip("triton")

FOLDER = Path(__file__).parent


class Logging(AdamW):
    def update(self, w, g, s):
        optim.log("length", norm(g))
        return super().update(w, g, s)


class Averaging(AdamW):
    def update(self, w, g, s):
        return w - column_mean(g) / model_total(SIZE)


def step_and_print_what_is_due():
    from triton.backends.nvidia.driver import CudaDriver

    from optim.backends.cuda import CudaBundle

    sys.setdlopenflags(os.RTLD_LAZY)  # the stand-in has only the functions that get called
    driver = CudaDriver()
    driver.get_current_device, driver.get_current_stream = lambda: 0, lambda device: 0
    driver.get_device_capability = lambda device: (9, 0)
    triton.runtime.driver.set_active(driver)
    backends.choose = lambda param: CudaBundle

    prepare = "prepare 2 32", "options"
    sweep, average = (
        [prepare, (f"{name} 3 256", "device_owners")] for name in ("sweep", "average")
    )
    for rule, bits, launches in (
        (AdamW, 8, sweep),
        (AdamW, 16, sweep),
        (Logging, 32, [*sweep, prepare, *sweep]),
        (Averaging, 32, [*average, prepare, *sweep, *sweep]),
    ):
        params = [torch.nn.Parameter(torch.ones(size)) for size in (2500, 6)]
        for param in params:
            param.grad = torch.ones_like(param)
        optimizer = optim.fuse(rule)(params, state_bits=bits)
        for _ in range(2):  # the second step calls the launcher directly
            with Logbook().collecting():
                optimizer.step()
            [bundle] = optimizer._plan.bundles
            for launch, own in launches:
                tables = "device_rows", own, "signals", "sums", "coefficients"
                print("due", launch, *(getattr(bundle, t).data_ptr() for t in tables), flush=True)


@pytest.mark.skipif(not shutil.which("gcc"), reason="Triton's launcher needs gcc")
def test_the_driver_gets_each_kernel_with_its_grid_and_tables(tmp_path):
    library = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(["gcc", FOLDER / "libcuda.c", *library], check=True)
    (tmp_path / "libcuda.so").symlink_to("libcuda.so.1")  # which older versions link against
    done = subprocess.run(
        [sys.executable, "-m", "tests.optim.test_c_launcher"],
        env=os.environ | dict.fromkeys(("TRITON_LIBCUDA_PATH", "LD_LIBRARY_PATH"), str(tmp_path)),
        cwd=FOLDER.parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    lines = done.stdout.splitlines()
    due = [line.removeprefix("due ") for line in lines if line.startswith("due ")]
    assert len(due) == 32 and [line for line in lines if not line.startswith("due ")] == due


if __name__ == "__main__":
    step_and_print_what_is_due()
