"""A job's or a study's progress: bars in a terminal or a notebook, and a few lines in a log."""

import sys
from typing import Any, Self

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from optbench.views.progress import Bar, bars_of, describe_start, failure_of
from optbench.views.render.markup import bars_html
from optbench.views.wording import Json, printable

LOGGED_STEPS = 5


def progress_for_here() -> "Progress":
    ipython = sys.modules.get("IPython")
    if hasattr(ipython and ipython.get_ipython(), "kernel"):
        return NotebookProgress(ipython)
    console = Console(stderr=True)
    return TerminalProgress(console) if console.is_interactive else LoggedProgress(console)


class Progress:
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def update(self, work: Json, waiting: str | None) -> None:
        news = f"Waiting: {waiting}" if waiting else failure_of(work)
        self.show(describe_start(work), news, bars_of(work))

    def show(self, title: str, news: str | None, shown: list[Bar]) -> None:
        raise NotImplementedError


class LoggedProgress(Progress):
    def __init__(self, console: Console) -> None:
        self._console, self._has_begun, self._step = console, False, 0
        self._news: str | None = None

    def show(self, title: str, news: str | None, shown: list[Bar]) -> None:
        if not self._has_begun:
            self._tell(title, "bold")
        if news and news != self._news:
            self._tell(news, "yellow")
        self._has_begun, self._news = True, news
        self._move(shown)

    def _tell(self, line: str, style: str = "") -> None:
        text = Text(printable(line), style)
        self._console.print(text, soft_wrap=not self._console.is_terminal)

    def _move(self, shown: list[Bar]) -> None:
        whole = shown[-1]
        if (step := LOGGED_STEPS * whole.ended // max(1, whole.total)) > self._step:
            remark = f"; {whole.remark}" if whole.remark else ""
            self._tell(f"{whole.ended} of {whole.total} {whole.unit} have ended{remark}.")
            self._step = step


class TerminalProgress(LoggedProgress):
    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=24),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[remark]}", style="dim", markup=False),
            console=console,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._tasks: dict[str, bars.TaskID] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()

    def _move(self, shown: list[Bar]) -> None:
        for bar in shown:
            if bar.name not in self._tasks:
                self._tasks[bar.name] = self._bars.add_task(printable(bar.name), remark="")
            task = self._tasks[bar.name]
            self._bars.update(task, total=bar.total, completed=bar.ended, remark=bar.remark)


class NotebookProgress(Progress):
    """One output that is rewritten, which needs no widgets."""

    def __init__(self, ipython: Any) -> None:
        self._output, self._html = ipython.display.DisplayHandle(), ""

    def show(self, title: str, news: str | None, shown: list[Bar]) -> None:
        if (html := bars_html([title, news or ""], shown)) != self._html:
            send = self._output.update if self._html else self._output.display
            send({"text/html": html, "text/plain": printable(title)}, raw=True)
            self._html = html
