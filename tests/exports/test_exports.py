"""Exports as the API serves them, read back by pandas, a Markdown parser and pdfLaTeX."""

import csv
import io
import re
import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from app.api import leaderboard as route
from harness.studies import run
from optbench.schema.measures import METRICS, Epoch
from optbench.views import numbers, wording
from optbench.views.ranking import board_tables
from optbench.views.render.latex import SPELLINGS, to_latex
from optbench.views.render.markup import to_markdown
from optbench.views.sheets import boards_sheet, to_csv
from tests.support.loss_runs import finish_at

FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", "  =1+1", "\t=1+1", "\r=1+1", 'a;"=1+1', "a\n=1+1"]
MARKUP = r"a|b *c* _d_ `e` <b>f</b> [g](h) &amp; $x^2$ ~~i~~ #1 50% \input{j} } -- é 数"


def table(api, path, /, **query):
    response = api.http.get(path, params=query | {"format": "csv"}).raise_for_status()
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    return pd.read_csv(io.BytesIO(response.content))


def starts_a_formula(text):
    """As a spreadsheet would split it, at commas or at semicolons."""
    cells = [c for d in ",;" for row in csv.reader(io.StringIO(text), delimiter=d) for c in row]
    return any(re.match(r'[\s"]*[-+=@](?![\d.]+$)', cell) for cell in cells)


def board_with(api, text):
    """A real board, with `text` wherever a user's own words can be."""
    api.finish(api.submit())
    found = api.get("/leaderboard")
    [board] = found["boards"]
    board["dataset"] = board["model"] = board["hardware"] = text
    board["entries"][0] |= {"optimizer": text, "hyperparameters": {"a": text, text: -0.5}}
    return found


def compiled(folder, tables):
    """pdfLaTeX's log of an article that holds them."""
    (folder / "tables.tex").write_text(tables)
    (folder / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}"
        r"\begin{document}\input{tables}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", "paper"]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log
    return log


def test_epochs_read_back_exactly(api):
    job = api.finish(api.submit(label='naïve, "quoted"', seed=4))
    frame, epochs = table(api, f"/jobs/{job}/results"), api.get(f"/jobs/{job}/results")["epochs"]
    for name in ("epoch", "seconds", "train_loss", "val_loss", "val_accuracy", "test_accuracy"):
        assert list(frame[name]) == [epoch[name] for epoch in epochs]
    assert list(frame.optimizer_seconds) == [epoch["phases"]["optimizer"] for epoch in epochs]
    assert set(frame.peak_memory_bytes) == {1 << 28}
    assert (set(frame.label), set(frame.seed)) == ({'naïve, "quoted"'}, {4})


def test_missing_and_negative_values_stay_numbers(api):
    job = api.submit(epochs=2)
    empty = table(api, f"/jobs/{job}/results")
    api.finish(job, epochs=[Epoch(epoch=1, train_loss=-0.25), Epoch(epoch=2)])
    frame = table(api, f"/jobs/{job}/results")
    assert empty.empty
    assert list(empty.columns) == list(frame.columns)
    assert frame.train_loss[0] == -0.25
    assert frame.train_loss.isna()[1]


def test_a_board_has_a_row_for_each_entry_and_a_column_for_each_value(api):
    assert table(api, "/leaderboard").empty
    for seed, accuracy in enumerate([0.9, 0.92]):
        api.finish(api.submit(seed=seed), accuracy)
    api.finish(api.submit(optimizer="ftrl"), diverged=True)
    adam, ftrl = table(api, "/leaderboard").to_dict("records")
    entry = api.get("/leaderboard")["boards"][0]["entries"][0]
    assert [adam[f"val_accuracy{end}"] for end in ("", "_low", "_high")] == list(
        entry["val_accuracy"].values()
    )
    assert (adam["rank"], adam["seeds"], adam["hp_lr"], adam["hp_betas.1"]) == (1, 2, 0.001, 0.999)
    assert (ftrl["findings"], ftrl["provisional"]) == ("divergence:1", True)
    assert pd.isna(ftrl["val_accuracy_low"])


def test_a_table_has_the_columns_of_its_problems_metrics(api):
    job = finish_at(api, api.submit(dataset="shakespeare"), 2.0, notes=["All AdamW."])
    epochs, board = table(api, f"/jobs/{job}/results"), table(api, "/leaderboard")
    for frame in (epochs, board):
        assert not [name for name in frame if "accuracy" in name]
        assert (frame.val_loss.iloc[-1], frame.test_loss.iloc[-1]) == (2.0, 2.1)
    assert list(epochs)[:5] == ["epoch", "seconds", "train_loss", "val_loss", "test_loss"]
    assert list(board)[-1].startswith("hp_")
    assert (board.task[0], board.notes[0]) == ("language", "All AdamW.")

    assert "test_loss" not in table(api, f"/jobs/{api.finish(api.submit())}/results")
    both = table(api, "/leaderboard")
    assert list(both.rank_by) == ["val_accuracy", "val_loss"]
    assert (both.val_accuracy[0], both.test_loss[1]) == (0.9, 2.1)


def test_an_export_is_whole_unless_it_is_paged(api, monkeypatch):
    for number in range(1, 52):
        api.finish(api.submit(epochs=1, hyperparameters={"lr": number / 1000}))
    for batch_size in range(1, 11):
        api.finish(api.submit(epochs=1, batch_size=batch_size))
    assert sum(len(board["entries"]) for board in api.get("/leaderboard")["boards"]) == 10
    assert len(table(api, "/leaderboard")) == 61
    assert len(table(api, "/leaderboard", entry_limit=2)) == 12
    assert len(table(api, "/leaderboard", limit=2)) == 2
    assert api.http.get("/leaderboard?format=markdown").text.count("| adam") == 61
    assert "2 of 51 entries" in api.http.get("/leaderboard?format=LaTeX&entry_limit=2").text
    monkeypatch.setattr(route, "MAX_EXPORTED", 50)
    refused = api.http.get("/leaderboard?format=csv")
    assert (refused.status_code, "add filters" in refused.text) == (409, True)


def test_no_label_becomes_a_formula(api):
    for label in FORMULAS:
        job = api.finish(api.submit(label=label))
        text = api.http.get(f"/jobs/{job}/results?format=csv").text
        assert text.count("1+1") + text.count("SUM") == 3
        assert not starts_a_formula(text), label


@pytest.mark.parametrize("formula", FORMULAS[:2] + FORMULAS[-2:])
def test_no_name_or_hyperparameter_becomes_a_formula(api, formula):
    text = to_csv(boards_sheet(board_with(api, formula)["boards"]))
    assert not starts_a_formula(text)
    assert -0.5 in pd.read_csv(io.StringIO(text)).iloc[0].tolist()


def test_markdown_renders_names_as_they_are(api):
    tables = board_tables(board_with(api, MARKUP + "\n\x1b"), api.get("/catalog"))
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(to_markdown(tables))
    parts = [part for token in tokens for part in token.children or ()]
    assert {part.type for part in parts} == {"text"}
    [found] = tables
    expected = [found.title, *found.headings, *found.rows[0], *found.notes]
    assert [part.content for part in parts] == [wording.printable(text) for text in expected]


def test_latex_spells_out_every_special_character(api):
    text = to_latex(board_tables(board_with(api, MARKUP), api.get("/catalog")))
    assert r"\&amp; \$x\textasciicircum{}2\$" in text
    assert r"\#1 50\% \textbackslash{}input\{j\} \} -{}- é (U+6570)" in text
    assert r"\input" not in text


def test_latex_compiles_whatever_the_names_and_the_length(api, tmp_path, needs):
    needs(shutil.which("pdflatex"), "pdflatex")
    found = board_with(api, MARKUP + "".join(map(chr, range(0x180))) + "".join(SPELLINGS))
    entries = found["boards"][0]["entries"]
    entries += [entries[0] | {"optimizer": "[adam", "hyperparameters": {}}] * 100
    compiled(tmp_path, to_latex(board_tables(found, api.get("/catalog"))))


def test_formats_are_declared_and_others_refused(api):
    paths = api.get("/openapi.json")["paths"]
    types = {
        path: set(paths[path]["get"]["responses"]["200"]["content"])
        for path in ("/leaderboard", "/jobs/{job_id}/results")
    }
    assert types == {
        "/leaderboard": {"application/json", "text/csv", "text/markdown", "application/x-latex"},
        "/jobs/{job_id}/results": {"application/json", "text/csv"},
    }
    assert api.http.get("/leaderboard?format=xml").status_code == 422
    assert api.http.get(f"/jobs/{api.submit()}/results?format=latex").status_code == 422
    assert api.http.get("/jobs/9/results?format=csv").status_code == 404


@pytest.mark.parametrize(
    ("bounds", "metric", "expected"),
    [
        ((0.95, 0.94, 0.96), "val_accuracy", "95.00 ± 1.00"),
        ((0.99, 0.96, 1.0), "val_accuracy", "99.00 ± 3.00"),  # clipped above
        ((0.0123, 0.0, 0.0423), "val_loss", "0.0123 ± 0.0300"),  # clipped below
        ((1.8843, 1.8803, 1.8883), "val_loss", "1.884 ± 0.004"),
        ((0.012342, 0.012312, 0.012372), "test_loss", "0.01234 ± 0.00003"),
        ((4300, None, None), "steps_to_target", "4300"),
        ((3e30, None, None), "train_loss", "3.00e+30"),
        ((None, None, None), "seconds_per_epoch", "-"),
    ],
)
def test_intervals_read_as_a_mean_and_its_margin(bounds, metric, expected):
    found = dict(zip(("mean", "low", "high"), bounds, strict=True))
    assert numbers.interval(found, METRICS[metric]) == expected


def test_latex_tables_stay_on_the_page_and_set_greek(api, tmp_path, needs):
    needs(shutil.which("pdflatex"), "pdflatex")
    labels = ["Adam β₁ = 0.95, ε → 0", "Спуск 数据", "decoupled-" * 6, "with a long warm-up " * 4]
    contenders = [
        {"name": "adam", "label": label.strip(), "hyperparameters": {"eps": 0.1**n}}
        for n, label in enumerate([*labels, "a", "b", "c"], 1)
    ]
    run(api, {"optimizers": contenders, "trials": 0, "seeds": 2})
    text = api.http.get("/studies/1?format=latex").text
    assert r"Adam $\beta$$_1$ = 0.95, $\varepsilon$ $\to$ 0" in text
    assert not re.search(r"Overfull \\[hv]box", compiled(tmp_path, text))


def test_a_problem_that_is_called_overall_keeps_its_columns(api):
    problems = [{"label": "overall"}, {"batch_size": 32}]
    run(api, {"problems": problems, "trials": 0, "seeds": 2})
    assert list(table(api, "/studies/1").batch_size.fillna(0)[::2]) == [128, 32, 0]
    pairs = table(api, "/studies/1", table="pairs")
    assert list(pairs.rank_by) == ["val_accuracy", "val_accuracy", "score"]
