"""Puts the commands together, and turns their errors into one line and an exit code."""

import inspect
import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from optbench.cli.commands import compare, debugging, hosting, jobs, logs, overview, transfer
from optbench.cli.exits import CommandError, ExitCode, explain
from optbench.cli.options import option, with_generated_options
from optbench.errors import OptbenchError
from optbench.views.wording import printable

COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__.removesuffix("_"): command
    for command in (
        *(compare.compare, jobs.submit, jobs.results, overview.leaderboard, jobs.jobs),
        *(compare.studies, compare.extend, jobs.cancel, jobs.delete, overview.catalog),
        *(overview.workers, compare.report, transfer.export, transfer.import_, logs.diagnose),
        *(debugging.run, debugging.log, debugging.trace),
        *(hosting.serve, hosting.worker, hosting.doctor, hosting.migrate, hosting.bench),
    )
}
PASSED_ON: dict[str, Any] = {
    "add_help_option": False,
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
}


class Commands(TyperGroup):
    """Lists every command by its docstring, and builds the options of only the one that runs."""

    def __init__(self, **settings: Any) -> None:
        listed = [TyperCommand(name, help=inspect.getdoc(each)) for name, each in COMMANDS.items()]
        settings["commands"] = listed
        super().__init__(**settings)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, build_command(name) if name else None, rest


def build_command(name: str) -> Any:
    one = typer.Typer(add_completion=False, rich_markup_mode=None)
    settings = PASSED_ON if name == "bench" else {}
    one.command(name, **settings)(with_generated_options(COMMANDS[name]))
    return typer.main.get_command(one)


cli = typer.Typer(
    cls=Commands,
    rich_markup_mode=None,  # Rich's help pages would double the time that they take
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"optbench {version('optbench')}")
        raise typer.Exit


@cli.callback()
def optbench(
    version: Annotated[
        bool, option("Show the version and exit.", "--version", callback=_show_version)
    ] = False,
) -> None:
    """Compare optimizers, and catch training runs that got worse.

    \b
    To begin:
      optbench compare sgd adam lamb --dataset mnist-mini

    Clients reach the service at OPTBENCH_URL (http://127.0.0.1:8000 by default), with
    OPTBENCH_TOKEN if it is set.
    """


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit its encoding
    arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        return int(cli(arguments, prog_name="optbench", standalone_mode=False) or 0)
    except CommandError as error:
        code, message = error.code, str(error)
    except OptbenchError as error:
        code, message = explain(error)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        hint = f" See `{context.command_path} --help`." if context else ""
        problem = error.format_message().replace("Value error, ", "")
        stop = "" if problem.endswith((".", "?")) else "."
        code, message = ExitCode.USAGE, problem + stop + hint
    print(f"optbench: {printable(' '.join(message.split()))}", file=sys.stderr)
    return int(code)
