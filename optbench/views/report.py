"""The files of a study's report."""

import errno
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from optbench.views.charts import Chart
from optbench.views.method import describe_method
from optbench.views.names import Defaults
from optbench.views.render import latex
from optbench.views.render.figures import WIDTH, draw, render
from optbench.views.render.markup import escape_markdown, to_markdown
from optbench.views.sheets import pairs_sheet, ranking_sheet, records_sheet, to_csv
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
    """Make a report's files, by name, beginning with the one to read first."""
    tables = concluded_tables(study, defaults)
    method = describe_method(study, environments, defaults)
    title = f"Study {study['id']}" + (f": {study['label']}" if study["label"] else "")
    tables_text = to_markdown(tables)
    absent = [
        f"There is no figure {name}. {c.caption}" for name, c in charts.items() if not c.lines
    ]
    charts = {name: chart for name, chart in charts.items() if chart.lines}
    markdown = _markdown(title, study["verdict"], tables_text, charts, absent, method)
    texts = {
        "report.md": "\n\n".join(markdown) + "\n",
        "report.tex": "\n".join(_latex(title, study["verdict"], charts)) + "\n",
        "tables.md": tables_text,
        "tables.tex": latex.to_latex(tables),
        "method.tex": latex.escape(method) + "\n",
        "ranking.csv": to_csv(ranking_sheet(study)),
        "pairs.csv": to_csv(pairs_sheet(study)),
        "study.json": json.dumps(study, indent=1) + "\n",
    }
    if trials:
        texts["trials.csv"] = to_csv(records_sheet(trials))
    files = {name: text.encode() for name, text in texts.items()}
    for name, chart in charts.items():
        figure = draw(chart)
        files[f"{name}.pdf"] = render(figure, "pdf")
        figure.set_layout_engine("none")  # laying it out again would take longer than drawing it
        files[f"{name}.svg"] = render(figure, "svg")
        files[f"{name}.csv"] = to_csv(records_sheet(_data(chart))).encode()
    return files


def _data(chart: Chart) -> Iterator[Json]:
    score = chart.metric.name
    for line in chart.lines:
        for x, mean, low, high, _ in line.points:
            bounds = {score: mean, f"{score}_low": low, f"{score}_high": high}
            yield {"name": line.name, chart.x_name: x} | bounds
        for dot in line.dots:  # trials.csv has the others
            if dot.bound:
                end = "low" if dot.bound > 0 else "high"
                yield {"name": line.name, chart.x_name: dot.x, f"{score}_{end}": dot.y}


def _markdown(
    title: str,
    verdict: str,
    tables: str,
    charts: Mapping[str, Chart],
    absent: Sequence[str],
    method: str,
) -> Iterator[str]:
    yield from (f"# {escape_markdown(title)}", escape_markdown(verdict))
    yield from ("## Results", tables.rstrip())
    yield "## Figures"
    for name, chart in charts.items():
        yield from (f"![{name}]({name}.svg)", escape_markdown(chart.full_caption))
    yield from map(escape_markdown, absent)
    yield from ("## Method", escape_markdown(method))
    yield "To repeat it: `optbench compare --config study.yaml`."


def _latex(title: str, verdict: str, charts: Mapping[str, Chart]) -> Iterator[str]:
    yield r"\documentclass{article}"
    yield r"\usepackage[margin=1in]{geometry}"
    yield r"\usepackage{booktabs,graphicx}"
    yield r"\begin{document}"
    yield rf"\section*{{{latex.escape(title)}}}"
    yield rf"{{\sloppy {latex.escape(verdict)}\par\medskip}}"
    yield r"{\sloppy\input{method}\par}"
    yield r"\input{tables}"
    for name, chart in charts.items():
        # No floats: LaTeX stops when too many of them wait for a place.
        yield r"\begin{center}"
        yield rf"\includegraphics[width={WIDTH}in]{{{name}.pdf}}\par\nopagebreak"
        yield rf"{{\small {latex.escape(chart.full_caption)}\par}}"
        yield r"\end{center}"
    yield r"\end{document}"


def write_folder(folder: Path, files: Mapping[str, bytes], study: Json) -> list[Path]:
    """Write a report over the study's earlier one. Anything else in the way raises at once."""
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
    owner = _owner_line(study)
    if ours and (other := _earlier_owner(folder, earlier, ours)) and other != owner:
        raise FileExistsError(
            errno.EEXIST,
            f"it holds the report of another study ({other.removeprefix('# ')}). "
            "Delete that, or choose another folder",
        )
    paths = [folder / name for name in files]
    if taken := [p.name for p in paths if p not in ours and (p.exists() or p.is_symlink())]:
        raise FileExistsError(
            errno.EEXIST,
            f"it would overwrite what you wrote or edited: {', '.join(taken)}. "
            "Move that, or choose another folder",
        )
    # Both reports are listed meanwhile, so that one which is cut short can be written again.
    _replace(manifest, "".join(f"{line}\n" for line in known | {owner}).encode())
    for path, content in zip(paths, files.values(), strict=True):
        _replace(path, content)
    for path in set(ours).difference(paths):
        path.unlink()
    lines = [owner, *(_line(*file) for file in files.items())]
    _replace(manifest, "".join(f"{line}\n" for line in lines).encode())
    return paths


def _owner_line(study: Json) -> str:
    """Name a study by its time too, since each installation counts from 1."""
    return f"# study {study['id']} of {study['created_at']}"


def _earlier_owner(folder: Path, manifest: Sequence[str], ours: Sequence[Path]) -> str | None:
    """Name the study of a folder's report. An earlier release did not put it in the manifest."""
    if (answer := folder / "study.json") in ours:
        return _owner_line(json.loads(answer.read_bytes()))
    return next((line for line in manifest if line.startswith("# ")), None)


def _line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{MANIFEST}.draft")
    draft.unlink(missing_ok=True)
    draft.write_bytes(content)
    draft.replace(path)
