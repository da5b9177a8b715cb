"""Reports, read back by pandas and pdfLaTeX, and posted again."""

import json
import math
import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib
import pandas as pd
import pytest

import optbench
from harness import scripted, studies
from optbench.schema.measures import METRICS
from optbench.views.charts import MAX_LINES, Chart, Line, Point
from optbench.views.method import describe_method
from optbench.views.names import defaults_in
from optbench.views.render.figures import draw
from optbench.views.render.lines import STYLES
from optbench.views.report import MANIFEST, write_folder
from tests.support.loss_runs import loss_study

LABELS = ["_$a^$ 50% \\bad{ & #", "=数据 Ωμέγα 🙂\n\u202e", "W" * 100]


def names(folder, suffix):
    return sorted(path.stem for path in folder.glob(f"*.{suffix}"))


def test_a_report_needs_no_service_and_repeats_its_study(run, api, tmp_path, listen):
    contenders = [{"name": "adam", "label": "1e-3"}, "sgd"]
    study, folder = studies.run(api, {"optimizers": contenders, "seeds": 3}), tmp_path / "a" / "b"
    outcome = run("report 1 --json --output", folder)
    assert outcome.code == 0, outcome.err
    assert sorted(outcome.json["files"]) == sorted(map(str, folder.glob("[!.]*")))
    for name, query in {
        "tables.md": "markdown",
        "tables.tex": "latex",
        "ranking.csv": "csv",
        "pairs.csv": "csv&table=pairs",
    }.items():
        assert (folder / name).read_bytes() == api.http.get(f"/studies/1?format={query}").content
    assert json.loads((folder / "study.json").read_text()) == study

    figures = ["budget", "curves", "sensitivity-lr", "time"]
    assert names(folder, "pdf") == names(folder, "svg") == figures
    for name in figures:
        pdf = (folder / f"{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf
        assert not re.search(rb"/Subtype /(Type3|Image)", pdf)
        assert ElementTree.parse(folder / f"{name}.svg").getroot().get("width") == "237.6pt"
    best = study["entries"][0]
    data = {n: pd.read_csv(folder / f"{n}.csv", dtype={"name": str}) for n in [*figures, "trials"]}
    assert list(data["curves"].iloc[0][1:3]) == [0, 0.1]  # untrained
    assert list(data["curves"].iloc[3]) == pytest.approx(
        ["1e-3", 3, *best["val_accuracy"].values()]
    )
    assert list(data["time"].seconds[:4]) == [0, 1, 2, 3]
    points = best["tuning_curves"]["sensitivity"]["lr"]
    lows = [point["low"] if point["searches"] > 2 else math.nan for point in points]
    drawn = data["sensitivity-lr"].val_accuracy_low[: len(lows)]
    assert list(drawn) == pytest.approx(lows, nan_ok=True) and drawn.notna().any()
    assert len(data["trials"]) == 24
    text = (folder / "report.md").read_text()
    for fact in ("own search of 4 trials", "3 seeds (1 to 3)", "Test CPU (1 thread", "Torch 2.9.0"):
        assert fact in text

    listen(api)
    with optbench.Client() as client:
        again = studies.play(api, client.compare(config=folder / "study.yaml", wait=False).id)
    assert (again["request"], again["pairs"]) == (study["request"], study["pairs"])


def test_a_suite_with_hostile_labels_compiles(api, client, tmp_path, needs):
    needs(shutil.which("pdflatex"), "pdflatex")
    request = {
        "label": LABELS[0],
        "optimizers": [{"name": n, "label": x} for n, x in zip(studies.BEST, LABELS, strict=True)],
        "problems": [{"label": "../$x", "batch_size": 32}, {"model": "logreg"}],
        "ranges": {"schedule": {"choices": ["cosine", "step"]}},
    }
    study = client.study(
        studies.run(api, request | {"tuning": "once", "trials": 2, "seeds": 2})["id"]
    )
    with matplotlib.rc_context({"text.usetex": True}):  # the user's own settings are left out
        study.report(folder := tmp_path / "report")
    kinds = ["budget", "curves", "sensitivity-lr", "sensitivity-schedule", "time"]
    assert names(folder, "pdf") == [f"problem{n}-{kind}" for n in (1, 2) for kind in kinds]
    assert "one search of 2 trials" in (folder / "method.tex").read_text()
    assert "'=数据" in (folder / "problem1-curves.csv").read_text()
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "report"]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, done.stdout.decode(errors="replace")
    assert client.compare(config=folder / "study.yaml", wait=False).request == study.request


def test_an_untuned_study_of_losses_says_what_it_lacks(api, client, tmp_path):
    client.study(loss_study(api, trials=0, ranges={}, seeds=1)).report(folder := tmp_path / "out")
    assert names(folder, "pdf") == ["curves", "time"]
    assert pd.read_csv(folder / "curves.csv").val_loss.iloc[-1] == pytest.approx(2.548)
    text = (folder / "report.md").read_text()
    assert "There is no figure budget. Too few tuning trials" in text
    assert "Nothing was tuned" in text
    assert "95%" not in text


def test_an_unfinished_study_of_many_entries_is_reported_as_far_as_it_got(
    run, api, service, tmp_path
):
    contenders = [{"name": "adam", "hyperparameters": {"lr": n / 100}} for n in range(1, 14)]
    api.post("/studies", studies.STUDY | {"optimizers": contenders, "trials": 0, "seeds": 1})
    folder = tmp_path / "out"
    assert "partial" in run("report 1 --output", folder).err
    assert names(folder, "pdf") == []
    assert "is still running" in (folder / "method.tex").read_text()
    for job in range(1, 11):
        api.finish(job, 0.8 + job / 100, name=f"CPU {job % 2}", versions={"torch": f"2.{job % 2}"})
    api.post("/studies/1/cancel")
    assert run("report 1 --output", folder).code == 0
    assert pd.read_csv(folder / "curves.csv").name.nunique() == 8
    assert re.search("8 of the 13 entries.*was cancelled", (folder / "report.md").read_text(), re.S)
    assert (
        "on CPU 0 (1 thread each) and CPU 1 (1 thread each). "
        "The software was PyTorch 2.0; or PyTorch 2.1."
    ) in (folder / "method.tex").read_text()
    assert run("report 1 --entry 'adam lr=0.01' --output", folder).code == 0
    assert set(pd.read_csv(folder / "curves.csv").name) == {"adam lr=0.01"}

    (folder / "study.yaml").write_text("mine")
    code, _, err = run("report 1 --output", folder)
    assert (code, "edited: study.yaml" in err) == (2, True)
    assert run("report 1 --output", folder / "study.yaml").code == 2
    assert run("report 2 --output", tmp_path / "none").code == 2
    assert not (tmp_path / "none").exists()


def test_each_environment_is_listed_once(store):
    store.post("/studies", studies.STUDY | {"trials": 0})
    for job, name in enumerate("aab", 1):
        store.finish(job, name=name)
    found = store.get("/studies/1/environments")["environments"]
    assert [each["hardware"]["name"] for each in found] == ["a", "b"]
    assert store.http.get("/studies/2/environments").status_code == 404


@pytest.mark.parametrize("lost", [None, "study.json", "the manifest's first line"])
def test_a_report_never_replaces_another_studys(tmp_path, lost):
    def write(study, text):
        write_folder(tmp_path, {"study.json": json.dumps(study).encode(), "text": text}, study)

    first, manifest = {"id": "1", "created_at": "today"}, tmp_path / MANIFEST
    write(first, b"first")
    if lost == "study.json":
        (tmp_path / lost).unlink()
    elif lost:  # as an earlier release wrote it
        manifest.write_text(manifest.read_text().partition("\n")[2])
    for other in {"id": "2"}, {"created_at": "in another installation"}:
        with pytest.raises(FileExistsError, match=r"another study \(study 1 of today"):
            write(first | other, b"other")
        assert (tmp_path / "text").read_bytes() == b"first"
    write(first | {"seeds": 9}, b"extended")
    assert (tmp_path / "text").read_bytes() == b"extended"


def test_a_folder_loses_only_an_earlier_reports_own_files(tmp_path):
    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}

    study = {"id": "1", "created_at": "today"}
    (tmp_path / "notes").write_bytes(b"mine")
    write_folder(tmp_path, dict.fromkeys(["kept", "stale", "edited"], b"first"), study)
    (tmp_path / "edited").write_bytes(b"mine")
    before = contents()
    for name in ("notes", "edited"):
        with pytest.raises(FileExistsError, match=name):
            write_folder(tmp_path, {"kept": b"second", name: b"second"}, study)
        assert contents() == before
    write_folder(tmp_path, {"kept": b"second"}, study)
    assert contents() == {"notes": b"mine", "edited": b"mine", "kept": b"second"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("metric", "scale", "x", "means"),
    [
        ("val_accuracy", "log", [1e-5, 1e-3, 1], [0.1, 1.0, 0.0]),
        ("val_accuracy", "log1m", [0.5, 0.9, 0.999], [0.9, 0.9, 0.9]),
        ("val_loss", "whole", [1], [0.0]),
        ("val_loss", "linear", [-1, 0, 1], [3e30, 2, 1e-3]),
        ("train_loss", "category", ["$a^$", "数", "c" * 30], [-1, 0, 1]),
    ],
)
def test_all_of_a_figure_lies_within_its_column(metric, scale, x, means):
    points = [Point(at, mean, mean - 0.1, mean + 0.1) for at, mean in zip(x, means, strict=True)]
    lines = [Line(name, style, points) for style, name in enumerate([*LABELS, *"abcde"])]
    figure = draw(chart := Chart("x", "$x_$", scale, METRICS[metric], lines, ""))
    assert figure._repr_png_().startswith(b"\x89PNG")
    figure.draw_without_rendering()
    inked, [axes], [legend] = figure.get_tightbbox(), figure.axes, figure.legends
    assert 0 <= inked.x0 < inked.x1 <= 3.3
    assert 0 <= inked.y0 < inked.y1 <= figure.get_figheight()
    assert not legend.get_window_extent().overlaps(axes.get_tightbbox())
    assert legend.get_texts()[0].get_text() == LABELS[0]
    low, high = axes.get_ylim()
    assert low <= min(means) <= max(means) <= high
    assert (axes.get_yscale() != "linear") == ("logarithmic" in chart.full_caption)


def test_lines_differ_in_more_than_colour():
    assert len({marker for _, marker, _ in STYLES}) == MAX_LINES


def test_a_label_does_not_hide_its_optimizer(api, client):
    labels = {"adam": "AdamW-like", "sgd": "Plain SGD"}
    contenders = [{"name": name, "label": label} for name, label in labels.items()]
    study = client.study(studies.run(api, {"optimizers": contenders, "trials": 0})["id"])
    assert re.findall(r"1\.00 +(.*)lr=", repr(study)) == ["adam ", ""]
    method = describe_method(study, [], defaults_in(client.catalog()))
    assert "AdamW-like (adam, fp32, lr=0.001) and Plain SGD (fp32" in method


def test_weights_replace_a_file_only_once_they_are_whole(api, listen, tmp_path):
    lease = api.claim(job_id := api.submit(keep_weights=True, epochs=1))
    lease.begin(scripted.environment(), resumed=False)
    lease.record(*scripted.curve(0.9, 1))
    scripted.save_weights(lease, weights := bytes(range(256)) * 20_000)
    lease.end("succeeded")
    listen(api)
    job, file = optbench.Client().job(job_id), tmp_path / "out" / "model.safetensors"
    assert job.save_weights(file).read_bytes() == weights
    api.http.delete(f"/jobs/{job_id}")
    with pytest.raises(optbench.RefusedError):
        job.save_weights(file)
    assert [each.read_bytes() for each in file.parent.iterdir()] == [weights]
