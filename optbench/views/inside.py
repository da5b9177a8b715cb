"""A job's trace as tables and as a sheet, and its log as lines that are safe to show."""

from optbench.schema.inside import NORMS
from optbench.schema.measures import METRICS
from optbench.views import numbers
from optbench.views.sheets import Sheet
from optbench.views.table import Column, Table, figures
from optbench.views.wording import Json, count, printable

OF_STEPS = {"loss": METRICS["train_loss"]} | {name: METRICS[name] for name in ("lr", *NORMS)}


def log_lines(text: str) -> list[str]:
    """Spell out control characters. Of a line that rewrote itself, keep the last form."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.removesuffix("\n").split("\n"))
    return [printable(line.expandtabs()) for line in lines]


def extent(trace: Json) -> str:
    share = f", one in {trace['every']:,}" if trace["every"] > 1 else ""
    return count(len(trace["steps"]), "traced step") + share


def trace_tables(trace: Json) -> list[Table]:
    """Show the first and last of the steps, and then each tensor at the last."""
    steps = trace["steps"]
    places = [
        [str(step), *(numbers.number(trace[name][place], m) for name, m in OF_STEPS.items())]
        for place, step in enumerate(steps)
    ]
    columns = figures("Step", *(metric.heading for metric in OF_STEPS.values()))
    return [
        Table(extent(trace), columns, places).shortened(),
        *([tensors_table(trace)] if steps else []),
    ]


def tensors_table(trace: Json) -> Table:
    rows = [
        [name, *(numbers.number(own[norm][-1], METRICS[norm]) for norm in NORMS)]
        for name, own in trace["tensors"].items()
    ]
    columns = [Column("Tensor"), *figures(*(METRICS[norm].heading for norm in NORMS))]
    return Table(f"Each tensor's norms at step {trace['steps'][-1]}", columns, rows)


def trace_sheet(trace: Json) -> Sheet:
    """Give a row for each step. A tensor's columns are named as `0.weight/gradient_norm` is."""
    columns = {"step": trace["steps"]} | {name: trace[name] for name in OF_STEPS}
    columns |= {f"{name}/{n}": own[n] for name, own in trace["tensors"].items() for n in NORMS}
    rows = zip(*columns.values(), strict=True)
    return Sheet(list(columns), [dict(zip(columns, row, strict=True)) for row in rows])
