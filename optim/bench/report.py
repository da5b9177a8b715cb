"""Writes a run as a table, as Markdown or as JSON."""

import json

from optim.bench.results import Run

HEADINGS = (
    *("optimizer", "precision", "parameters", "implementation"),
    *("mean µs", "p50 µs", "p90 µs", "p99 µs", "peak MB", "GB/s", "× fastest peer"),
)
TEXT_COLUMNS = 4


def render(run: Run, form: str) -> str:
    if form == "json":
        return json.dumps(run, indent=1)
    rows = [list(HEADINGS), *_rows(run)]
    if form == "markdown":
        rows = [[text.replace("*", r"\*") for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = [
        [
            text.ljust(width) if at < TEXT_COLUMNS else text.rjust(width)
            for at, (text, width) in enumerate(zip(row, widths, strict=True))
        ]
        for row in rows
    ]
    if form == "markdown":
        rule = ["-" * (n - 1) + ("-" if at < TEXT_COLUMNS else ":") for at, n in enumerate(widths)]
        lines = [f"| {' | '.join(row)} |" for row in (padded[0], rule, *padded[1:])]
    else:
        lines = ["  ".join(row) for row in padded]
    machine = run["machine"]
    heading = (
        f"{machine['name']}, {machine['threads']} threads, torch {machine['torch']}; "
        f"a large copy moves {machine['copy_bytes_per_second'] / 1e9:.1f} GB/s"
    )
    return "\n".join([heading, "", *lines])


def _rows(run: Run) -> list[list[str]]:
    return [
        [
            *(cell["optimizer"], cell["precision"], cell["parameters"], timing["implementation"]),
            *(f"{timing['mean_us']:,.1f}", f"{timing['p50_us']:,.1f}"),
            *(f"{timing['p90_us']:,.1f}", f"{timing['p99_us']:,.1f}"),
            f"{timing['peak_memory_bytes'] / 1e6:,.1f}",
            f"{timing['bytes_per_second'] / 1e9:,.1f}",
            f"{timing['speedup']:.2f}",
        ]
        for cell in run["cells"]
        for timing in cell["timings"]
    ]
