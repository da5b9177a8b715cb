"""Checks a job's request against the catalog, and fills in its defaults."""

from collections.abc import Collection
from typing import Any

from app.catalog import Catalog, ProblemError, check_fit, count_examples
from app.catalog.info import task_name
from app.catalog.options import resolve_options, with_options
from app.catalog.plugins import Key
from app.catalog.tables.targets import predicting, spelling
from app.errors import FieldError
from optbench.schema.catalog import DatasetInfo, ModelInfo, ProblemInfo, TableInfo, TaskInfo
from optbench.schema.fields import unknown
from optbench.schema.job import Device, JobRequest, JobSpec
from optim import registry

ROLES = ("embedding", "head", "vectors")
MAX_EPOCH_EXAMPLES = 50_000_000  # an epoch's rows are laid out before its first step
MAX_EPOCH_TOKENS = 1 << 29  # and on a GPU, so are the tokens that it takes from a file
TOKEN_FILE_STEPS = 1000  # in an epoch by default, since a pass may take days


def names_in(*requests: object) -> list[Key]:
    """List the optimizers, models and data sets that these requests, or parts of one, name."""
    kinds = "optimizer", "model", "dataset"
    return [(kind, name) for r in requests for kind in kinds if (name := getattr(r, kind, None))]


def resolve(request: JobRequest, catalog: Catalog, *, gpu_is_live: bool) -> JobSpec:
    """Turn a request into a job's spec. The catalog must have waited for `names_in(request)`."""
    dataset = _with_target(_dataset(request.dataset, catalog), request.predict)
    model = _choose("model", request.model or dataset.default_model, catalog.models, catalog)
    recipe = find_recipe(request.optimizer, catalog)
    implementation = _implementation(request, recipe)
    validation_size, train_size = _split(request, dataset)
    _check_roles(request.lr_multipliers)
    if request.warmup_epochs > request.epochs:
        raise FieldError(f"must be at most epochs, {request.epochs}", "warmup_epochs")
    try:
        check_fit(catalog, model, dataset, request.precision, request.batch_size, train_size)
    except ProblemError as error:
        raise FieldError(str(error), "model") from None
    try:
        options = resolve_options(catalog.models[model], request.model_options, dataset)
    except ProblemError as error:
        raise FieldError(str(error), "model_options") from None
    info = with_options(catalog.models[model], options)
    if info.context and train_size <= info.context:
        raise FieldError(f"context must be below train_size, {train_size}", "model_options")
    _check_task(request, catalog.tasks[task_name(info, dataset)], dataset, validation_size)
    # -0.0 would start a board or an entry of its own.
    given = {name: value + 0.0 if isinstance(value, float) else value for name, value in request}
    resolved = {
        "augment": request.augment or info.augment,
        "steps_per_epoch": _steps_per_epoch(request, info, dataset, train_size),
        "dataset": dataset.name,
        "model": model,
        "model_options": options,
        "predict": spelling(dataset) if isinstance(dataset, TableInfo) else None,
        "optimizer": recipe.name,
        "hyperparameters": resolve_keywords(recipe, request.hyperparameters, implementation),
        "implementation": implementation,
        "validation_size": validation_size,
        "train_size": train_size,
        "device": _device(request, gpu_is_live),
    }
    return JobSpec.model_validate(given | resolved)


def find_recipe(name: str, catalog: Catalog) -> registry.Recipe:
    return catalog.optimizers[_choose("optimizer", name, catalog.optimizers, catalog)]


def resolve_keywords(
    recipe: registry.Recipe, given: dict[str, Any], implementation: str
) -> dict[str, Any]:
    """Check hyperparameters that are given in any letter case, and add the defaults."""
    spelling = {name.lower(): name for name in (*recipe.defaults, *recipe.optional_keywords)}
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


def _choose(field: str, name: str, choices: Collection[str], catalog: Catalog) -> str:
    """Return the catalog's spelling of a name. A refusal names the broken plug-in modules."""
    if matches := [name] if name in choices else [c for c in choices if c.lower() == name.lower()]:
        return matches[0]
    errors = catalog.errors.items()
    broken = (f". The plug-in {module} cannot be used: {why}" for module, why in errors)
    raise FieldError(unknown(field, name, choices) + "".join(broken), field)


def _dataset(name: str, catalog: Catalog) -> DatasetInfo:
    name = _choose("dataset", name, catalog.dataset_names(), catalog)
    try:
        return catalog.describe_dataset(name)
    except ProblemError as error:
        raise FieldError(str(error), "dataset") from None


def _with_target(dataset: DatasetInfo, predict: str | None) -> DatasetInfo:
    try:
        if isinstance(dataset, TableInfo):
            return predicting(dataset, predict)
    except ProblemError as error:
        raise FieldError(str(error), "predict") from None
    if predict is not None:
        raise FieldError(f"only a table has columns, and {dataset.name} is not one", "predict")
    return dataset


def _implementation(request: JobRequest, recipe: registry.Recipe) -> str:
    if request.implementation == "fused" and "fused" not in recipe.implementations:
        return "plugin"
    if request.implementation not in recipe.implementations:
        raise FieldError(
            f"{recipe.name} has no {request.implementation} implementation; "
            f"choose from {', '.join(recipe.implementations)}",
            "implementation",
        )
    return request.implementation


def _split(request: JobRequest, dataset: DatasetInfo) -> tuple[int, int]:
    """Count the examples to hold out, and those to train on."""
    if isinstance(dataset, ProblemInfo):
        return _share(request, dataset, "validation_size"), _share(request, dataset, "train_size")
    total = dataset.train_size
    held_out = total // 10 if request.validation_size is None else request.validation_size
    if held_out >= total:
        raise FieldError(
            f"must be from 0 to {total - 1}: {dataset.name} has {total} training examples",
            "validation_size",
        )
    left = total - held_out
    if request.train_size and request.train_size > left:
        raise FieldError(
            f"must be from 1 to {left}: {dataset.name} has {total} training examples, "
            f"and validation_size holds out {held_out}",
            "train_size",
        )
    return held_out, request.train_size or left


def _share(request: JobRequest, problem: ProblemInfo, field: str) -> int:
    """Count the examples that a job takes from one of a problem's sets, which are already apart."""
    wanted, total = getattr(request, field), getattr(problem, field)
    if wanted is not None and not 1 <= wanted <= total:
        raise FieldError(f"must be from 1 to {total}, as many as {problem.name} has", field)
    return int(wanted or total)


def _check_roles(names: Collection[str]) -> None:
    """Refuse a mistyped role. Only a worker can tell whether a pattern matches."""
    for name in names:
        if name.isidentifier() and name not in ROLES:
            pattern = f", or give a pattern of parameter names, such as {name}*"
            raise FieldError(unknown("role", name, ROLES) + pattern, "lr_multipliers", name)


def _check_task(
    request: JobRequest, task: TaskInfo, data: DatasetInfo, validation_size: int
) -> None:
    if request.label_smoothing and not task.has_labels:
        raise FieldError(f"{task.name} has no labels to smooth", "label_smoothing")
    if isinstance(data, TableInfo) and task.has_accuracy != (data.task == "classification"):
        raise FieldError(f"{data.target!r} calls for {data.task}, not for {task.name}", "predict")
    if data.kind != "images" and request.augment not in (None, "none"):
        raise FieldError("only images can be augmented", "augment")
    if task.data == "text" and validation_size == 1:
        raise FieldError("one character has no next one: hold out more", "validation_size")


def _steps_per_epoch(
    request: JobRequest, model: ModelInfo, data: DatasetInfo, train_size: int
) -> int | None:
    """Count an epoch's steps. The usual single pass is None, however it was asked for."""
    examples = count_examples(model, train_size)
    size = min(request.batch_size, examples)
    one_pass = examples // size
    usual, most = min(model.steps_per_epoch or one_pass, one_pass), MAX_EPOCH_EXAMPLES // size
    if data.kind == "tokens" and model.context:
        most = max(1, min(most, MAX_EPOCH_TOKENS // (size * model.context)))
        usual = min(usual, TOKEN_FILE_STEPS, most)
    steps = request.steps_per_epoch or usual
    if steps == usual == one_pass:
        return None
    if steps > most:
        raise FieldError(f"must be at most {most} at this batch_size", "steps_per_epoch")
    return steps


def _device(request: JobRequest, gpu_is_live: bool) -> Device:
    if request.precision != "tf32":
        return request.device
    if request.device == "cpu" or (request.device == "any" and not gpu_is_live):
        raise FieldError(
            'tf32 needs a CUDA GPU. Set "device": "cuda" to wait for a GPU worker, or choose '
            "from fp32, bf16, fp16, bf16-master, fp16-master",
            "precision",
        )
    return "cuda"
