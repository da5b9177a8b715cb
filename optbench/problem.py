"""A user's own problem: a model, its data, its loss and its metrics. It imports no torch."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from optbench.schema.typed import recorded_name

Measure = Callable[[Any, Any], Any]  # takes the model and a batch, and returns one number
MAX_METRICS = 20
# The words in a metric's name that settle which way is better, unless it has one of each kind.
HIGHER = re.compile(
    r"acc|accuracy|f1|auc|auroc|auprc|precision|recall|r2|m?iou|dice|bleu|rouge[12l]?|psnr|ssim"
    r"|ndcg|mrr|mcc|reward"
)
LOWER = re.compile(
    r"loss|err|error|mae|r?mse|rmsle|s?mape|nll|perplexity|ppl|bp[cbd]|[wc]er|brier|ece"
)


@dataclass(frozen=True)
class Problem:
    """What to train, on which data, and how to judge it.

    `model` builds the model, and is called afresh for each seed. `train`, `validation` and `test`
    are map-style Datasets, or tuples or dicts of tensors. `loss(model, batch)` returns the batch's
    mean loss, and each of `metrics` is called in the same way. `collate_fn` makes a batch from a
    list of examples, as in a DataLoader. `higher_is_better` gives True or False for each metric
    whose name does not say which way is better.
    """

    model: Callable[..., Any]
    train: Any = field(repr=False)
    validation: Any = field(repr=False)
    loss: Measure
    test: Any = field(default=None, repr=False)
    metrics: Mapping[str, Measure] = field(default_factory=dict)
    collate_fn: Callable[[list[Any]], Any] | None = None
    higher_is_better: Mapping[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if hasattr(self.model, "named_parameters") and not isinstance(self.model, type):
            raise TypeError(
                "model must build the model, since each seed needs a new one: give its class or a "
                "function. To start each seed from these weights, give `lambda: model`."
            )
        for name in ("metrics", "higher_is_better"):
            if not isinstance(getattr(self, name), Mapping):
                raise TypeError(f"{name} must be a dict whose keys are the metrics' names.")
        functions = {"model": self.model, "loss": self.loss, "collate_fn": self.collate_fn or list}
        for name, given in (functions | dict(self.metrics)).items():
            if not callable(given):
                raise TypeError(f"{name} must be a function, not {type(given).__name__}.")
        if str(getattr(self.loss, "__module__", "")).startswith("torch.nn."):
            raise TypeError(
                "loss is called with the model and a batch: give "
                "`lambda model, batch: criterion(model(batch[0]), batch[1])`."
            )
        if len(self.metrics) > MAX_METRICS:
            raise ValueError(f"A problem has at most {MAX_METRICS} metrics.")
        if len(self.directions) < len(self.metrics) or "loss" in self.directions:
            raise ValueError("Each metric needs a name of its own, other than 'loss'.")
        for name, is_higher in self.higher_is_better.items():
            if name not in self.metrics or not isinstance(is_higher, bool):
                raise ValueError(f"higher_is_better needs a metric and True or False: {name!r}.")
        if self.directions.get("accuracy") is False:
            raise ValueError("An accuracy is better when it is higher: rename that metric.")

    @property
    def directions(self) -> dict[str, bool | None]:
        """Say for each metric, under its recorded name, if higher is better. None is unknown."""
        return {
            recorded_name(name): self.higher_is_better.get(name, _usual_direction(name))
            for name in self.metrics
        }


def _usual_direction(name: str) -> bool | None:
    words = recorded_name(name).split("_")
    is_higher, is_lower = (any(map(kind.fullmatch, words)) for kind in (HIGHER, LOWER))
    return None if is_higher == is_lower or {"neg", "negative", "minus"} & {*words} else is_higher
