"""The CUDA back end without a GPU: interpreted against the oracles, and compiled for real chips."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from optim import options, program
from optim.rules import all_rules
from tests.optim.oracles import KEYWORDS

triton = pytest.importorskip("triton")

FOLDER = Path(__file__).parent
DTYPES = ["float32", "bfloat16", "float16", "float64"]


@pytest.mark.parametrize(
    "files", ["golden arithmetic protocols", "layouts lifecycle"], ids=["rules", "situations"]
)
def test_in_the_interpreter(files):
    paths = [FOLDER / f"test_{name}.py" for name in files.split()]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *paths],
        env=os.environ | {"TRITON_INTERPRET": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        cwd=FOLDER.parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:]


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(("turn", "name"), list(enumerate(all_rules())))
def test_compiles_with_wide_loads_and_no_doubles(turn, name, capability):
    from triton.backends.compiler import GPUTarget

    from optim.backends import cuda, cuda_kernels, cuda_source

    def ptx(kernel, second, constants, warps):
        types = ["*i64", second, "*fp64", "*fp64", f"*fp{traced.dtype[-2:]}"] + ["constexpr"] * 5
        signature = dict(zip(kernel.arg_names, types, strict=True))
        source = triton.compiler.ASTSource(kernel, signature, constants)
        target = GPUTarget("cuda", capability, 32)
        built = triton.compile(source, target=target, options={"num_warps": warps})
        assert built.asm["cubin"]
        return built.asm["ptx"]

    rule = all_rules()[name]
    dtype = "float32" if capability == 80 else DTYPES[turn % 3 + 1]
    variant, _ = options.split(
        rule, vars(rule(**KEYWORDS[name])) | {"decoupled_weight_decay": True}
    )
    traced = program.trace(rule, variant, dtype, dtype)
    for stage in (*traced.stages, traced.measure) if name == "SGD" else traced.stages:
        for_prepare, for_sweep = cuda_source.constants(traced, stage)
        ptx(cuda_kernels.prepare, "*fp64", for_prepare, cuda.PREPARE_WARPS)
        sweep = ptx(cuda_kernels.sweep, "*i32", for_sweep, cuda.SWEEP_WARPS)
        assert ("ld.global.v2.b64" if dtype == "float64" else "ld.global.v4.b32") in sweep
        if dtype != "float64":
            assert not any(f"{op}.f64" in sweep for op in ("add", "mul", "rn"))
