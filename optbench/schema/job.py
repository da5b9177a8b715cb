"""A job as it is requested, and as it is stored once every default is filled in."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, create_model, field_validator

from optbench.schema.fields import (
    IgnoreCase,
    Request,
    Role,
    Text,
    WholeAsInteger,
    described,
    setting,
)

Augment = Literal["none", "crop-flip", "deepobs"]
Precision = Literal["fp32", "tf32", "bf16", "fp16", "bf16-master", "fp16-master"]
Implementation = Literal["fused", "torch-loop", "torch-foreach", "torch-fused", "plugin"]
Schedule = Literal["constant", "cosine", "linear", "step", "wsd"]
Device = Literal["any", "cpu", "cuda"]

MAX_EPOCHS = 10_000
MAX_BATCH_SIZE = 65_536
MAX_EPOCH_STEPS = 1_000_000
MAX_PRIORITY = 1_000_000
MAX_SEED = 2**32 - 1
MAX_NAMED_VALUES = 50

Name = Annotated[Text, Field(min_length=1, max_length=200)]
Factor = Annotated[float, Field(ge=0, le=1e6)]


class TrainingFields(BaseModel):
    """The fields that jobs and studies share, with their defaults."""

    dataset: Text = setting(
        ...,
        "Data set",
        "Required: mnist, fashion-mnist, cifar10, cifar100, mnist-mini, shakespeare, or a folder, "
        "NAME.csv or NAME.txt of yours",
        "problem",
    )
    model: Text | None = setting(
        None,
        "Model",
        "logreg, mlp (default if grey, or a table), 2c2d, 3c3d (default if colour), resnet18, vit, "
        "autoencoder, gpt-mini (default for text) or gpt",
        "problem",
    )
    model_options: dict[Name, Any] = setting(
        {},
        "Model options",
        "The model's keywords, as in width=96:depth=3",
        "problem",
        usual="its own",
        max_length=MAX_NAMED_VALUES,
    )
    predict: Text | None = setting(
        None, "Predict", "The column of a table to learn", "problem", usual="the last"
    )
    hyperparameters: dict[Text, Any] = setting({}, "Keywords", "The optimizer's keywords", "recipe")
    lr_multipliers: dict[Name, Factor] = setting(
        {},
        "Rate multipliers",
        "Factors on the rate, by role (embedding, head or vectors) or by a pattern of parameter "
        "names, as in head=10:blocks.*=0.1",
        "recipe",
        usual="none",
        searchable=True,
        max_length=MAX_NAMED_VALUES,
    )
    precision: Annotated[Precision, IgnoreCase] = setting(
        "fp32", "Precision", "The arithmetic", "recipe"
    )
    implementation: Annotated[Implementation, IgnoreCase] = setting(
        "fused", "Implementation", "Whose code takes the step", "recipe"
    )
    epochs: int = setting(10, "Epochs", "Passes over the data", "problem", ge=1, le=MAX_EPOCHS)
    batch_size: int = setting(
        128, "Batch size", "Examples in a step", "problem", ge=1, le=MAX_BATCH_SIZE
    )
    steps_per_epoch: int | None = setting(
        None,
        "Steps per epoch",
        "Make an epoch this many steps, in place of one pass or the model's own",
        "problem",
        usual="automatic",
        ge=1,
        le=MAX_EPOCH_STEPS,
    )
    seed: int = setting(
        0, "Seed", "Fixes the weights and the data's order", "seed", ge=0, le=MAX_SEED
    )
    schedule: Annotated[Schedule, IgnoreCase] = setting(
        "constant", "Schedule", "How the rate decays", "recipe", searchable=True
    )
    warmup_epochs: Annotated[float, WholeAsInteger] = setting(
        0,
        "Warm-up epochs",
        "Raise the rate over this many epochs, such as 2 or 0.5",
        "recipe",
        searchable=True,
        ge=0,
        le=MAX_EPOCHS,
    )
    min_lr_ratio: float = setting(
        0.0,
        "Final rate",
        "Where a decaying schedule ends, as a share of the rate",
        "recipe",
        searchable=True,
        ge=0,
        le=1,
    )
    l2: float = setting(
        0.0, "L2 penalty", "A penalty on the weights, added to the loss", "problem", ge=0, le=1e6
    )
    decay_biases: bool = setting(
        True, "Decay biases", "Whether weight decay reaches biases and norms", "recipe"
    )
    augment: Annotated[Augment | None, IgnoreCase] = setting(
        None, "Augmentation", "How images are varied", "problem", usual="the model's own"
    )
    label_smoothing: float = setting(0.0, "Label smoothing", "From 0 to 1", "problem", ge=0, le=1)
    validation_size: int | None = setting(
        None, "Validation examples", "Examples held out", "problem", usual="a tenth", ge=0
    )
    train_size: int | None = setting(
        None, "Training examples", "Train on only this many examples", "problem", usual="all", ge=1
    )
    keep_weights: bool = setting(
        False, "Keep weights", "Keep the final weights, to download them", "bookkeeping"
    )
    trace_every: int | None = setting(
        None,
        "Trace every",
        "Record the loss and each tensor's norms every so many steps",
        "bookkeeping",
        usual="never",
        ge=1,
        le=MAX_EPOCH_STEPS,
    )
    device: Annotated[Device, IgnoreCase] = setting("any", "Device", "Where it runs", "bookkeeping")
    priority: int = setting(
        0, "Priority", "Higher runs first", "bookkeeping", ge=-MAX_PRIORITY, le=MAX_PRIORITY
    )
    label: Text | None = setting(None, "Label", "Free text to find it by", "bookkeeping")


def own_augment(model: str) -> Augment:
    """Name the augmentation that a model gets by default."""
    return "deepobs" if model == "3c3d" else "none"


class JobSpec(TrainingFields):
    """A job with every default filled in: what is stored, and what training receives."""

    model: str
    optimizer: str = setting(..., "Optimizer", "A name from the catalog", "recipe")
    augment: Augment = Field(default_factory=lambda job: own_augment(job["model"]))
    validation_size: int
    train_size: int

    @field_validator("lr_multipliers")
    @classmethod
    def _spell_alike(cls, factors: dict[str, float]) -> dict[str, float]:
        """Sort the factors, and drop each 1. They multiply, so neither changes the work."""
        return {name: factors[name] + 0.0 for name in sorted(factors) if factors[name] != 1}


class TrainingRequest(Request, TrainingFields):
    pass


class JobRequest(TrainingRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"dataset": "mnist-mini", "optimizer": "nadam"}]}
    )

    optimizer: Text


def fields_for(role: Role) -> tuple[str, ...]:
    return tuple(name for name, field in described(JobSpec).items() if field.about.role == role)


PROBLEM, RECIPE = fields_for("problem"), fields_for("recipe")
BOOKKEEPING = set(fields_for("bookkeeping"))
SEARCHABLE = tuple(name for name, field in described(JobSpec).items() if field.about.searchable)
MAPPINGS = tuple(name for name, field in described(JobSpec).items() if field.is_mapping)


def flat(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Give each item of a mapping a name of its own, such as `model_options.width`."""
    found: dict[str, Any] = {}
    for name, value in fields.items():
        is_spread = name in MAPPINGS and isinstance(value, dict)
        found |= {f"{name}.{key}": value[key] for key in value} if is_spread else {name: value}
    return found


def _answered(name: str) -> Any:
    """Give a field's type as an answer has it: written in the same way, and without limits."""
    field = JobSpec.model_fields[name]
    kind = dict[str, Any] if name == "hyperparameters" else field.annotation
    writers = [each for each in field.metadata if isinstance(each, PlainSerializer)]
    return Annotated[kind, *writers] if writers else kind


def _part(title: str, fields: dict[str, Any]) -> Any:
    return create_model(title, **fields)


# The parts of a spec that boards, studies and entries repeat. A type checker sees the whole spec.
if TYPE_CHECKING:
    ProblemFields = JobSpec
    RecipeFields = JobSpec
    StoredProblem = JobSpec
else:
    ProblemFields = _part("ProblemFields", {name: (_answered(name), ...) for name in PROBLEM})
    RecipeFields = _part("RecipeFields", {name: (_answered(name), ...) for name in RECIPE})
    # It has the defaults, which a problem that was stored before a field existed needs.
    StoredProblem = _part(
        "StoredProblem", {n: (_answered(n), JobSpec.model_fields[n]) for n in PROBLEM}
    )
