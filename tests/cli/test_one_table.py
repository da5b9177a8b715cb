"""The page, the terminal, Markdown and LaTeX, each read back, hold the same ranking."""

import html
import re
from typing import NamedTuple

import pytest
from markdown_it import MarkdownIt

from tests.support.loss_runs import finish_at

NOTE = "Every weight went to AdamW."


class Shown(NamedTuple):
    rows: list[dict[str, str]]
    notes: list[str]


def shown(headings, rows, notes):
    return Shown([dict(zip(headings, row, strict=True)) for row in rows], notes)


def texts(pattern, markup):
    found = re.findall(pattern, markup, re.DOTALL)
    return [" ".join(html.unescape(re.sub("<[^>]*>", "", each)).split()) for each in found]


def read_terminal(out):
    _, table, notes = out.split("\n\n")
    headings, _, *rows = (re.split(" {2,}", line) for line in table.splitlines())
    return shown(headings, rows, notes.splitlines())


def read_markdown(source):
    page = MarkdownIt("commonmark").enable("table").render(source)
    _, *rows = (texts("<td.*?>(.*?)</td>", row) for row in page.split("</tr>")[:-1])
    return shown(texts("<th .*?>(.*?)</th>", page), rows, texts("<p>(.*?)</p>", page))


def read_latex(source):
    source = re.sub(r"& *\\\\\n & \\multicolumn.*?\\quad (.*)\} \\\\", r"& \1 \\\\", source)
    source = re.sub(r"\\([%_])|\{([][])\}", r"\1\2", source).replace(r"$\pm$", "±")
    notes, rows = re.findall(r"(?m)^(?!\\)(.*)\\par\n", source), []
    for part in source.split(r"\toprule")[1:]:  # the costs may have a table of their own
        headings, *cells = (row.split(" & ") for row in re.findall(r"(.*) \\\\\n", part))
        own = shown(headings, cells, notes).rows
        rows = [first | second for first, second in zip(rows or own, own, strict=True)]
    return Shown(rows, notes)


def read_page(page):
    section = page.partition('id="ranking"')[2].partition("</section>")[0]
    head, *body = section.split("</tr>")[:-1]
    score = 'class="number score[^>]*>(.*?)</t[hd]>'
    rows = [
        [
            *texts('class="rank">(.*?)</td>', row),
            *texts('class="name">(.*?)<small>', row),
            *texts(r"<summary>(\d+) seed", row),
            *texts(score, row),
            *texts('class="settings">(.*?)</span>', row),
        ]
        for row in body
    ]
    headings = ["Rank", "Optimizer", "Seeds", *texts(score, head), "Settings"]
    return shown(headings, rows, texts('<p class="note">(.*?)</p>', section))


def fill(api, dataset):
    """A tie, a variant with a note and one seed, and an emulated entry that diverged."""

    def add(shortfall, where=None, **fields):
        job = api.submit(dataset=dataset, label_smoothing=0.1, **fields)
        if dataset == "shakespeare":
            finish_at(api, job, shortfall and 1.8 + shortfall, **where or {})
        else:
            api.finish(job, shortfall and 1 - shortfall, diverged=not shortfall, **where or {})

    for seed, swing in enumerate((0.002, -0.002, 0.001)):
        add(0.050 + swing, seed=seed)
        add(0.051 - swing, seed=seed, optimizer="nadam")
    variant = {"schedule": "wsd", "warmup_epochs": 0.5, "decay_biases": False}
    add(0.3, {"notes": [NOTE]}, optimizer="muon", **variant)
    add(None, {"emulated": True}, optimizer="sgd", precision="bf16")


@pytest.mark.parametrize("rank_by", [None, "train_loss", "steps_to_target", "seconds_per_epoch"])
@pytest.mark.parametrize("dataset", ["mnist-mini", "shakespeare"])
def test_all_four_agree(run, api, service, dataset, rank_by):
    fill(api, dataset)
    query = {"rank_by": rank_by} if rank_by else {}
    command = "leaderboard" + (f" --rank-by {rank_by}" if rank_by else "")
    terminal = read_terminal(run(command).out)
    page = read_page(api.http.get("/", params=query).text)
    assert read_markdown(run(f"{command} --format markdown").out) == page
    assert read_latex(run(f"{command} --format latex").out) == page

    # The terminal has room for fewer costs, and so names the target only if that ranks.
    assert [{name: row[name] for name in terminal.rows[0]} for row in page.rows] == terminal.rows
    assert set(page.rows[0]) - set(terminal.rows[0]) <= {"s/epoch", "s to target", "State MiB"}
    if rank_by != "steps_to_target":
        assert page.notes.pop(1).startswith("The target is")
    assert page.notes == terminal.notes
    assert len(terminal.rows) == 4


@pytest.mark.parametrize(
    ("dataset", "scores"),
    [
        ("mnist-mini", {"Validation %": "70.00", "Test %": "69.00"}),
        ("shakespeare", {"Val. loss": "2.100", "Test loss": "2.205"}),
    ],
)
def test_what_they_hold(run, api, service, dataset, scores):
    fill(api, dataset)
    rows, notes = read_terminal(run("leaderboard").out)
    ranked = [f"{row['Rank']} {row['Optimizer']}" for row in rows]
    assert ranked == ["1= adam", "1= nadam", "3? muon [1]", "4? sgd bf16 [2]"]
    assert rows[2].pop("Settings").endswith("schedule=wsd warmup_epochs=0.5 decay_biases=false")
    common = {"Rank": "3?", "Optimizer": "muon [1]", "Seeds": "1", "s/epoch": "1.00"}
    assert rows[2] == common | scores
    assert notes[1:] == [f"[1] {NOTE}", "[2] divergence in 1 of 1 seed"]


def test_a_heading_tells_what_is_not_as_usual(run, api, service):
    def heading(steps=42, **fields):
        api.finish(api.submit(**fields), steps_per_epoch=steps)
        title = run("leaderboard --limit 1").out.splitlines()[0].partition(", ")[2]
        assert title.replace(", ", " · ") in api.http.get("/").text
        return title

    usual = "3 epochs, batch 128, 5,400 + 600 held out"
    assert heading() == heading(model="3c3d") == usual
    assert heading(model="3c3d", augment="none") == f"{usual}, augment none"
    assert heading(label_smoothing=0.1) == f"{usual}, label smoothing 0.1"
    assert heading(steps=7, steps_per_epoch=7).startswith("3 epochs of 7 steps, ")
    finish_at(api, api.submit(model="autoencoder"), 0.02, task="reconstruction")
    assert "held out, reconstruction task\n" in run("leaderboard --limit 1").out
