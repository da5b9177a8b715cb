"""A job as it is requested, and as it is stored once every default is filled in."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from app import problems
from app.errors import FieldError
from app.spec.fields import IgnoreCase, Request, Text, choose
from optim import registry

Precision = Literal["fp32", "tf32", "bf16", "fp16", "bf16-master", "fp16-master"]
Implementation = Literal["fused", "torch-loop", "torch-foreach", "torch-fused", "plugin"]
Schedule = Literal["constant", "cosine", "linear", "step"]
Device = Literal["any", "cpu", "cuda"]

MAX_EPOCHS = 10_000
MAX_BATCH_SIZE = 65_536
MAX_PRIORITY = 1_000_000
MAX_SEED = 2**32 - 1


class JobSpec(BaseModel):
    """A job with every default filled in: what is stored, and what training receives."""

    dataset: str
    model: str
    optimizer: str
    hyperparameters: dict[str, Any] = {}
    precision: Precision = "fp32"
    implementation: Implementation = "fused"
    epochs: int = 10
    batch_size: int = 128
    seed: int = 0
    schedule: Schedule = "constant"
    warmup_epochs: int = 0
    l2: float = 0.0
    validation_size: int
    train_size: int
    device: Device = "any"
    priority: int = 0
    label: str | None = None


class TrainingRequest(Request):
    """The fields that a job and a study share."""

    dataset: Text
    model: Text | None = Field(None, description="`mlp` for grey images, `3c3d` for colour")
    hyperparameters: dict[Text, Any] = Field({}, description="the optimizer's keywords")
    precision: Annotated[Precision, IgnoreCase] = "fp32"
    implementation: Annotated[Implementation, IgnoreCase] = "fused"
    epochs: int = Field(10, ge=1, le=MAX_EPOCHS)
    batch_size: int = Field(128, ge=1, le=MAX_BATCH_SIZE)
    seed: int = Field(0, ge=0, le=MAX_SEED)
    schedule: Annotated[Schedule, IgnoreCase] = "constant"
    warmup_epochs: int = Field(0, ge=0, le=MAX_EPOCHS)
    l2: float = Field(0.0, ge=0, le=1e6)
    validation_size: int | None = Field(None, ge=0, description="a tenth by default")
    train_size: int | None = Field(None, ge=1, description="all that is left by default")
    device: Annotated[Device, IgnoreCase] = "any"
    priority: int = Field(0, ge=-MAX_PRIORITY, le=MAX_PRIORITY, description="higher runs first")
    label: Text | None = None


class JobRequest(TrainingRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"dataset": "mnist-mini", "optimizer": "nadam"}]}
    )

    optimizer: Text

    def resolve(self, data_dir: Path, *, gpu_is_live: bool) -> JobSpec:
        """Check the request against the catalog, and fill in its defaults."""
        dataset = self._dataset(data_dir)
        model = choose("model", self.model or dataset.default_model, problems.models())
        recipe = find_recipe(self.optimizer)
        implementation = self._implementation(recipe)
        validation_size, train_size = self._split(dataset)
        if self.warmup_epochs > self.epochs:
            raise FieldError(f"must be at most epochs, {self.epochs}", "warmup_epochs")
        try:
            problems.check_fit(model, dataset, self.precision, self.batch_size, train_size)
        except problems.ProblemError as error:
            raise FieldError(str(error), "model") from None
        resolved = {
            "dataset": dataset.name,
            "model": model,
            "optimizer": recipe.name,
            "hyperparameters": resolve_keywords(recipe, self.hyperparameters, implementation),
            "implementation": implementation,
            "l2": self.l2 + 0.0,  # -0.0 would start a board of its own
            "validation_size": validation_size,
            "train_size": train_size,
            "device": self._device(gpu_is_live),
        }
        return JobSpec.model_validate(dict(self) | resolved)

    def _dataset(self, data_dir: Path) -> problems.DatasetInfo:
        name = choose("dataset", self.dataset, problems.dataset_names(data_dir))
        try:
            return problems.describe_dataset(name, data_dir)
        except problems.ProblemError as error:
            raise FieldError(str(error), "dataset") from None

    def _implementation(self, recipe: registry.Recipe) -> str:
        if recipe.plugin and self.implementation == "fused":
            return "plugin"
        if self.implementation not in recipe.implementations:
            raise FieldError(
                f"{recipe.name} has no {self.implementation} implementation; "
                f"choose from {', '.join(recipe.implementations)}",
                "implementation",
            )
        return self.implementation

    def _split(self, dataset: problems.DatasetInfo) -> tuple[int, int]:
        total = dataset.train_size
        held_out = total // 10 if self.validation_size is None else self.validation_size
        if held_out >= total:
            raise FieldError(
                f"must be from 0 to {total - 1}: {dataset.name} has {total} training examples",
                "validation_size",
            )
        left = total - held_out
        if self.train_size and self.train_size > left:
            raise FieldError(
                f"must be from 1 to {left}: {dataset.name} has {total} training examples, "
                f"and validation_size holds out {held_out}",
                "train_size",
            )
        return held_out, self.train_size or left

    def _device(self, gpu_is_live: bool) -> Device:
        if self.precision != "tf32":
            return self.device
        if self.device == "cpu" or (self.device == "any" and not gpu_is_live):
            raise FieldError(
                'tf32 needs a CUDA GPU. Set "device": "cuda" to wait for a GPU worker, or choose '
                "from fp32, bf16, fp16, bf16-master, fp16-master",
                "precision",
            )
        return "cuda"


def find_recipe(name: str) -> registry.Recipe:
    recipes = registry.recipes()
    return recipes[choose("optimizer", name, recipes)]


def resolve_keywords(
    recipe: registry.Recipe, given: dict[str, Any], implementation: str
) -> dict[str, Any]:
    spelling = {name.lower(): name for name in recipe.defaults}
    keywords = {
        name if name in recipe.defaults else spelling.get(name.lower(), name): value
        for name, value in given.items()
    }
    if len(keywords) < len(given):
        raise FieldError("a hyperparameter is given twice, in two spellings", "hyperparameters")
    try:
        return recipe.resolve(keywords, implementation)
    except registry.HyperparameterError as error:
        raise FieldError(str(error), "hyperparameters", error.name) from None
