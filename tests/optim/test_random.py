"""Seeded random shapes, hyperparameters and missing gradients, against the oracles."""

import pytest
import torch

from optim.rules import all_rules
from tests.optim.oracles import Pair, every_class, give_gradients, parameters

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies

SHARE = st.sampled_from([0.0, 0.3, 0.5, 0.9, 0.999])
VALUES = {
    "lr": st.floats(1e-4, 0.05),
    "weight_decay": st.sampled_from([0.0, 1e-3, 0.5]),
    "eps": st.floats(1e-8, 1e-2),
    "momentum": SHARE.filter(bool),
    "rho": SHARE,
    "alpha": SHARE,
    "lr_decay": st.floats(0, 1),
    "momentum_decay": st.floats(0, 1),
    "l1": st.floats(0, 1),
}


@every_class
@hypothesis.settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
@hypothesis.given(data=st.data())
def test_agrees_with_the_oracle(name, device, data):
    torch.manual_seed(data.draw(st.integers(0, 999)))
    known = all_rules()[name].__dataclass_fields__
    values = {key: value for key, value in VALUES.items() if key in known}
    if "betas" in known:
        share = SHARE.filter(bool) if name in ("ScheduleFreeAdamW", "SOAP") else SHARE
        values["betas"] = st.tuples(*[share] * len(known["betas"].default))
    if name == "AdEMAMix":  # whose oracle has the default
        del values["alpha"]
    if name == "SOAP":  # or it would amplify the rounding of a direction that has no gradient
        values["eps"] = st.floats(1e-3, 1e-2)
    if name == "Adafactor":
        values["eps"] = st.tuples(st.none() | VALUES["eps"], st.floats(0, 2))
    keywords = data.draw(st.fixed_dictionaries(values))
    shape = st.tuples(st.integers(1, 40), st.integers(1, 40))
    shapes = data.draw(st.lists(shape, min_size=1, max_size=3))
    pair = Pair(name, parameters(device, *shapes, dtype=torch.float64), **keywords)
    for _ in range(data.draw(st.integers(1, 8))):
        give_gradients(pair.params)
        for param in pair.params:
            param.grad = param.grad if data.draw(st.integers(0, 3)) < 3 else None
        pair.step()
