"""The `optbench` command."""

import os
import sys

import typer

from app.errors import SetupError

cli = typer.Typer(pretty_exceptions_enable=False)


@cli.callback()
def optbench() -> None:
    """Compare optimizers."""


@cli.command()
def serve(host: str = "127.0.0.1", port: int = 8000, workers: int | None = None) -> None:
    """Run the API, the dashboard and local workers."""
    from app.hosting import server

    server.serve(host, port, workers)


@cli.command()
def worker(device: str | None = None, threads: int | None = None) -> None:
    """Run one more worker."""
    from app.hosting.pool import worker_command

    given = {"device": device, "threads": threads}
    command = worker_command(*(f"--{k}={v}" for k, v in given.items() if v is not None))
    os.execv(command[0], command)


def main() -> None:
    try:
        cli()
    except SetupError as error:
        sys.exit(f"optbench: {error}")
