"""The `optbench` command."""

import typer

cli = typer.Typer(pretty_exceptions_enable=False)


@cli.callback()
def optbench() -> None:
    """Compare optimizers."""


@cli.command()
def serve(host: str = "127.0.0.1", port: int = 8000, workers: int | None = None) -> None:
    """Run the API, the dashboard and local workers."""
    from app.hosting import server

    server.serve(host, port, workers)


def main() -> None:
    cli()
