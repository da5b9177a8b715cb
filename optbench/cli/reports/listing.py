"""What lists of jobs, studies and boards have in common."""

from datetime import datetime

from optbench.cli import terminal
from optbench.views.wording import Json

STATUS_STYLES = {"running": "cyan", "diverged": "yellow", "failed": "red", "cancelled": "dim"}


def local_time(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M")


def mention_next_page(page: Json) -> None:
    if page["next_offset"]:
        terminal.tell(f"There are more: add --offset {page['next_offset']}.", "dim")
