"""The leaderboard, the catalog and the workers."""

from typing import Annotated

from optbench.cli import options as o
from optbench.views.wording import Json


def leaderboard(
    query: Annotated[Json, o.FieldsOf("BoardFilter")],
    format: o.TableFormat = "table",
    as_json: o.AsJson = False,
) -> None:
    """Rank the finished jobs, on boards that compare fairly."""
    from optbench.cli import terminal
    from optbench.cli.following import CommandConnection
    from optbench.cli.reports.rankings import show_leaderboard

    chosen = o.output_format(format, as_json)
    with CommandConnection() as client:
        if chosen == "table":
            show_leaderboard(client.get("/leaderboard", **query), client.get("/catalog"))
        elif chosen == "json":
            terminal.show_json(client.get("/leaderboard", **query))
        else:
            terminal.show_export(client.export("/leaderboard", **query, format=chosen))


def catalog(
    optimizer: Annotated[str | None, o.identifier("Show its hyperparameters.", "OPTIMIZER")] = None,
    as_json: o.AsJson = False,
) -> None:
    """List the optimizers, models, tasks and data sets."""
    from optbench.cli import terminal
    from optbench.cli.exits import UsageError
    from optbench.cli.following import CommandConnection
    from optbench.cli.reports.service import show_catalog, show_optimizer

    with CommandConnection() as client:
        found, show = client.get("/catalog"), show_catalog
    if optimizer:
        known = {each["name"]: each for each in found["optimizers"]}
        if optimizer.lower() not in known:
            broken = found["plugin_errors"].items()
            causes = "".join(f". The plug-in {name} cannot be used: {why}" for name, why in broken)
            choices = ", ".join(known)
            raise UsageError(f"unknown optimizer {optimizer!r}; choose from {choices}{causes}")
        found, show = known[optimizer.lower()], show_optimizer
    (terminal.show_json if as_json else show)(found)


def workers(as_json: o.AsJson = False) -> None:
    """List the workers, and what they are doing."""
    from optbench.cli import terminal
    from optbench.cli.following import CommandConnection
    from optbench.cli.reports.service import show_workers

    with CommandConnection() as client:
        (terminal.show_json if as_json else show_workers)(client.get("/workers"))
