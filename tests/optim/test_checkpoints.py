"""A checkpoint in another layout is converted or refused."""

import copy

import pytest
import timm.optim
import torch

import optim
from tests.optim.oracles import KEYWORDS, every_class, give_gradients, parameters


class Own(optim.Rule):
    lr: float = 0.1

    def update(self, w, g, s):
        s.seen += 1
        s.total += g
        return w - self.lr * s.total / s.seen


def stepped(make):
    optimizer = make(params := parameters("cpu"))
    for _ in range(3):
        give_gradients(params)
        optimizer.step()
    return optimizer


def maker(name):
    kind = optim.fuse(Own) if name == "Own" else getattr(optim, name)
    return lambda params: kind(params, **KEYWORDS.get(name, {}))


@pytest.mark.parametrize("name", [*KEYWORDS, "Own"])
def test_each_part_of_the_state_is_needed_and_a_refusal_changes_nothing(name):
    optimizer = stepped(maker(name))
    saved = copy.deepcopy(optimizer.state_dict())
    for key in saved["state"][0].keys() - ({"step"} if name == "SGD" else set()):
        relaid = copy.deepcopy(saved)
        relaid["state"][0]["theirs"] = relaid["state"][0].pop(key)
        relaid["param_groups"][0]["lr"] = 9.0
        with pytest.raises(ValueError, match=f"not in {name}'s layout.*no usable {key}"):
            optimizer.load_state_dict(relaid)
    assert optimizer.state_dict()["param_groups"] == saved["param_groups"]
    torch.testing.assert_close(optimizer.state_dict()["state"], saved["state"], rtol=0, atol=0)


@every_class
def test_a_count_in_the_group_is_moved_to_the_state(name):
    first = stepped(maker(name))
    saved = copy.deepcopy(first.state_dict())
    if "step" in saved["state"][0]:
        saved["param_groups"][0]["step"] = int(saved["state"][0].pop("step"))
    [param] = first.param_groups[0]["params"]
    second = maker(name)([twin := torch.nn.Parameter(param.detach().clone())])
    second.load_state_dict(saved)
    twin.grad = param.grad
    first.step()
    second.step()
    assert torch.equal(param, twin) and "step" not in second.param_groups[0]


@pytest.mark.parametrize(
    ("saver", "loader"),
    [
        (lambda params: torch.optim.SGD(params, momentum=0.9), optim.Adam),
        (torch.optim.Adam, optim.SGD),
        (torch.optim.Adam, optim.Lion),
        (torch.optim.NAdam, optim.Adam),
        (timm.optim.Adan, optim.Adan),
        (optim.AdEMAMix, optim.AdamW),
    ],
)
def test_another_optimizers_state_is_refused(saver, loader):
    with pytest.raises(ValueError, match="layout"):
        loader(parameters("cpu")).load_state_dict(stepped(saver).state_dict())


def test_a_users_own_state_and_that_of_an_option_now_off_are_kept():
    saved = stepped(lambda params: optim.Adam(params, amsgrad=True)).state_dict()
    saved["state"][0]["my_average"] = torch.ones(5, 7)
    saved["param_groups"][0] |= {"amsgrad": False, "step": "mine"}
    loader = optim.Adam(params := parameters("cpu"))
    loader.load_state_dict(saved)
    assert loader.state[params[0]].keys() == saved["state"][0].keys()
    assert loader.param_groups[0]["step"] == "mine"
