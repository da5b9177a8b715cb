"""The newer optimizers and `cautious`, against schedulefree, timm and pytorch-optimizer."""

import copy
import inspect

import pytest
import timm.optim
import torch
from torch import nn

import optim
from optim.registry import recipes
from optim.registry.build import build
from tests.optim.oracles import assert_close, give_gradients, parameters, plain

COMMON = {"lr": 0.02, "weight_decay": 0.1}


def follow(ours, make_theirs, steps):
    """Steps both on the same gradients, and returns the other optimizer."""
    params = ours.param_groups[0]["params"]
    twins = [nn.Parameter(plain(param)) for param in params]
    theirs = make_theirs(twins)
    getattr(theirs, "train", lambda: None)()
    step_both(ours, theirs, steps)
    return theirs


def step_both(ours, theirs, steps):
    params, twins = ours.param_groups[0]["params"], theirs.param_groups[0]["params"]
    for _ in range(steps):
        give_gradients(params)
        for param, twin in zip(params, twins, strict=True):
            twin.grad = plain(param.grad)
        ours.step()
        theirs.step()
    compare(ours, theirs)


def compare(ours, theirs):
    for param, twin in zip(
        ours.param_groups[0]["params"], theirs.param_groups[0]["params"], strict=True
    ):
        assert_close(ours.state[param].get("master", param), twin)


@pytest.mark.parametrize(
    ("name", "peer", "fixed"),
    [
        ("AdamW", "AdamWLegacy", {}),
        ("Lion", "Lion", {}),
        ("Adan", "Adan", {}),
        ("MARS", "Mars", {}),
        ("ADOPT", "Adopt", {"clip_exp": 0.25}),
        ("LAMB", "Lamb", {"always_adapt": True, "max_grad_norm": None}),
    ],
)
def test_cautious_as_in_timm(name, peer, fixed, device):
    kind = getattr(timm.optim, peer)
    if "caution" not in inspect.signature(kind).parameters:
        pytest.skip(f"this version of timm has no cautious {peer}")
    ours = getattr(optim, name)(parameters(device, (5, 7), (1,)), **COMMON, cautious=True)
    follow(ours, lambda params: kind(params, **COMMON, caution=True, **fixed), 4)


@pytest.mark.parametrize("name", ["Adam", "NAdam", "RAdam", "Adamax", "AdEMAMix"])
def test_cautious_keeps_the_moves_that_go_downhill_and_scales_them_up(name, device):
    (param,), (twin,) = params, twins = parameters(device), parameters(device)
    ours, usual = getattr(optim, name)(params, 0.1, cautious=True), getattr(optim, name)(twins, 0.1)
    for _ in range(3):
        give_gradients(params)
        param.data.zero_(), twin.data.zero_()
        twin.grad = param.grad
        ours.step()
        usual.step()
    downhill = twin * twin.grad < 0
    assert not downhill.all()
    assert_close(param, twin * downhill / downhill.float().mean())


def test_adan_with_decay_before_the_step(device):
    keywords = COMMON | {"no_prox": True, "betas": (0.5, 0.6, 0.7)}
    follow(optim.Adan(parameters(device), **keywords), lambda p: timm.optim.Adan(p, **keywords), 3)


@pytest.mark.parametrize(
    "keywords",
    [
        {"mars_type": "lion", "gamma": 0.5, "lr_1d_factor": 0.3, "betas_1d": (0.5, 0.6)},
        {"optimize_1d": True, "gamma": 0.5},
    ],
)
def test_mars_on_matrices_and_vectors_as_in_timm(keywords, device):
    ours = optim.MARS(parameters(device, (5, 7), (1, 1), (9,)), **COMMON, **keywords)
    follow(ours, lambda params: timm.optim.Mars(params, **COMMON, **keywords), 4)


def test_adopt_unclipped_and_with_decoupled_decay_as_in_timm(device):
    keywords = COMMON | {"clip_exp": None, "eps": 0.1}
    ours = optim.ADOPT(parameters(device), **keywords, decoupled_weight_decay=True)
    follow(ours, lambda params: timm.optim.Adopt(params, **keywords, decoupled=True), 4)


@pytest.mark.parametrize("keywords", [{}, {"eps": (0.5, 2.0), "d": 1.1, "beta2_decay": -0.3}])
def test_adafactor_on_filters_and_vectors_as_in_torch(keywords, device):
    params = parameters(device, (4, 3, 3, 2), (2, 3, 1, 1), (2, 4, 5), (6,))
    keywords = COMMON | keywords | {"lr": 0.6}
    follow(optim.Adafactor(params, **keywords), lambda p: torch.optim.Adafactor(p, **keywords), 4)


def test_normuon_as_in_pytorch_optimizer(device):
    kind = getattr(pytest.importorskip("pytorch_optimizer"), "NorMuon", None)
    if kind is None:
        pytest.skip("this version of pytorch-optimizer has no NorMuon")
    (param,) = params = parameters(device, (12, 4))
    start, twin = plain(param), nn.Parameter(plain(param))
    ours = optim.NorMuon(params, **COMMON, beta2=0.5)
    theirs = kind([{"params": [twin], "use_muon": True}], **COMMON, beta2=0.5)
    for _ in range(4):
        # Muon's step would be as uneven as these rows.
        twin.grad = torch.randn(12, 4) * torch.logspace(-1, 1, 12)[:, None]
        param.grad = twin.grad.to(device, copy=True)
        ours.step()
        theirs.step()
    assert (plain(param) - twin).norm() < 0.03 * (twin - start).norm()  # bfloat16's rounding


@pytest.mark.parametrize(
    ("keywords", "as_theirs"),
    [
        ({"weight_decay": 0.1}, {}),
        ({"safeguard_warmup": True, "growth_rate": 1.5, "beta3": 0.9, "d_coef": 2.0}, {}),
        ({"use_bias_correction": True}, {"bias_correction": True}),
    ],
)
def test_prodigy_finds_its_rate_as_in_pytorch_optimizer(keywords, as_theirs, device):
    peer = pytest.importorskip("pytorch_optimizer")
    params = parameters(device, (5, 7), (3,), dtype=torch.float64)
    twins = [nn.Parameter(plain(param)) for param in params]
    ours = optim.Prodigy(params, d0=1e-3, **keywords)
    theirs = peer.Prodigy(twins, d0=1e-3, **as_theirs or keywords)
    for _ in range(10):
        for param in (*params, *twins):
            param.grad = param.detach() - 1
        ours.step()
        theirs.step()
    d = ours.state[params[1]]["d"].item()
    assert d > 2e-3 and d == pytest.approx(theirs.param_groups[0]["d"], rel=1e-4)
    for param, twin in zip(params, twins, strict=True):  # it adds its sums up in float32
        assert_close(param.float(), twin.float())


@pytest.mark.parametrize("warmup", [None, 4])
def test_ademamix_as_in_pytorch_optimizer(warmup, device):
    peer = pytest.importorskip("pytorch_optimizer")
    # Older versions also divide the slow average by the fast one's bias correction, here about 1.
    beta1 = 0.8 if hasattr(peer.AdEMAMix, "_step_foreach") else 1e-9
    keywords = COMMON | {"betas": (beta1, 0.9, 0.95), "alpha": 3.0, "t_alpha_beta3": warmup}
    ours = optim.AdEMAMix(parameters(device), **keywords)
    follow(ours, lambda params: peer.AdEMAMix(params, **keywords, weight_decouple=True), 6)


@pytest.mark.parametrize(
    ("shapes", "keywords"),
    [
        ([(6, 6), (4, 3, 2, 2), (5,)], {"shampoo_beta": 0.8}),
        ([(4, 40), (2,)], {"max_precondition_dim": 10, "precondition_1d": True}),
    ],
    ids=["filters", "one side"],
)
def test_soap_as_in_pytorch_optimizer(shapes, keywords, device):
    peer = pytest.importorskip("pytorch_optimizer")
    probe = peer.SOAP(params := parameters("cpu", (1,)), lr=1.0, weight_decay=0)
    for _ in range(2):
        params[0].data.zero_()
        params[0].grad = torch.ones(1)
        probe.step()
    # Older versions count the first gradient as a step, which their first move shows.
    counts_as_the_paper = params[0].item() == pytest.approx(-1)
    frequency = 3 if counts_as_the_paper else 99
    keywords = COMMON | keywords | {"precondition_frequency": frequency, "eps": 0.05}
    keywords["correct_bias"] = counts_as_the_paper
    ours = optim.SOAP(parameters(device, *shapes), **keywords)
    follow(ours, lambda params: peer.SOAP(params, **keywords), 8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_schedule_free_in_both_modes_as_its_authors(dtype, device):
    kind = pytest.importorskip("schedulefree").AdamWScheduleFree
    keywords = COMMON | {"warmup_steps": 3, "r": 0.5, "weight_lr_power": 1.5}
    ours = optim.ScheduleFreeAdamW(parameters(device, dtype=dtype), **keywords)
    theirs = follow(ours, lambda params: kind(params, **keywords), 4)
    for mode in ("eval", "eval", "train", "train"):
        getattr(ours, mode)()
        getattr(theirs, mode)()
        compare(ours, theirs)
        (param,) = ours.param_groups[0]["params"]
        assert torch.equal(param, ours.state[param].get("master", param).to(dtype))
    ours.param_groups[0]["lr"] = theirs.param_groups[0]["lr"] = 0.005
    step_both(ours, theirs, 2)


def test_schedule_free_resumes_its_authors_checkpoint_in_its_mode(device):
    kind = pytest.importorskip("schedulefree").AdamWScheduleFree
    ours = optim.ScheduleFreeAdamW(params := parameters(device), **COMMON)
    theirs = follow(ours, lambda params: kind(params, **COMMON), 3)
    ours.eval()
    theirs.eval()
    ours = optim.ScheduleFreeAdamW(params)
    ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    with pytest.raises(RuntimeError, match=r"train\(\) first"):
        ours.step()
    ours.train()
    theirs.train()
    step_both(ours, theirs, 2)


@pytest.mark.parametrize("form", ["fused", "torch-loop"])
def test_muons_adamw_has_its_own_betas(form, device):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).to(device)
    optimizer = build(recipes()["muon"], model, {"adamw_betas": [0.5, 0.75]}, form)
    for param in model.parameters():
        param.grad = torch.ones_like(param)
    optimizer.step()
    state = optimizer.state[model[1].weight]
    assert (state["exp_avg"][0, 0], state["exp_avg_sq"][0, 0]) == (0.5, 0.25)
