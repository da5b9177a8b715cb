"""Means of rows and columns, totals over the model, and state of those shapes."""

import pytest
import torch
from torch import nn

import optim
from optim.engine.tracing import trace_at
from optim.logbook import Logbook
from optim.rules import SIZE, Rule, column_mean, lerp, mean, model_total, norm, row_mean, total
from optim.rules.grains import EACH_COLUMN, EACH_MATRIX, EACH_ROW
from tests.optim.oracles import assert_close, give_gradients, parameters, plain
from tests.optim.test_lifecycle import through_a_file


class Centred(Rule):
    """Uses each grain, its old and its new state, and sums of it."""

    lr: float = 0.1

    def update(self, w, g, s):
        s.average = lerp(s.average, g, 0.5)
        before = s.rows
        s.rows = 0.5 * s.rows + row_mean(s.average * w)
        s.columns = column_mean(g > 0)
        s.both = 0.5 * s.both + row_mean(s.columns)
        optim.log("rows", mean(row_mean(w)))
        spread = column_mean(abs(g - s.rows)) * (total(s.rows) + norm(s.columns)) / SIZE
        return w - self.lr * (before + s.rows * s.columns + s.both + spread)


class Stacked(Centred):
    stacks_matrices = True


def centred(w, g, s, stacks):
    """Take the same step in torch, on a stack of matrices."""
    is_stack = stacks and w.ndim > 1
    shape = (-1, *w.shape[-2:]) if is_stack else (1, len(w) if w.ndim else 1, -1)
    x, g = w.reshape(shape), g.reshape(shape)
    s["average"] = (s.get("average", 0) + g) / 2
    before = s.get("rows", 0)
    s["rows"] = before / 2 + (s["average"] * x).mean(2, keepdim=True)
    s["columns"] = (g > 0).to(g).mean(1, keepdim=True)
    s["both"] = s.get("both", 0) / 2 + s["columns"].mean(2, keepdim=True)
    size = (s["rows"].sum() + s["columns"].norm()) / w.numel()
    spread = (g - s["rows"]).abs().mean(1, keepdim=True) * size
    return (x - 0.1 * (before + s["rows"] * s["columns"] + s["both"] + spread)).view(w.shape)


def odd_parameters(device, backend):
    shapes = [(4, 6, 3, 2), (5, 7), (3, 40, 1, 1), (70, 45), (9,), ()]
    if backend != "interpreter":  # rows, columns and stacks that outgrow a chunk
        shapes += [(3, 20_000), (9000, 3), (40, 700), (3, 30, 600), (1500, 3, 3), (20_000,)]
    params = parameters(device, *shapes)
    params[0].data = params[0].data.to(memory_format=torch.channels_last)
    params[1].data = params[1].data.T
    return params


@pytest.mark.parametrize("rule", [Centred, Stacked])
def test_means_and_their_state_follow_torch_on_any_shape(rule, device, backend):
    params = odd_parameters(device, backend)
    optimizer = optim.fuse(rule)(params)
    twins, states = [plain(param).double() for param in params], [{} for _ in params]
    for _ in range(2):
        give_gradients(params)
        logged = sum(twin.mean().item() for twin in twins) / len(twins)
        with Logbook().collecting() as book:
            optimizer.step()
        assert book.take()["rows"] == pytest.approx(logged, abs=1e-5)
        for at, param in enumerate(params):
            grad = plain(param.grad).double()
            twins[at] = centred(twins[at], grad, states[at], rule.stacks_matrices)
            assert_close(param, twins[at].float())
    held = optimizer.state[params[0]]
    shapes = [tuple(held[name].shape) for name in ("rows", "columns", "both")]
    stacked = [(4, 6, 3, 1), (4, 6, 1, 2), (4, 6, 1, 1)]
    assert shapes == (stacked if rule is Stacked else [(4, 1, 1, 1), (1, 6, 3, 2), (1, 1, 1, 1)])
    if rule is Centred:  # by index, whatever the order in memory
        assert_close(held["columns"].flatten(), states[0]["columns"].flatten().float())


def test_means_read_state_in_8_bits(device):
    class Rows(Rule):
        lr: float = 1.0

        def update(self, w, g, s):
            means, s.last = row_mean(s.last) + column_mean(s.last), g
            return means

    (param,) = params = parameters(device, (5, 601))
    optimizer = optim.fuse(Rows)(params, state_bits=8)
    # Each group of 128 has its own scale, and rows start in the middle of groups.
    grad = (torch.arange(param.numel()) // 128 % 3 * 9.0 + 1).view_as(param).to(device)
    for _ in range(2):
        param.grad = grad
        optimizer.step()
    assert optimizer.state[param]["last:signed"].dtype == torch.int8
    expected = grad.mean(1, keepdim=True) + grad.mean(0)
    torch.testing.assert_close(param.detach(), expected, rtol=0.02, atol=0)


def test_adafactor_reuses_the_buffers_of_its_means():
    program = trace_at(optim.Adafactor.rule, {})
    assert sorted(map(program.grain_of, program.scratch)) == [EACH_ROW, EACH_COLUMN, EACH_MATRIX]


class Shared(Rule):
    """Its second total needs the first, and only matrices use it."""

    lr: float = 0.1

    weight_copies = ("first",)
    model_counters = ("steps",)

    def update(self, w, g, s):
        s.steps += 1
        centre = model_total(g) / model_total(SIZE)
        spread = model_total(abs(g - centre))
        return s.first + s.steps * (spread if self.weight_is_matrix else centre)


def test_totals_span_groups_and_types_and_leave_out_idle_tensors(device):
    late, *others = params = parameters(device, (2, 3), (4, 3), (5,), (0, 2))
    params += parameters("cpu", (2, 2), dtype=torch.float64)
    starts = list(map(plain, params))
    groups = [{"params": params[:2]}, {"params": params[2:]}]
    optimizer = optim.fuse(Shared)(groups)
    for step, present in enumerate([params[1:], params, others, [late], params], 1):
        if step == 3:  # the tensor that is idle next has only its loaded state
            saved, optimizer = through_a_file(optimizer.state_dict()), optim.fuse(Shared)(groups)
            optimizer.load_state_dict(saved)
        optimizer.zero_grad()
        give_gradients(present)
        optimizer.step()
        grads = torch.cat([plain(param.grad).flatten() for param in present]).double()
        centre, spread = grads.mean(), (grads - grads.mean()).abs().sum()
        for param, start in zip(params, starts, strict=True):
            if param.grad is not None:
                moved = step * (spread if param.ndim == 2 else centre)
                assert_close(param.float(), (start + moved).float())


def test_totals_that_do_not_pair_up_are_refused():
    class Uneven(Rule):
        lr: float = 0.1

        def update(self, w, g, s):
            return w - model_total(g) * (model_total(w) if self.weight_is_matrix else 1)

    give_gradients(params := parameters("cpu", (2, 2), (2,)))
    with pytest.raises(optim.RuleError, match="same calls for all"):
        optim.fuse(Uneven)(params).step()


def test_real_tensors_show_means_and_totals():
    seen = []

    class Looking(Rule):
        lr: float = 0.1

        def update(self, w, g, s):
            s.rows += row_mean(g)
            seen.append(f"{s.rows} {model_total(w):.0f}")
            return w - s.rows

    params = [nn.Parameter(torch.ones(2, 3)), nn.Parameter(torch.ones(1))]
    for param in params:
        param.grad = torch.full_like(param, 2)
    with optim.real_tensors():
        optim.fuse(Looking)(params).step()
    assert seen[-2:] == [f"{torch.full(shape, 2.0)} 7" for shape in ((2, 1), (1,))]
