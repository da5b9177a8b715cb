"""What optimizers, models and rules log, and what a rule shows under `real_tensors`."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import optim
from optim.logbook import MOST_NAMES, Logbook, log
from optim.rules import SIZE, all_rules, mean, norm
from optim.rules.lamb import LAMB
from tests.optim.oracles import KEYWORDS, give_gradients, parameters


class LoggingLAMB(LAMB):
    def update(self, w, g, s):
        new = super().update(w, g, s)
        log("move", norm(new - w))
        log("uphill", mean((g - mean(g)) > 0))
        log("step", s.step)
        log("two", 2)
        return new


def twins_of(params):
    return [torch.nn.Parameter(param.detach().clone()) for param in params]


def step_both(params, twins, *optimizers):
    give_gradients(params)
    for param, twin in zip(params, twins, strict=True):
        twin.grad = param.grad
    for optimizer in optimizers:
        optimizer.step()
    assert all(map(torch.equal, params, twins))


def test_a_logbook_gives_the_means_of_what_was_logged_while_it_collected():
    book = Logbook()
    log("d", 100.0)
    with book.collecting():
        with torch.inference_mode():
            log("d", torch.tensor([[1.0]], dtype=torch.bfloat16))
        for value in (2, np.float32(3), np.array([4.0]), torch.tensor(5.0, requires_grad=True) * 1):
            log("d", value)
        with Logbook().collecting():
            log("d", 100.0)
        log("flag", torch.tensor(True))
    log("d", 100.0)
    assert book.take() == {"d": 3.0, "flag": 1.0}
    assert book.take() == {}


def test_what_cannot_be_logged_is_explained():
    class EachElement(optim.Rule):
        lr: float = 0.1

        def update(self, w, g, s):
            log("g", g)
            return w - self.lr * g

    with pytest.raises(optim.RuleError, match="takes one number"):
        optim.fuse(EachElement)
    with Logbook().collecting():
        for name, value in [("x", torch.ones(2)), ("x", "1"), ("x", None), (3, 1), ("a\n", 1)]:
            with pytest.raises(ValueError, match="must be"):
                log(name, value)
        with pytest.raises(ValueError, match="same names"):
            for step in range(MOST_NAMES + 1):
                log(f"step {step}", 1)


def test_a_rule_logs_without_changing_its_results(device):
    params = parameters(device, (5, 7), (3, 2), dtype=torch.float32)
    twins, book = twins_of(params), Logbook()
    optimizers = optim.fuse(LoggingLAMB)(params, lr=0.1), optim.LAMB(twins, lr=0.1)
    step_both(params, twins, *optimizers)  # which nobody collects
    before = twins_of(params)
    with book.collecting():
        step_both(params, twins, *optimizers)
    moves = [(new - old).norm().item() for new, old in zip(params, before, strict=True)]
    uphill = [(param.grad > param.grad.mean()).double().mean().item() for param in params]
    expected = {"move": np.mean(moves), "uphill": np.mean(uphill), "step": 2, "two": 2}
    assert book.take() == pytest.approx(expected, rel=1e-5)
    assert set(optimizers[0].state[params[0]]) == {"step", "exp_avg", "exp_avg_sq"}

    params[1].grad = None
    with book.collecting():
        optimizers[0].step()
    assert book.take()["step"] == 3


def test_prints_and_breakpoints_see_each_steps_values_and_no_symbols(capsys, monkeypatch):
    class Chatty(optim.Rule):
        lr: float = 0.5

        def update(self, w, g, s):
            s.sum += g
            print(f"{self.lr} {SIZE:.0f} {norm(g):.1f}", s.sum)
            breakpoint()
            return w - self.lr * s.sum

    def prompt():
        g = sys._getframe(1).f_locals["g"]
        seen.append((g.shape, g[0].item(), torch.max(g).item(), float(norm(g))))

    seen = []
    monkeypatch.setattr(sys, "breakpointhook", prompt)
    param = torch.nn.Parameter(torch.zeros(2))
    param.grad = torch.tensor([1.5, 2.0])
    with optim.real_tensors():
        optimizer = optim.fuse(Chatty)([param], rescale_grad=2)
        optimizer.step()
        optimizer.step()
    optimizer.step()
    assert capsys.readouterr().out == "0.5 2 5.0 tensor([3., 4.])\n0.5 2 5.0 tensor([6., 8.])\n"
    assert seen == [((2,), 3.0, 4.0, 5.0)] * 2


@pytest.mark.parametrize("name", ["NAdam", "LAMB", "Muon", "SOAP"])
def test_the_weight_that_a_rule_shows_is_the_one_that_its_kernels_give(name, monkeypatch):
    rule, shown = all_rules()[name], []
    params = parameters("cpu", (6, 6), dtype=torch.float64)
    twins, keywords = twins_of(params), KEYWORDS[name] | {"max_grad_norm": 1.0}
    watched, plain = (getattr(optim, name)(each, **keywords) for each in (params, twins))
    step_both(params, twins, watched, plain)

    def update(self, w, g, s, update=rule.update):
        new = update(self, w, g, s)
        shown.append(new.clone())
        return new

    monkeypatch.setattr(rule, "update", update)
    for _ in range(3):
        step_both(params, twins, SimpleNamespace(step=optim.real_tensors()(watched.step)), plain)
        torch.testing.assert_close(shown.pop(), params[0].detach(), rtol=1e-6, atol=1e-6)
