"""The files of a study's report."""

import errno
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from optbench.schema.study_results import Study
from optbench.views.charts import Chart
from optbench.views.csv_tables import pairs_csv, rows_csv, study_csv
from optbench.views.method import describe_method
from optbench.views.names import Defaults
from optbench.views.render import latex, latex_text, markdown
from optbench.views.render.figures import WIDTH, draw, render
from optbench.views.study import concluded_tables
from optbench.views.wording import Json

# What the last report wrote, as `sha256sum` lists files.
MANIFEST = ".optbench-report"


def report_files(
    study: Json,
    defaults: Defaults,
    environments: Sequence[Json],
    trials: Sequence[Json],
    charts: Mapping[str, Chart],
) -> dict[str, bytes]:
    """By name, the one to read first at the front."""
    tables = concluded_tables(study, defaults)
    method = describe_method(study, environments, defaults)
    title = f"Study {study['id']}" + (f": {study['label']}" if study["label"] else "")
    typed, tables_text = Study(**study), markdown.to_markdown(tables)
    absent = [
        f"There is no figure {name}. {c.caption}" for name, c in charts.items() if not c.lines
    ]
    charts = {name: chart for name, chart in charts.items() if chart.lines}
    texts = {
        "report.md": "\n\n".join(_markdown(title, tables_text, charts, absent, method)) + "\n",
        "report.tex": "\n".join(_latex(title, charts)) + "\n",
        "tables.md": tables_text,
        "tables.tex": latex.to_latex(tables),
        "method.tex": latex_text.escape(method) + "\n",
        "ranking.csv": study_csv(typed),
        "pairs.csv": pairs_csv(typed),
        "study.json": json.dumps(study, indent=1) + "\n",
    }
    if trials:
        texts["trials.csv"] = rows_csv(trials)
    files = {name: text.encode() for name, text in texts.items()}
    for name, chart in charts.items():
        figure = draw(chart)
        files[f"{name}.pdf"] = render(figure, "pdf")
        figure.set_layout_engine("none")  # laying it out again would take longer than drawing it
        files[f"{name}.svg"] = render(figure, "svg")
        files[f"{name}.csv"] = rows_csv(list(_data(chart))).encode()
    return files


def _data(chart: Chart) -> Iterator[Json]:
    score = chart.metric.name
    for line in chart.lines:
        for x, mean, low, high in line.points:
            bounds = {score: mean, f"{score}_low": low, f"{score}_high": high}
            yield {"name": line.name, chart.x_name: x} | bounds


def _markdown(
    title: str, tables: str, charts: Mapping[str, Chart], absent: Sequence[str], method: str
) -> Iterator[str]:
    yield from (f"# {markdown.escape(title)}", "## Results", tables.rstrip())
    yield "## Figures"
    for name, chart in charts.items():
        yield from (f"![{name}]({name}.svg)", markdown.escape(chart.full_caption))
    yield from map(markdown.escape, absent)
    yield from ("## Method", markdown.escape(method))
    yield "To repeat it: `optbench compare --config study.yaml`."


def _latex(title: str, charts: Mapping[str, Chart]) -> Iterator[str]:
    yield r"\documentclass{article}"
    yield r"\usepackage[margin=1in]{geometry}"
    yield r"\usepackage{booktabs,graphicx}"
    yield r"\begin{document}"
    yield rf"\section*{{{latex_text.escape(title)}}}"
    yield r"{\sloppy\input{method}\par}"
    yield r"\input{tables}"
    for name, chart in charts.items():
        # No floats: LaTeX stops when too many of them wait for a place.
        yield r"\begin{center}"
        yield rf"\includegraphics[width={WIDTH}in]{{{name}.pdf}}\par\nopagebreak"
        yield rf"{{\small {latex_text.escape(chart.full_caption)}\par}}"
        yield r"\end{center}"
    yield r"\end{document}"


def write_folder(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Replaces an earlier report. Raises `OSError`, before any write if a file is in the way."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = folder / MANIFEST
    earlier = manifest.read_text(errors="replace").splitlines() if manifest.exists() else []
    known = {*earlier, *(_line(name, content) for name, content in files.items())}
    names = {line.partition("  ")[2] for line in known}
    ours = [
        path
        for path in folder.iterdir()
        if path.name in names and path.is_file() and _line(path.name, path.read_bytes()) in known
    ]
    paths = [folder / name for name in files]
    if taken := [p.name for p in paths if p not in ours and (p.exists() or p.is_symlink())]:
        raise FileExistsError(
            errno.EEXIST,
            f"it would overwrite what you wrote or edited: {', '.join(taken)}. "
            "Move that, or choose another folder",
        )
    # Both reports are listed meanwhile, so that one which is cut short can be written again.
    _replace(manifest, "".join(f"{line}\n" for line in known).encode())
    for path, content in zip(paths, files.values(), strict=True):
        _replace(path, content)
    for path in set(ours).difference(paths):
        path.unlink()
    _replace(manifest, "".join(f"{_line(*file)}\n" for file in files.items()).encode())
    return paths


def _line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{MANIFEST}.draft")
    draft.unlink(missing_ok=True)
    draft.write_bytes(content)
    draft.replace(path)
