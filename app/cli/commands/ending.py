"""Cancelling and deleting. Jobs and studies are numbered separately."""

from typing import Annotated

from app.cli import options as o

Ids = Annotated[list[int], o.identifier("Jobs, or with --study, studies.")]
AreStudies = Annotated[bool, o.option("The ids are those of studies.", "--study")]


def cancel(ids: Ids, are_studies: AreStudies = False, as_json: o.AsJson = False) -> None:
    """Stop jobs or studies. What has finished is kept."""
    from app.cli import terminal
    from app.cli.client import Client

    kind, path = ("study", "/studies") if are_studies else ("job", "/jobs")
    with Client() as client:
        for each in dict.fromkeys(ids):
            found = client.post(f"{path}/{each}/cancel")
            if as_json:
                terminal.show_json(found)
            else:
                terminal.say(f"Cancelled {kind} {each}.")


def delete(ids: Ids, are_studies: AreStudies = False, as_json: o.AsJson = False) -> None:
    """Delete jobs or studies that have ended, for good."""
    from app.cli import terminal
    from app.cli.client import Client

    kind, path = ("study", "/studies") if are_studies else ("job", "/jobs")
    with Client() as client:
        for each in dict.fromkeys(ids):
            client.delete(f"{path}/{each}")
            if as_json:
                terminal.show_json({"id": str(each), "deleted": True})
            else:
                terminal.say(f"Deleted {kind} {each}.")
