"""Gathers a study's report, and writes it."""

import re
from collections.abc import Sequence
from pathlib import Path

from optbench.client import yaml_text
from optbench.client.charting import Charts
from optbench.client.connection import Connection
from optbench.errors import FileError
from optbench.views.charts import Chart
from optbench.views.charts.studies import Against
from optbench.views.names import Defaults
from optbench.views.report import report_files, write_folder
from optbench.views.wording import Json

HEADER = """\
# Repeats study {id}: optbench compare --config study.yaml
# Finished runs of the same work are taken as they are. To train them again, add --no-reuse.
"""


def write_report(
    connection: Connection,
    study: Json,
    defaults: Defaults,
    folder: Path,
    entries: Sequence[str],
    measures: Sequence[str] = (),
    against: Against | None = None,
) -> list[Path]:
    places = range(len(study["problems"]) or 1)
    makers = [Charts(connection, study, place, entries, against) for place in places]
    charts = _charts(makers, measures, is_suite=bool(study["problems"]))
    environments, trials = (
        connection.get(f"/studies/{study['id']}/{name}")[name]
        for name in ("environments", "trials")
    )
    files = report_files(study, defaults, environments, trials, charts)
    request = connection.get(f"/studies/{study['id']}/request")
    repeat = HEADER.format(id=study["id"]) + yaml_text.dump(_in_brief(request))
    try:
        return write_folder(folder, files | {"study.yaml": repeat.encode()}, study)
    except OSError as error:
        raise FileError(f"cannot write the report to {folder}: {error.strerror}") from None


def _charts(
    makers: Sequence[Charts], measures: Sequence[str], *, is_suite: bool
) -> dict[str, Chart]:
    """By the names of their files. A suite's begin with the number of their problem."""
    found: dict[str, Chart] = {}
    groups = [("", makers[0].of_sweep())]
    groups += [
        (f"problem{n}-" if is_suite else "", m.every(measures)) for n, m in enumerate(makers, 1)
    ]
    for prefix, charts in groups:
        for name, chart in charts.items():
            name = prefix + re.sub("[^a-z0-9]", "-", name.lower())[:60]
            while name in found:
                name += "-"
            found[name] = chart
    return found


def _in_brief(request: Json) -> Json:
    """Without what is empty, and with what defines the study first."""

    def filled(fields: Json) -> Json:
        return {name: value for name, value in fields.items() if value not in ({}, "")}

    contenders = map(filled, request["optimizers"])
    fields = filled(request) | {"optimizers": [c if len(c) > 1 else c["name"] for c in contenders]}
    first = (
        "label",
        "dataset",
        "model",
        "problems",
        "sweep",
        "optimizers",
        "trials",
        "seeds",
        "epochs",
    )
    return {name: fields[name] for name in first if name in fields} | fields
