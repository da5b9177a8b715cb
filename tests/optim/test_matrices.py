"""The matrix work, against the same arithmetic in float64."""

import itertools

import pytest
import torch
from timm.optim import muon as timm_muon

import optim
from optim.matrices import newton_schulz, products
from optim.matrices.operand import Operand
from optim.registry import HyperparameterError, recipes
from tests.optim.oracles import give_gradients, parameters

JORDAN = [(3.4445, -4.775, 2.0315)]


def error(found, expected):
    return float((found - expected).norm() / expected.norm().clamp(min=1e-300))


def iterated(matrix, steps):
    x = matrix.double()
    left, values, right = torch.linalg.svd(x / x.norm().clamp(min=1e-7), full_matrices=False)
    for a, b, c in steps:
        values = a * values + b * values**3 + c * values**5
    return left * values @ right


def orthogonalized(matrix, **group):
    result = matrix.clone()
    newton_schulz.orthogonalize([Operand(result, {}, group)])
    return result.double()


def with_singular_values(values):
    left, right = (torch.linalg.qr(torch.randn(size, len(values))).Q for size in (80, 200))
    return left * values @ right.T


GRADIENTS = {
    "random": lambda: torch.randn(80, 200),
    "ill-conditioned": lambda: with_singular_values(torch.logspace(0, -8, 80)),
    "steep": lambda: with_singular_values(torch.logspace(0, -40, 80)),
    "rank 1": lambda: with_singular_values(torch.ones(1)),
    "rank 4": lambda: with_singular_values(torch.ones(4)),
    "constant": lambda: torch.ones(80, 200),
    "zero": lambda: torch.zeros(80, 200),
    "tiny": lambda: 1e-30 * torch.randn(80, 200),
    "huge": lambda: 1e16 * torch.randn(80, 200),
}


@pytest.fixture(params=["kernel", "library"])
def in_float32(request, monkeypatch):
    """The kernel compiles for any processor, if not to quick code."""
    monkeypatch.setattr(products, "has_kernel", lambda *_: request.param == "kernel")
    monkeypatch.setattr(newton_schulz, "_cpu_multiplies_bfloat16", lambda: False)


@pytest.mark.usefixtures("in_float32")
@pytest.mark.parametrize("kind", GRADIENTS)
def test_the_iteration_is_near_float64s(kind):
    wide = GRADIENTS[kind]().bfloat16()
    for matrix in wide, wide.T:
        assert error(orthogonalized(matrix), iterated(matrix, 5 * JORDAN)) < 0.04
        expected = iterated(matrix, newton_schulz.POLAR_EXPRESS[:5])
        assert error(orthogonalized(matrix, polar_express=True), expected) < 0.04
        assert torch.linalg.matrix_norm(orthogonalized(matrix, ns_steps=30), 2) < 1.25


@pytest.mark.usefixtures("in_float32")
def test_rough_float32_products_do_not_make_it_blow_up():
    matrix = GRADIENTS["rank 1"]()[:40].bfloat16()
    torch.set_float32_matmul_precision("medium")
    try:
        result = orthogonalized(matrix)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.linalg.matrix_norm(result, 2) < 1.25


@pytest.mark.usefixtures("in_float32")
def test_polar_express_is_timms_and_converges():
    matrix = with_singular_values(torch.logspace(0, -2, 80)).bfloat16()
    converged = torch.linalg.svdvals(orthogonalized(matrix, polar_express=True, ns_steps=10))
    assert (converged - 1).abs().max() < 0.01
    if "polar_express" not in getattr(timm_muon, "_COEFFICIENTS", ()):
        pytest.skip("this timm has no Polar Express")
    # timm took a later version of the coefficients, which differ by about 1%.
    theirs = torch.tensor(timm_muon._COEFFICIENTS["polar_express"])
    torch.testing.assert_close(torch.tensor(newton_schulz.POLAR_EXPRESS), theirs, rtol=0.02, atol=0)


def test_polar_express_is_refused_where_it_would_be_ignored():
    with pytest.raises(HyperparameterError, match="ns_coefficients must be left out"):
        recipes()["muon"].resolve({"polar_express": True, "ns_coefficients": [2, -1, 0]}, "fused")
    with pytest.raises(HyperparameterError, match="torch-loop has no polar_express"):
        recipes()["muon"].resolve({"polar_express": True}, "torch-loop")


@pytest.mark.usefixtures("in_float32")
def test_stacked_matrices_keep_their_own_norms_and_options(monkeypatch):
    monkeypatch.setattr(newton_schulz, "CPU_STACK", 2 * 48 * 96)
    params = parameters("cpu", *5 * [(48, 96)], (96, 48))
    give_gradients(params)
    for power, param in enumerate(params):
        param.grad *= 10**power
        param.data.zero_()
    params[1].grad[0, 0] = torch.nan
    groups = [{"params": params[:3]}, {"params": params[3:], "ns_steps": 2}]
    optim.Muon(groups, lr=1, momentum=0, adjust_lr_fn="match_rms_adamw").step()
    assert params[1].isnan().all()
    for index, steps in (0, 5), (2, 5), (3, 2), (4, 2), (5, 2):
        expected = -0.2 * 96**0.5 * iterated(params[index].grad, steps * JORDAN)
        assert error(params[index].detach(), expected) < 0.01


@pytest.mark.usefixtures("in_float32")
@pytest.mark.parametrize("room", [1 << 18, 3 * 48 * 96])
def test_matrices_with_a_side_in_common_end_as_each_would_alone(monkeypatch, room):
    monkeypatch.setattr(newton_schulz, "CPU_STACK", room)
    shapes = (48, 96), (144, 48), (48, 48), (48, 96), (48, 12, 3, 3), (48, 48), (50, 96), (48,), ()
    buffers = [torch.randn(shape).bfloat16() for shape in shapes]
    buffers[4] = buffers[4].contiguous(memory_format=torch.channels_last)
    matrices = [each.reshape(each.shape[:1].numel(), -1).clone() for each in buffers]
    newton_schulz.orthogonalize([Operand(buffer, {}, {}) for buffer in buffers])
    for buffer, matrix in zip(buffers, matrices, strict=True):
        assert error(buffer.reshape(matrix.shape), iterated(matrix, 5 * JORDAN)) < 0.05


@pytest.mark.parametrize(
    ("capability", "dtype"), [((7, 5), torch.float32), ((8, 0), torch.bfloat16)]
)
def test_only_a_card_that_has_bfloat16_multiplies_in_it(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    for shape in (2, 3), (512, 2048):
        assert newton_schulz._number_format(torch.device("cuda"), *shape) == dtype


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.setattr(products, "has_kernel", lambda *_: True)


def inside_nans(rows, columns, is_turned):
    """Two random matrices, beside which a kernel must read nothing."""
    frame = torch.full((2, max(rows, columns) + 2, max(rows, columns) + 2), torch.nan)
    return (frame.mT if is_turned else frame)[:, 1 : rows + 1, 1 : columns + 1].normal_()


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("turned", list(itertools.product([False, True], repeat=2)))
def test_products_of_any_shape_are_right_on_any_number_of_threads(turned):
    for rows, depth, columns in itertools.product((1, 7, 150), (1, 17, 300), (1, 16, 33, 65, 200)):
        left, right = inside_nans(rows, depth, turned[0]), inside_nans(depth, columns, turned[1])
        addend, results = inside_nans(rows, columns, False), []
        for threads in 1, 3:
            torch.set_num_threads(threads)
            results.append(products.multiply(left, right, addend, 0.5, 3))
            gram = products.multiply(left[0], left[0].T, is_symmetric=True)
            assert error(gram, left[0].double() @ left[0].double().T) < 2e-6
        assert torch.equal(*results)
        assert error(results[0], 0.5 * left.double() @ right.double() + 3 * addend) < 2e-6


@pytest.mark.usefixtures("kernel")
def test_the_kernel_is_given_nothing_that_does_not_fit():
    square = torch.ones(128, 128)
    for right, addend in (square[1:], None), (square.double(), None), (square, square[1:]):
        with pytest.raises(RuntimeError):
            products.product(square, right, addend)
    turned = torch.randn(128, 128).T
    assert torch.equal(
        products.product(square, square, turned), torch.addmm(turned, square, square)
    )


def test_soap_is_the_same_with_the_kernel(monkeypatch):
    grads, results = torch.randn(4, 96, 96), []
    for has_kernel in False, True:
        monkeypatch.setattr(products, "has_kernel", lambda *_, answer=has_kernel: answer)
        param = torch.nn.Parameter(torch.zeros(96, 96))
        optimizer = optim.SOAP([param], precondition_frequency=2, eps=0.05)
        for grad in grads:
            param.grad = grad.clone()
            optimizer.step()
        results.append(param.detach())
    assert error(*results) < 0.01
