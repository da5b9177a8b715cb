"""Steps inside a CUDA graph: a real one on a GPU, and its stand-in around Triton's interpreter."""

import contextlib

import pytest
import torch

import optim
from harness import recording
from optim import capture
from optim.logbook import Logbook
from tests.optim.oracles import KEYWORDS, give_gradients, parameters
from tests.optim.test_logbook import LoggingLAMB


@pytest.fixture
def record(backend, monkeypatch):
    """Captures a function, and returns its replay."""

    def on_gpu(work):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        return graph.replay

    if backend == "cuda":
        yield on_gpu
        return
    monkeypatch.setattr(capture, "underway", lambda: recording.capturing is not None)
    if backend == "interpreter":
        from optim.backends.cuda import Launch

        def launch(self, run=Launch.__call__):
            recording.launch(lambda: run(self))

        monkeypatch.setattr(Launch, "__call__", launch)
    with recording.stream():
        yield lambda work: recording.Graph(work).replay


@pytest.fixture
def triton(backend):
    if backend not in ("cuda", "interpreter"):
        pytest.skip("only the CUDA back end can be captured")


@pytest.mark.parametrize(
    ("name", "bits"),
    [("SGD", 16), ("NAdam", 32), ("LAMB", 8), ("Muon", 32), ("Adafactor", 32), ("Prodigy", 16)],
)
@pytest.mark.usefixtures("triton")
def test_replays_follow_a_tensor_rate_and_mix_with_eager_steps(name, bits, device, record):
    params = parameters(device, (5, 7), (3, 2))
    twins = [torch.nn.Parameter(param.detach().clone()) for param in params]
    rate = torch.tensor(0.02, dtype=torch.float64, device=device)
    keywords = KEYWORDS[name] | {"max_grad_norm": 1.0, "state_bits": bits}
    ours = getattr(optim, name)(params, **keywords | {"lr": rate})
    eager = getattr(optim, name)(twins, **keywords)

    def follow(grads):
        for twin, grad in zip(twins, grads, strict=True):
            twin.grad = grad.clone()
        eager.param_groups[0]["lr"] = rate.item()
        eager.step()
        assert all(map(torch.equal, params, twins))

    def step_eagerly():
        give_gradients(params)
        ours.step()
        follow([param.grad for param in params])

    step_eagerly()
    static = [param.grad for param in params]
    replay = record(ours.step)
    for _ in range(2):
        for _ in range(2):
            rate *= 0.7
            for grad in static:
                grad.normal_()
            replay()
            follow(static)
        step_eagerly()


@pytest.mark.usefixtures("triton")
def test_a_scheduler_moves_the_rate_of_a_captured_step(device, record):
    (param,) = params = parameters(device)
    rate, momentum = (torch.tensor(value, device=device) for value in (1.0, 0.5))
    optimizer = optim.SGD(params, rate, momentum)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    param.data.zero_()
    param.grad = torch.ones_like(param)
    optimizer.step()
    replay = record(optimizer.step)
    for _ in range(2):
        scheduler.step()
        replay()
    assert (param == -(1 + 0.5 * 1.5 + 0.25 * 1.75)).all()


@pytest.mark.usefixtures("triton")
def test_replays_log_tensors_and_a_rules_numbers_and_no_memory_is_pinned_to_capture(
    device, record, monkeypatch
):
    give_gradients(params := parameters(device))
    optimizer, level = optim.fuse(LoggingLAMB)(params), torch.zeros((), device=device)

    def work():
        optim.log("level", level.add_(1))
        optimizer.step()

    with Logbook().collecting() as book:
        work()
        params[0].grad = params[0].grad.clone()  # so that the capture must upload its address
        monkeypatch.setattr("optim.backends.cuda.pinned", None)
        replay = record(work)
        book.take()
    replay()
    replay()
    assert {"level": 2.5, "step": 2.5}.items() <= book.take().items()


def test_what_would_replay_wrongly_is_refused(device, backend, record):
    def refused(optimizer, message):
        def work():
            with pytest.raises(RuntimeError, match=message):
                optimizer.step()

        with pytest.warns(match="empty") if backend == "cuda" else contextlib.nullcontext():
            record(work)

    params = parameters(device)
    give_gradients(params)
    optimizer = optim.Adam(params, lr=torch.tensor(0.1) if backend == "cuda" else 0.1)
    refused(optimizer, "one step.. outside")
    optimizer.step()
    if backend != "interpreter":  # where the CPU's tensors are the device's
        refused(optimizer, "CPU tensor" if backend == "cuda" else "cannot be captured")
