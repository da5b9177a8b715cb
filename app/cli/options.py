"""Options that several commands share. One that is left out takes the service's default."""

from typing import Annotated, Any, Literal

import typer

from app import notation
from app.cli.exits import UsageError


def option(meaning: str, *names: str, metavar: str | None = None, **how: Any) -> Any:
    return typer.Option(*names, help=meaning, metavar=metavar, show_default=False, **how)


def name(meaning: str, *names: str) -> Any:
    return option(meaning, *names, metavar="NAME")


def number(meaning: str, *names: str, **how: Any) -> Any:
    return option(meaning, *names, metavar="N", **how)


def identifier(meaning: str, metavar: str = "ID") -> Any:
    return typer.Argument(help=meaning, metavar=metavar, show_default=False)


def _number(text: str) -> float:
    try:
        return notation.number(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def output_format(format: str, as_json: bool) -> str:
    if as_json and format not in ("table", "json"):
        raise UsageError(f"choose either --json or --format {format}")
    return "json" if as_json else format


PRECISIONS = "fp32 (default), tf32, bf16, fp16, bf16-master or fp16-master"

AsJson = Annotated[bool, option("Print only JSON on stdout.", "--json")]
TableFormat = Annotated[
    Literal["table", "json", "csv", "markdown", "latex"],
    option("table (default), json, csv, markdown or latex.", metavar="NAME"),
]
Dataset = Annotated[
    str | None,
    name(
        "Required: mnist, fashion-mnist, cifar10, cifar100, mnist-mini, shakespeare, or a folder "
        "or NAME.txt of yours.",
        "--dataset",
    ),
]
Model = Annotated[
    str | None,
    name(
        "logreg, mlp (default if grey), 2c2d, 3c3d (default if colour), resnet18, vit, "
        "autoencoder, gpt-mini (default for text) or gpt."
    ),
]
Rate = Annotated[float | None, option("Short for --set lr=X.", metavar="X", parser=_number)]
Assignments = Annotated[
    list[str] | None,
    option(
        "A hyperparameter, such as betas=[0.9,0.99]. Repeatable.", "--set", metavar="NAME=VALUE"
    ),
]
Implementation = Annotated[
    str | None, name("fused (default), torch-loop, torch-foreach or torch-fused.")
]
Epochs = Annotated[int | None, number("Passes over the data; 10 by default.")]
BatchSize = Annotated[int | None, number("Examples in a step; 128 by default.")]
StepsPerEpoch = Annotated[
    int | None, number("Make an epoch this many steps, in place of one pass or the model's own.")
]
Seed = Annotated[int | None, number("Fixes the weights and the data's order; 0 by default.")]
Schedule = Annotated[str | None, name("constant (default), cosine, linear, step or wsd.")]
WarmupEpochs = Annotated[
    float | None, option("Raise the rate over this many epochs, such as 2 or 0.5.", metavar="X")
]
L2 = Annotated[float | None, option("A penalty on the weights, added to the loss.", metavar="X")]
DecayBiases = Annotated[
    bool | None,
    option(
        "Whether weight decay reaches biases and norms; it does by default.",
        "--decay-biases/--no-decay-biases",
    ),
]
Augment = Annotated[str | None, name("none, crop-flip or deepobs; the model's own by default.")]
LabelSmoothing = Annotated[float | None, option("From 0 (default) to 1.", metavar="X")]
KeepWeights = Annotated[
    bool | None, option("Keep the final weights, for GET /jobs/ID/weights.", "--keep-weights")
]
ValidationSize = Annotated[int | None, number("Examples held out; a tenth by default.")]
TrainSize = Annotated[int | None, number("Train on only this many examples.")]
Device = Annotated[str | None, name("any (default), cpu or cuda.")]
Priority = Annotated[int | None, number("Higher runs first; 0 by default.")]
Label = Annotated[str | None, option("Free text to find it by.", metavar="TEXT")]
IdempotencyKey = Annotated[
    str | None, option("A repeat with this key returns the first one's result.", metavar="TEXT")
]
Gate = Annotated[
    bool,
    option(
        "Wait, then exit with 3 for a regression, 4 if the job failed or was cancelled, and 5 if "
        "it could not be judged.",
        "--fail-on-regression",
    ),
]
Baseline = Annotated[int | None, option("A job to compare with.", metavar="ID")]

RankBy = Annotated[
    str | None,
    name(
        "val_accuracy, val_loss, train_loss, seconds_per_epoch, steps_to_target or "
        "seconds_to_target; the problem's objective by default."
    ),
]
Target = Annotated[
    float | None,
    option(
        "A value of the objective, such as an accuracy of 0.97 or 97%, or a loss of 2.2; 1% short "
        "of the best by default.",
        metavar="X",
        parser=_number,
    ),
]
Hardware = Annotated[str | None, name("Whose times count; the most used by default.")]

Only = Annotated[str | None, name("Only those with this.")]
LabelPart = Annotated[str | None, option("Part of a label, in any case.", metavar="TEXT")]
Limit = Annotated[int | None, number("List at most this many; 50 by default.")]
Offset = Annotated[int | None, number("Skip this many.")]
