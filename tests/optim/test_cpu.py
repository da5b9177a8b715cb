"""The CPU kernels: their instructions, threads, memory and cache."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from llvmlite import ir

import optim
from optim.backends import llvm, llvm_sweep
from optim.rules import all_rules
from tests.optim.oracles import KEYWORDS, MUONS, Pair, every_class, give_gradients, parameters


@every_class
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_elements_are_updated_in_float32_vectors(name, dtype):
    program = Pair(name, parameters("cpu", dtype=dtype)).run().optimizer._plan.bundles[0].program
    context = mock.Mock()  # which would compile the loops that spread a row's numbers
    for stage in (stage for stage in program.stages if stage.sweep and not stage.average):
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [llvm.WORD] * 5), "f")
        builder = ir.IRBuilder(function.append_basic_block())
        llvm_sweep.write_sweep(program, stage, context, builder, function.args)
        arithmetic = re.findall(r"= f(?:add|sub|mul|div) .*", str(function))
        assert any(f"<{llvm_sweep.LANES} x float>" in line for line in arithmetic)
        assert not any("double" in line for line in arithmetic)


@pytest.mark.parametrize("name", ["NAdam", "LAMB", "Adafactor", "Prodigy"])
def test_results_do_not_depend_on_the_threads_which_stay_as_set(name):
    results = []
    for threads in ((1, 1), (2, 5), (3, 1)):
        torch.manual_seed(0)
        params = parameters("cpu", (301, 299), (5,), (70_001,))
        optimizer = getattr(optim, name)(params, **KEYWORDS[name], max_grad_norm=1)
        for count in threads:
            torch.set_num_threads(count)
            give_gradients(params)
            optimizer.step()
            assert torch.get_num_threads() == optimizer._plan.bundles[0].team == count
        results.append(torch.cat([param.flatten() for param in params]))
    assert all(torch.equal(results[0], result) for result in results)


@pytest.mark.parametrize("name", [name for name in all_rules() if name not in (*MUONS, "SOAP")])
def test_a_step_allocates_nothing_and_keeps_its_plan(name):
    params = parameters("cpu", (5, 7), (3,)) + parameters("cpu", dtype=torch.bfloat16)
    optimizer = Pair(name, params).run().optimizer
    plan = optimizer._plan
    give_gradients(params)
    params[1].grad = None
    optimizer.param_groups[0] |= {"lr": 0.5, "weight_decay": 0}
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        optimizer.step()
    copies = ["aten::copy_"] * len(all_rules()[name].model_counters)  # to the idle tensor
    names = [event.name for event in profile.function_events]
    assert names == [f"Optimizer.step#{name}.step", *copies]
    assert optimizer._plan is plan


@pytest.mark.skipif(not llvm.IS_X86, reason="other processors are not slowed by subnormals")
def test_the_kernel_makes_no_subnormal_and_leaves_the_threads_mode_alone():
    weight = torch.zeros(100_001, requires_grad=True)
    weight.grad = torch.full_like(weight, 1e-30)
    optim.SGD([weight], lr=1e-10).step()
    assert not weight.any()
    assert (weight.grad * 1e-10).all()


def test_kernels_are_cached_and_an_edited_rule_is_not(tmp_path):
    shutil.copytree(
        Path(optim.__file__).parent, tmp_path / "optim", ignore=lambda *_: ["__pycache__"]
    )
    script = (
        "import torch, optim; from optim.backends.cpu_kernels import _kernels\n"
        "p = torch.zeros(3, requires_grad=True); p.grad = torch.ones(3)\n"
        "optim.SGD([p], lr=1).step(); print(p[0].item(), [k.cache_hits for k in _kernels.values()])"
    )

    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": ""}
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    assert run() == "-1.0 [0, 0]"
    rule = tmp_path / "optim/rules/sgd.py"
    rule.write_text(rule.read_text().replace("w - self.lr * g", "w + self.lr * g"))
    assert run() == "1.0 [1, 0]"  # the coefficients are as before, and the sweep is new
    for file in (tmp_path / "cache").rglob("*.nb[ic]"):
        file.write_bytes(b"")  # as a power cut leaves them
    assert run() == "1.0 [0, 0]"


def test_a_subclass_a_compiled_step_and_a_tensor_subclass():
    class Counting(optim.Adam):
        def step(self, closure=None):
            return super().step(closure)

    calls = []
    optimizer = Counting(params := parameters("cpu"))
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    give_gradients(params)
    optimizer.step()
    assert calls == [1]

    pair = Pair("Adam", parameters("cpu"))
    pair.optimizer.step = torch.compile(pair.optimizer.step, backend="eager")
    pair.run(2)

    class Tagged(torch.nn.Parameter):
        pass

    Pair("Adam", [Tagged(torch.randn(3, 4))]).run(2)
