"""Which parameters go to Muon, and which are spared weight decay."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

import optim
from optim.registry import recipes
from optim.registry.build import build, notes

TOKENS = torch.tensor([[0, 1, 2]])


class Transformer(nn.Module):
    """Defines its head first and a hidden matrix last."""

    def __init__(self, head):
        super().__init__()
        self.head = nn.Linear(4, 7)
        self.positions = nn.Parameter(torch.randn(3, 4))
        self.readout = nn.Parameter(torch.randn(4, 7))
        self.prior = nn.Parameter(torch.randn(3, 7))
        self.tokens = nn.Embedding(7, 4)
        self.attention = nn.MultiheadAttention(4, 2, add_bias_kv=True, batch_first=True)
        self.norm = nn.LayerNorm((3, 4))
        self.recurrent = nn.GRU(4, 4, batch_first=True)
        self.mix = nn.Linear(4, 4)
        self.kind = head
        if head == "tied":
            self.head.weight = self.tokens.weight
        if head == "normalised":
            nn.utils.parametrizations.weight_norm(self.head)
        if head in ("functional", "bare"):
            del self.head

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions
        x = x + self.attention(x, x, x)[0]
        x = x + self.mix(self.recurrent(self.norm(x))[0])
        if self.kind == "functional":
            return functional.linear(x, self.tokens.weight)
        return (x @ self.readout if self.kind == "bare" else self.head(x)) + self.prior


def muons_share(model, form="fused", forward=None):
    optimizer = build(recipes()["muon"], model, {}, form, forward=forward)
    names = {param: name for name, param in model.named_parameters()}
    assert sum(len(group["params"]) for group in optimizer.param_groups) == len(names)
    return [names[param] for param in optimizer.param_groups[0]["params"]]


@pytest.mark.parametrize("form", ["fused", "torch-loop"])
@pytest.mark.parametrize("head", ["plain", "tied", "functional", "bare", "normalised"])
def test_muon_gets_the_hidden_matrices_wherever_the_head_is(head, form):
    model = Transformer(head)
    assert muons_share(model, form, lambda: model(TOKENS)) == [
        *("attention.in_proj_weight", "attention.out_proj.weight"),
        *("recurrent.weight_ih_l0", "recurrent.weight_hh_l0", "mix.weight"),
    ]


@pytest.mark.parametrize("traced", [False, True])
def test_a_decoders_last_filter_is_its_output_layer(traced):
    layers = nn.Conv2d(1, 2, 2), nn.ConvTranspose2d(2, 2, 2), nn.ConvTranspose2d(2, 1, 2)
    model = nn.Sequential(*layers, nn.Sigmoid())

    @torch.autocast("cpu", torch.bfloat16)
    def forward():
        return model(torch.ones(1, 1, 3, 3))

    assert muons_share(model, forward=forward if traced else None) == ["0.weight", "1.weight"]


def test_a_note_says_when_muon_is_all_adamw():
    muon, linear = recipes()["muon"], nn.Linear(2, 2)
    [note] = notes(muon, linear, lambda: linear(torch.ones(2)))
    assert "AdamW" in note
    assert notes(muon, nn.Sequential(linear, nn.Linear(2, 2))) == []


def test_only_muon_runs_the_model():
    def forward():
        pytest.fail("the model was run")

    build(recipes()["adam"], nn.Linear(2, 2), {}, "fused", forward=forward)
    assert notes(recipes()["adam"], nn.Linear(2, 2), forward) == []


def test_the_name_in_released_pickles_of_muon_is_found():
    built = build(recipes()["muon"], nn.Linear(2, 2), {}, "fused")
    assert pickle.loads(b"coptim.build\nMuonWithAdamW\n.") is type(built)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "form"),
    [
        *(("adamw", form) for form in recipes()["adamw"].implementations),
        *(("muon", form) for form in recipes()["muon"].implementations),
        ("mine", "plugin"),
    ],
)
def test_biases_and_norms_can_be_spared_the_decay(name, form, dtype):
    optim.register("mine", torch.optim.AdamW)
    start = nn.Sequential(nn.Conv2d(2, 3, 2), nn.LayerNorm(3), nn.Linear(3, 2)).to(dtype)
    for decay_biases in (True, False):
        model, settings = copy.deepcopy(start), {"lr": 0.5, "weight_decay": 1}
        optimizer = build(recipes()[name], model, settings, form, decay_biases=decay_biases)
        for param in model.parameters():
            param.grad = torch.zeros_like(param)
        optimizer.step()
        for param, before in zip(model.parameters(), start.parameters(), strict=True):
            decays = decay_biases or param.ndim >= 2
            torch.testing.assert_close(param, before / 2 if decays else before)


def test_without_decay_there_is_one_group():
    optim.register("rprop", torch.optim.Rprop)
    for name, form in (("adam", "fused"), ("rprop", "plugin")):
        optimizer = build(recipes()[name], nn.Linear(2, 2), {}, form, decay_biases=False)
        assert len(optimizer.param_groups) == 1


def test_a_plugin_that_would_decay_biases_anyway_is_refused():
    class OneDecay(torch.optim.Optimizer):
        def __init__(self, params, lr=0.1, weight_decay=0.1):
            super().__init__(params, {"lr": lr})
            self.weight_decay = weight_decay

    optim.register("mine", OneDecay)
    with pytest.raises(ValueError, match="cannot spare biases"):
        build(recipes()["mine"], nn.Linear(2, 2), {}, "plugin", decay_biases=False)
