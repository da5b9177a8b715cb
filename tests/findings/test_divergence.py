import pytest

from app.findings import diagnose
from app.findings.divergence import explain
from optbench.schema.job import JobSpec
from optbench.schema.measures import Breakdown, Epoch

JOB = {
    "dataset": "mnist",
    "model": "mlp",
    "optimizer": "sgd",
    "validation_size": 1,
    "train_size": 9,
}
GROWING = {"gradient_norms": {1: 2.0, 8: 3.0, 11: 4e9}, "weight_growth": 1e8}
CALM = {"gradient_norms": {1: 2.0, 11: 1.5}, "weight_growth": 1.0}


def finding(breakdown, precision="fp32", **keywords):
    found = Breakdown(step=12, tensors=["1.weight", "1.bias"], **breakdown)
    epochs = [Epoch(epoch=1, breakdown=found)]
    spec = JobSpec(**JOB, precision=precision, hyperparameters={"lr": 0.1} | keywords)
    return explain(diagnose(epochs, diverged=True), epochs, spec).findings[0]


def test_it_names_the_step_the_tensor_and_the_gradients_course():
    found = finding(GROWING | {"part": "gradient"})
    assert "step 12: the gradient of 1.weight and 1 other tensor was not" in found.message
    assert "grew from 3 at step 8 to 4e+09 at step 11. Lower the learning rate" in found.message
    assert (found.evidence["first_step"], found.evidence["tensor"]) == (12, "1.weight")


@pytest.mark.parametrize(
    ("breakdown", "settings", "advice"),
    [
        (GROWING, {"momentum": 9}, "Set momentum below 1"),
        (GROWING, {"betas": [0.9, 1.5]}, "Set betas below 1"),
        (GROWING, {"weight_decay": 100}, "Lower weight_decay"),
        (CALM | {"part": "weights"}, {"eps": 0}, "Set eps above 0"),
        (CALM | {"part": "weights"}, {}, "look in the optimizer"),
        (CALM, {}, "look in the model"),
        (CALM, {"precision": "fp16"}, "try bf16"),
    ],
)
def test_a_lower_rate_is_not_advised_where_it_would_not_help(breakdown, settings, advice):
    message = finding(breakdown, **settings).message
    assert advice in message and "learning rate" not in message


def test_a_remedy_that_is_in_use_is_not_advised():
    assert finding(GROWING, max_grad_norm=1).message.endswith("learning rate or add warm-up.")
