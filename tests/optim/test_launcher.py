"""Every kernel through Triton's real launcher, for real chips, with a stand-in for the driver.

Binding, specialising and compiling are Triton's own. Only loading and running are left out.
"""

import math
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import optim
from optim import backends
from optim.rules import all_rules, exp, log, minimum
from tests.optim.oracles import KEYWORDS, give_gradients, parameters
from tests.optim.test_own_rules import EXPRESSIONS

triton = pytest.importorskip("triton")

DTYPES = [torch.bfloat16, torch.float16, torch.float64]


@pytest.fixture(params=[80, 90])
def driver(request, monkeypatch):
    """Its `launches` has the kernel, the grid, the arguments and the PTX of each."""
    from triton.backends.compiler import GPUTarget

    from optim.backends import cuda, cuda_kernels

    def launcher(source, metadata):
        def launch(*arguments):
            kernel = source.fn
            compiled = next(
                each for each in kernel.device_caches[0][0].values() if each.src is source
            )
            assert compiled.asm["cubin"]
            given = arguments[9:]  # after the grid, the stream, the function, metadata and hooks
            assert len(given) == len(kernel.arg_names)
            launch = {"name": metadata.name, "grid": arguments[:3], "ptx": compiled.asm["ptx"]}
            passed = [each.data_ptr() if torch.is_tensor(each) else each for each in given]
            stand_in.launches.append(launch | {"kernel": arguments[3:6], "arguments": passed})

        return launch

    stand_in = SimpleNamespace(
        capability=request.param,
        launches=[],
        launcher_cls=launcher,
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", request.param, 32),
        utils=SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 1 << 17},
            load_binary=lambda *_: (1, 1, 32, 0, 1024),  # ..., registers, spills, most threads
            unload_module=lambda module: None,
        ),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", stand_in)
    monkeypatch.setattr(backends, "choose", lambda param: cuda.CudaBundle)
    with monkeypatch.context() as patch:  # so that the kernels are unloaded from the stand-in
        for kernel in cuda_kernels.prepare, cuda_kernels.sweep, cuda_kernels.average:
            patch.setattr(kernel, "device_caches", defaultdict(kernel.create_binder))
        yield stand_in


@pytest.mark.parametrize(("turn", "name"), list(enumerate(all_rules())))
def test_a_rule_launches_with_wide_loads_and_no_doubles(turn, name, driver):
    dtype = torch.float32 if driver.capability == 80 else DTYPES[turn % 3]
    params = parameters("cpu", (50, 50), (3, 2), dtype=dtype)
    clipping = {"max_grad_norm": 1.0} if name == "SGD" else {}
    optimizer = getattr(optim, name)(params, **KEYWORDS[name] | clipping)
    give_gradients(params)
    optimizer.step()
    first, driver.launches = driver.launches, []
    optimizer.step()
    assert driver.launches == first  # though these skip Triton's search for the kernel

    passes = {"SGD": 2, "LAMB": 2, "MARS": 2, "Muon": 2, "SOAP": 3}.get(name, 1)
    kernels = {
        "Adafactor": ["average"] * 3 + ["sweep"] * 5,
        "NorMuon": ["sweep", "average", "sweep", "sweep", "sweep"],
        "Prodigy": ["sweep", None, "sweep"],
    }.get(name, ["sweep"] * passes)
    pairs = ([("prepare", (2, 1, 1)), (kernel, (3, 1, 1))] for kernel in kernels)
    grids = [(launch["name"], launch["grid"]) for launch in first]
    assert grids == [each for pair in pairs for each in pair if each[0]]
    for launch in (launch for launch in first if launch["name"] != "prepare"):
        wide = "ld.global.v2.b64" if dtype == torch.float64 else "ld.global.v4.b32"
        assert wide in launch["ptx"] or launch["name"] == "average"
        if dtype != torch.float64:
            assert not any(f"{op}.f64" in launch["ptx"] for op in ("add", "mul", "rn"))


@pytest.mark.parametrize("bits", [16, 8])
def test_narrow_state_is_moved_in_wide_words(bits, driver):
    params = parameters("cpu", dtype=torch.float32 if driver.capability == 90 else torch.bfloat16)
    give_gradients(params)
    optim.AdamW(params, state_bits=bits).step()
    sweep = driver.launches[-1]["ptx"]
    words = "v4.b32" if bits == 16 else "v2.b32"
    assert f"ld.global.{words}" in sweep and f"st.global.{words}" in sweep
    assert not any(f"{op}.f64" in sweep for op in ("add", "mul", "rn"))


def test_no_warp_overwrites_the_previous_gradient_before_all_have_read_it(driver):
    give_gradients(params := parameters("cpu", dtype=torch.float32))
    optim.Adan(params).step()
    sweep = driver.launches[-1]["ptx"]
    assert "bar.sync" in sweep[sweep.rindex("ld.global.v4") : sweep.index("st.global.v4")]


def test_every_operation_that_a_rule_can_use_compiles(driver):
    class Everything(optim.Rule):
        lr: float = 2.0

        def update(self, w, g, s):
            each_tensor = exp(self.lr) + log(self.lr) % 2 + minimum(self.lr, math.inf) ** s.step
            s.step += 1
            return each_tensor * sum(forms[0](w, g, self.lr) for forms in EXPRESSIONS.values())

    params = parameters("cpu", dtype=torch.float32 if driver.capability == 80 else torch.float64)
    give_gradients(params)
    optim.fuse(Everything)(params).step()
    assert [launch["name"] for launch in driver.launches] == ["prepare", "sweep"] * 2


def test_the_stamp_of_a_replayed_step_launches(driver, monkeypatch):
    from workers.training.stepping.lanes import Lane
    from workers.training.stepping.stamp import append_time

    with monkeypatch.context() as patch:
        patch.setattr(append_time, "device_caches", defaultdict(append_time.create_binder))
        Lane.stamp(torch.zeros(4, dtype=torch.int64))
    [launch] = driver.launches
    assert launch["grid"] == (1, 1, 1) and "%globaltimer" in launch["ptx"]


def test_no_module_has_kernels_that_these_tests_miss():
    root = Path(__file__).parents[2]
    sources = (
        path for package in ("app", "optim", "workers") for path in (root / package).rglob("*.py")
    )
    with_kernels = {path.name for path in sources if "triton.jit" in path.read_text()}
    assert with_kernels == {"cuda_kernels.py", "cuda_source.py", "stamp.py"}
