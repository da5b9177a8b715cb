"""DDP, ZeroRedundancyOptimizer and FSDP2, in two processes, against one with the whole model."""

import copy
import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn

import optim

CASES = [
    ("SGD", {"momentum": 0.9, "max_grad_norm": 0.1}),
    ("LAMB", {"max_grad_norm": 0.1}),
    ("AdamW", {"cautious": True, "eps": 0.01}),
    ("Muon", {"max_grad_norm": 0.1}),
    ("SOAP", {"precondition_frequency": 2, "eps": 0.01}),
    ("Adafactor", {}),
    ("NorMuon", {}),
    ("Prodigy", {"d0": 0.1, "d_coef": 30}),
    ("ScheduleFreeAdamW", {"eps": 0.01}),
]


def spread(kind, model, make):
    """The model and its optimizer, over all processes."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer

    optimizer_class, keywords = make
    if kind == "fsdp2":
        fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    else:
        model = nn.parallel.DistributedDataParallel(model)
    if kind == "zero":
        return model, ZeroRedundancyOptimizer(model.parameters(), optimizer_class, **keywords)
    return model, optimizer_class(model.parameters(), **keywords)


def compare(rank, kind, name, keywords, widths, **tolerance):
    torch.manual_seed(0)
    layers = (nn.Linear(3, width, bias=False, dtype=torch.float64) for width in widths)
    whole, keywords = nn.Sequential(*layers), keywords | {"lr": 0.05}
    alone = getattr(optim, name)(whole.parameters(), **keywords)
    model, optimizer = spread(kind, copy.deepcopy(whole), (getattr(optim, name), keywords))
    for batch in torch.randn(5, 2, 8, 3, dtype=torch.float64):
        for each, stepper, inputs in ((whole, alone, batch), (model, optimizer, batch[rank])):
            stepper.zero_grad()
            (each(inputs) - 1).square().mean().backward()
            stepper.step()
    if hasattr(optimizer, "eval"):
        optimizer.eval()
        alone.eval()
    for param, expected in zip(model.parameters(), whole.parameters(), strict=True):
        found = param.full_tensor() if kind == "fsdp2" else param
        torch.testing.assert_close(
            found, expected, msg=lambda text: f"{kind} {name}: {text}", **tolerance
        )


def compare_all(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=60), 2, rank)
    for kind in ("ddp", "zero", "fsdp2"):
        for name, keywords in CASES:
            compare(rank, kind, name, keywords, (3, 3))
        for case in CASES[1], CASES[-2]:
            compare(rank, kind, *case, (1,))  # one process has nothing of the model
        compare(rank, kind, "AdamW", {"state_bits": 8}, (3, 3), rtol=0, atol=0.01)
    dist.barrier()
    os._exit(0)  # gloo's threads can abort a process whose interpreter is shutting down


def test_a_spread_model_steps_as_the_whole_one(tmp_path):
    torch.multiprocessing.spawn(compare_all, (tmp_path / "store",), nprocs=2)


@pytest.mark.parametrize(("name", "keywords"), [*CASES[:3], ("MARS", {})], ids=str)
def test_a_flat_shard_is_refused_where_it_would_give_another_step(name, keywords):
    from torch.distributed.fsdp import FlatParameter

    shard = FlatParameter(torch.ones(4))
    shard.grad = torch.ones(4)
    optim.AdamW([shard]).step()
    with pytest.raises(RuntimeError, match="fully_shard"):
        getattr(optim, name)([shard], **keywords).step()
