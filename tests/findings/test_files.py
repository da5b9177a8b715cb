"""Logs as their tools save them."""

import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import optbench
from app.logs import folders, table
from optbench.cli import main
from optbench.errors import OptbenchError
from tests.findings.runs import job, step

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LOSSES, ACCURACIES = [2.5, 1.5, 1.25, 1.125, 1.0625], [0.5, 0.625, 0.75, 0.8125, 0.875]
SECONDS = [61.5, 60.5, 62.0, 60.0, 61.5]
ROWS = list(zip(range(1, 6), LOSSES, ACCURACIES, SECONDS, np.cumsum(SECONDS), strict=True))


def text(header, line):
    return header + "".join(line(*row) for row in ROWS)


def read(content, **options):
    return optbench.diagnose(content.encode() if isinstance(content, str) else content, **options)


def column(log, name):
    return [getattr(epoch, name) for epoch in log.epochs]


CSV = text("epoch,loss,val_acc,seconds\n", lambda n, x, a, s, _: f"{n},{x},{a},{s}\n")
FRAME = pd.DataFrame({"loss": LOSSES, "val_accuracy": ACCURACIES, "epoch_time": SECONDS})
SAME_RUN = {
    "csv": CSV,
    "utf-16 tabs": CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "decimal commas": CSV.replace(",", ";").replace(".", ",").encode("utf-8-sig"),
    "title and footer": f"Training loss, by epoch\n\n{CSV}\nmean,1.4,0.7,61\n",
    "still being written": CSV + "6,1.0",
    "newest first": "\n".join(CSV.split()[:1] + CSV.split()[:0:-1]),
    "resumed": CSV.replace("\n3,", "\n3,9,0.1,5\nepoch,loss,val_acc,seconds\n3,"),
    "spaces": text("epoch  train_loss  valid_acc  time\n", lambda n, x, a, s, _: (
        f"{n}/5  {x}  {a:.2%}  01:{s - 60:04.1f}\n"
    )),
    "aligned names": text("Seed: 1\n\nEpoch   Train Loss   Val Acc   Time\n" + "-" * 40 + "\n", (
        lambda n, x, a, s, _: f"{n}    {x}    {100 * a} %    {s}   s\n"
    )),
    "units": text("Epoch,Train Loss,Val Acc (%),Elapsed (min)\n", lambda n, x, a, _, t: (
        f'{n},"tensor({x}, device=\'cuda:0\')",{100 * a},{t / 60}\n'
    )),
    "weights and biases": text(
        '"Step","a-1 - loss","a-1 - loss__MIN","a-1 - val/acc","a-1 - _runtime"\n',
        lambda n, x, a, _, t: f'"{n}","{x}","0","{a}","{t}"\n',
    ),
    "a row for each split": text("epoch,phase,loss,acc,time_ms\n", lambda n, x, a, s, _: (
        f"{n},train,{x},0.99,{1000 * s}\n{n},val,3,{a},5\n"
    )),
    "a row for each value": text("key,value,step\n", lambda n, x, a, s, _: (
        f"loss,{x},{n}\nval_acc,{a},{n}\nepoch_time,{s},{n}\n"
    )),
    "json lines": text("", lambda n, x, a, s, _: (
        f'INFO {{"epoch": {n}, "train": {{"loss": {x}, "time": {s}}}, "val_top1": {100 * a}}}\n'
    )),
    "printed": "seed=1, lr=0.1\n" + text("", lambda n, x, a, s, _: (
        f"Epoch [{n}] Train Loss:\xa0{x}, Acc: 9%, Val Loss: 3, Acc: {a:.2%}, Time: 1m {s - 60}s\n"
        "Saving the best model, loss 9.0\n"
    )),
    "printed under a heading": text("", lambda n, x, a, s, _: (
        f"Epoch {n}/5\n{{'loss': {x}, 'time': {s}}}\nValid: accuracy {a * 16:.0f}/16, time 2\n"
    )),
    "remarks that name a loss": "Final loss: 1\nBest loss: 1\n" + text(
        "epoch,loss,val_acc,seconds,note\n", lambda n, x, a, s, _: f"{n},{x},{a},{s},at loss 9\n"
    ),
    "one measure after another": "tag,step,value\n" + "".join(
        text("", lambda *row, tag=tag, at=at: f"{tag},{row[0]},{row[at]}\n")
        for at, tag in enumerate(["loss", "val_acc", "epoch_time"], 1)
    ),
    "an error for a loss": CSV.replace("loss", "train_mse"),
    "arrays": {name: values.to_numpy() for name, values in FRAME.items()},
    "pandas json": FRAME.to_json(),
    "data frame": FRAME,
    "history": FRAME.to_dict("list"),
    "records": FRAME.to_dict("records"),
}  # fmt: skip


@pytest.mark.parametrize("name", SAME_RUN)
def test_one_run_reads_alike_however_it_was_saved(name):
    log = read(SAME_RUN[name])
    assert column(log, "train_loss") == LOSSES and column(log, "val_accuracy") == ACCURACIES
    assert column(log, "seconds") == pytest.approx(SECONDS)
    assert log.checked["learning"] and log.findings == []


@pytest.mark.parametrize(
    "line",
    [
        " 9/40 [=>...] - ETA: 3s - loss: 9.0\b\b\b\r40/40 [====] - 7s 175ms/step - loss: {x} - {v}",
        "40/40 - 7s - loss: {x} - {v} - 7s/epoch - 175ms/step\n5/5 - 1s - loss: 9.0 - acc: 0.1",
        " - 7s - loss: {x} - {v}",
        "7s - loss: {x} - {v}",
        "\x1b[1m40/40\x1b[0m \x1b[32m━━━\x1b[0m \x1b[1m0s\x1b[0m 170ms/step - loss: 9.0\n"
        "Epoch 1: saving model to m.keras\n"
        "\x1b[1m40/40\x1b[0m \x1b[32m━━━\x1b[0m \x1b[1m7s\x1b[0m 175ms/step - loss: {x} - {v}",
    ],
)
@pytest.mark.parametrize("after_heading", ["\n", " "])
def test_keras_console_output(line, after_heading):
    output = text("", lambda n, x, a, *_: f"Epoch {n}/9\n{line}\n".format(x=x, v=f"val_acc: {a}"))
    output += "Epoch 6/9\n 3/40 ━━ 6s 175ms/step - loss: 7.0"
    log = read(output.replace("/9\n", f"/9{after_heading}"))
    assert (column(log, "train_loss"), column(log, "val_accuracy")) == (LOSSES, ACCURACIES)
    assert column(log, "seconds") == [7] * 5


def test_lightnings_steps_are_gathered_into_epochs(tmp_path):
    from lightning.fabric.loggers import CSVLogger

    logger = CSVLogger(tmp_path)
    for epoch, loss in enumerate(LOSSES):
        logger.log_metrics({"lr-Adam": 0.1 / (epoch + 1)}, 10 * epoch)
        for offset, noise in (4, 0.5), (9, -0.5):
            logger.log_metrics({"epoch": epoch, "train_loss": loss + noise}, 10 * epoch + offset)
        logger.log_metrics({"epoch": epoch, "val_acc": ACCURACIES[epoch]}, 10 * epoch + 9)
    logger.log_metrics({"epoch": 5, "test_loss": 1.0}, 50)
    logger.save()
    log = optbench.diagnose(logger.log_dir)
    assert column(log, "train_loss") == [*LOSSES, None] and log.findings == []
    assert column(log, "val_accuracy")[:5] == ACCURACIES and log.epochs[1].lr == 0.05


def test_timms_accuracy_is_a_percentage_even_below_one(tmp_path):
    from timm.utils import update_summary

    path = tmp_path / "summary.csv"
    for epoch in range(6):
        scores = {"loss": 6.91, "top1": 0.1, "top5": 0.5}
        update_summary(epoch, {"loss": 6.91}, scores, path, lr=0.1, write_header=epoch % 3 == 0)
    log = optbench.diagnose(path)
    assert column(log, "val_accuracy") == [0.001] * 6 and log.findings[0].kind == "stalled"


def test_ultralytics_adds_the_parts_of_its_loss():
    names = ["epoch", "time", "train/box_loss", "train/cls_loss"]
    names += ["metrics/mAP50(B)", "val/box_loss", "lr/pg0"]
    rows = [names] + [(n, t + 200, x, 1, a * (n > 2), x * (n > 2), 0.01) for n, x, a, _, t in ROWS]
    log = read("".join(",".join(f"{cell:>23}" for cell in row) + "\n" for row in rows))
    assert log.columns["train_loss"] == "train/box_loss + train/cls_loss"
    assert column(log, "train_loss") == [loss + 1 for loss in LOSSES]
    assert column(log, "val_loss") == [None, None, *LOSSES[2:]]
    assert column(log, "seconds") == [None, *SECONDS[1:]]


def test_algoperf_evaluates_by_the_clock_so_a_slowdown_shows_in_its_steps():
    steps = np.cumsum([1] + [700 + n for n in range(9)] + [400 + n for n in range(9)])
    rows = [f"{9 + 240.1 * n},{s},{300 * n},{5 / (n + 1)}" for n, s in enumerate(steps)]
    log = read(
        "\n".join(["accumulated_submission_time,global_step,total_duration,train/loss", *rows])
    )
    assert log.columns["seconds"] == "accumulated_submission_time"
    assert log.findings[0].evidence["ratio"] == pytest.approx(1.74, abs=0.03)


def test_a_trainer_state_with_two_evaluation_sets_says_so():
    history = [{"epoch": 0, "step": 0, "eval_a_loss": 3.0, "eval_b_loss": 4.0}]
    for number, loss, *_ in ROWS:
        history += [
            {"epoch": number - 0.5, "step": 10 * number - 5, "loss": loss + 0.5},
            {"epoch": number, "step": 10 * number, "loss": loss - 0.5},
            {"epoch": number, "step": 10 * number, "eval_a_loss": loss, "eval_a_runtime": 2},
            {"epoch": number, "step": 10 * number, "eval_b_loss": 2 * loss},
        ]
    history.append({"epoch": 5, "step": 50, "train_loss": 1.5, "train_runtime": 80})
    state = json.dumps({"epoch": 5, "log_history": history}, indent=2)
    log = read(state)
    assert column(log, "train_loss") == [None, *LOSSES] and "seconds" not in log.columns
    assert "ambiguous" in log.notes[0] and "--val-loss" in log.notes[0]
    named = read(state, val_loss="eval_b_loss")
    assert named.epochs[1].val_loss == 5 and "ambiguous" not in named.notes[0]


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["metrics/bear_mAP", "metrics/mAP_0.5:0.95", "metrics/mAP_0.5"], "metrics/mAP_0.5"),
        (["token_accuracy", "eval_token_accuracy"], "eval_token_accuracy"),
    ],
)
def test_the_overall_held_out_score_is_chosen_even_if_logged_once(names, chosen):
    records = [dict.fromkeys(set(names) - {"eval_token_accuracy"}, 0.5)] * 3
    assert read([*records, dict.fromkeys(names, 0.6)]).columns["val_accuracy"] == chosen


def test_a_table_without_a_loss_says_so():
    log = read(text("Wall time,Step,Value\n", lambda n, x, _, __, t: f"{1.7e9 + t},{n},{x}\n"))
    assert "'Value'. Name one with --train-loss" in log.unchecked["learning"]
    assert not log.judged


@pytest.mark.parametrize(
    "cells",
    [
        ["22:30:00", "23:00:00", "23:30:00", "00:00:00", "00:30:00"],
        [(1_700_000_000 + 1800 * n) * 10**9 for n in range(5)],
    ],
)
def test_a_clocks_readings_are_differenced(cells):
    assert column(read({"loss": LOSSES, "time": cells}), "seconds") == [None] + [1800] * 4


def test_losses_that_are_all_empty_were_nan_unless_the_accuracy_is_too():
    log = text("step,time,train/loss,validation/loss\n", lambda n, _, __, s, t: f"{n},{s},,\n")
    assert [finding.kind for finding in read(log).findings] == ["divergence"]
    assert read(log.replace("validation/loss", "validation/accuracy")).findings == []


def test_a_jobs_own_results_keep_their_evidence():
    epochs = [epoch.model_dump() for epoch in job(optimizer=step(1, 4))]
    [finding] = read(json.dumps({"findings": [], "epochs": epochs})).findings
    assert (finding.blame, finding.phase) == ("run", "optimizer")


@pytest.mark.parametrize("ending", ["nan", "inf", ""])
def test_losses_that_end_as_nan_are_divergence(ending):
    [finding] = read(f"{CSV}6,{ending},0.1,61\n7,{ending},0.1,61\n").findings
    assert (finding.kind, finding.first_epoch) == ("divergence", 6)


def test_noisy_batches_are_steadied_and_an_early_explosion_is_kept():
    random, steps = np.random.default_rng(0), list(range(0, 1500, 10))
    for _ in range(10):
        losses = np.linspace(1, 0.8, 150) * random.lognormal(0, 0.4, 150)
        assert not read({"step": steps, "loss": losses.tolist()}).regression
    exploded = [2.3, *np.linspace(900, 500, 4999)]
    assert read({"step": list(range(5000)), "loss": exploded}).findings[0].kind == "divergence"


@pytest.mark.parametrize(
    ("content", "options", "complaint"),
    [
        ("", {}, "empty"),
        ("epoch,loss\n", {}, "no rows"),
        ("a,b\n1,2\n", {}, "it has 'a', 'b'. Name one with --train-loss"),
        (CSV, {"train_loss": "los"}, "did you mean 'loss'"),
        (CSV, {"colour": "red"}, "colour"),
        (CSV.replace("1.25", "oops"), {}, "line 4: 'oops' in 'loss'"),
        (CSV.replace("1.25", "1,25"), {}, "line 4 has 5 cells"),
        (CSV.replace("0.75", "750"), {}, "no accuracy"),
        ('{\n"log_history": [\n{"loss": 1},\n', {}, "not valid JSON"),
        ("epoch,loss\n1,\n2,\n", {}, "no numbers in 'loss'"),
        ("version https://git-lfs.github.com/spec/v1\nsize 9\n", {}, "git lfs pull"),
        (b"PK\x03\x04", {}, "save it as CSV"),
    ],
)
def test_what_cannot_be_read_names_its_cause(content, options, complaint):
    with pytest.raises(OptbenchError, match=complaint):
        read(content, **options)


def test_a_file_past_a_limit_is_refused(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(folders.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="over 256 MiB"):
        optbench.diagnose(tmp_path / "huge.csv")
    with pytest.raises(ValueError, match="over 2,000,000 rows"):
        read("loss\n" + "1\n" * (table.MAX_ROWS + 100))


names = st.lists(
    st.sampled_from(["epoch", "step", "loss", "val_loss", "val_acc", "time", "step_time", "lr"]),
    min_size=1,
    unique=True,
)
cells = st.sampled_from([None, 0, 1, 2, 3, 0.5, -1, 40, 1e9, 1e300, math.nan]) | st.floats()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(names.flatmap(lambda keys: st.lists(st.fixed_dictionaries(dict.fromkeys(keys, cells)))))
def test_any_table_gets_an_answer_or_a_reason(records):
    try:
        log = optbench.diagnose(records)
    except table.LogError as error:
        assert str(error)
    else:
        json.dumps(log.model_dump(mode="json"), allow_nan=False)


def test_the_command_draws_marks_and_gates(tmp_path, capsys):
    path = tmp_path / "log.csv"
    for content, code in (CSV, 0), ("loss\n1\n", 5), ("x\n1\n", 2), (CSV + "6,1e9,0.1,61\n", 3):
        path.write_text(content)
        assert main(["diagnose", str(path), "--fail-on-regression"]) == code
    shown = capsys.readouterr().out
    assert "val_accuracy  val_acc" in shown and "─1\n" in shown and "1. Divergence" in shown
    assert main(["diagnose", str(path), "--json", "--seconds", "none"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["regression"] and len(found["epochs"]) == 6 and "seconds" not in found["columns"]


def test_importing_is_light_and_judging_needs_no_torch():
    script = (
        "import sys, optbench; assert not {'numpy', 'pydantic', 'app'} & set(sys.modules);"
        "optbench.diagnose({'loss': [3, 2, 1]});"
        "assert not {'torch', 'pandas', 'sqlalchemy', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def numbered(losses):
    return [{"epoch": number, "loss": loss} for number, loss in enumerate(losses, 1)]


def test_no_list_of_a_json_document_is_dropped_in_silence():
    higher = [loss + 1 for loss in LOSSES]
    for log in (
        {"train": numbered(LOSSES), "val": numbered(higher)},
        {"train": {"loss": LOSSES}, "val": {"loss": higher}},
        {"train_loss": LOSSES, "val": [{"loss": loss} for loss in higher]},
    ):
        found = read(json.dumps(log))
        assert (column(found, "train_loss"), column(found, "val_loss")) == (LOSSES, higher)
    stages = {"pretrain": numbered(LOSSES), "finetune": numbered([2.0, 1.0, math.nan])}
    [finding] = read(json.dumps(stages)).findings
    assert finding.kind == "divergence" and "finetune" in finding.message
    uneven = read(json.dumps({"epoch": [1, 2, 3, 4, 5], "loss": LOSSES, "val_loss": higher[:2]}))
    assert "'val_loss'" in uneven.notes[0] and column(uneven, "train_loss") == LOSSES


def test_a_table_whose_losses_cannot_be_read_is_not_judged_by_its_times():
    rows = "".join(f"0.{n} 80.1 | {n * n}\n" for n in range(1, 9))
    with pytest.raises(OptbenchError, match="'loss top-1' was left out: line 2"):
        read("loss top-1 | time\n" + rows)


def test_a_log_of_every_tenth_epoch_is_not_taken_for_a_resumed_run():
    def findings(first):
        rows = "".join(f"{first + 10 * n},4.5\n" for n in range(8))
        return [finding.kind for finding in read("epoch,loss\n" + rows).findings]

    assert (findings(10), findings(200)) == (["stalled"], [])


def test_a_second_table_is_not_read_under_the_first_ones_names():
    rows = "".join(f"{x}  {a}\n" for x, a in zip(LOSSES, ACCURACIES, strict=True))
    first = f"Train Loss  Val Acc\n{rows}"
    assert column(read(first + first), "train_loss") == 2 * LOSSES
    with pytest.raises(OptbenchError, match="line 7 begins a table with other columns"):
        read(f"{first}Val Loss  Train Acc\n{rows}")
