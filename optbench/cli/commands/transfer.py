"""The commands that export a study and import one."""

from pathlib import Path
from typing import Annotated, Literal

from optbench.cli import options as o


def export(
    *,
    study_id: Annotated[int, o.identifier("The study.")],
    output: Annotated[
        Path, o.option("The file, or a folder for event files.", "--output", "-o", metavar="PATH")
    ],
    format: Annotated[
        Literal["optbench", "tensorboard"], o.name("optbench (default) or tensorboard.")
    ] = "optbench",
    as_json: o.AsJson = False,
) -> None:
    """Write a study as one file, or as TensorBoard's event files."""
    from optbench.cli import terminal
    from optbench.cli.comparing import open_client

    with open_client() as client:
        path = client.export_study(study_id, output, format)
    if as_json:
        terminal.show_json({"id": str(study_id), "output": str(path)})
    else:
        terminal.say(f"Wrote study {study_id} to {path}.")


def import_(
    files: Annotated[list[Path], o.identifier("Exported studies, or shards.", "FILE...")],
    as_json: o.AsJson = False,
) -> None:
    """Import exported studies. Shards join into one study.

    A file that was imported before adds nothing, and a damaged one is refused whole.
    """
    from optbench.cli import shards, terminal
    from optbench.cli.comparing import open_client

    with open_client() as client:
        studies = shards.import_files(client, files)
    if as_json:
        terminal.show_json({"studies": studies})
    for study in [] if as_json else studies:
        terminal.say(shards.describe_imported(study))
