"""Commands that work on this machine rather than through the API."""

from typing import Annotated

import typer

from optbench import hosting
from optbench.cli.options import name, number


def serve(
    host: Annotated[str, name("The address to listen on; 127.0.0.1 by default.")] = "127.0.0.1",
    port: Annotated[int, number("8000 by default.", min=0, max=65535)] = 8000,
    workers: Annotated[
        int | None, number("By default one per GPU, or as many as suit the cores.", min=0)
    ] = None,
) -> None:
    """Run the API, the dashboard and local workers."""
    hosting.serve(host, port, workers)


def worker(
    device: Annotated[str | None, name("cpu, cuda or cuda:N; a GPU if one works.")] = None,
    threads: Annotated[int | None, number("1, 2 or 4 by default, by the cores.", min=1)] = None,
    count: Annotated[
        str | None, name("How many; auto is one per GPU, or as many as suit the cores.")
    ] = None,
) -> None:
    """Run more workers, one by default, wherever the database can be reached."""
    hosting.become("workers", device=device, threads=threads, count=count)


def doctor(
    device: Annotated[str | None, name("cpu, cuda or cuda:N; every one by default.")] = None,
) -> None:
    """Try this machine's devices on real work, and say what is wrong."""
    hosting.become("workers.doctor", device=device)


def migrate() -> None:
    """Bring the database up to date, as `serve` and `worker` do when they start."""
    hosting.migrate()
    print("The database is up to date.")


def bench(context: typer.Context) -> None:
    """Time the optimizers' steps against their peers."""
    from optim.bench import main

    raise typer.Exit(main(context.args))
