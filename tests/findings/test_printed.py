"""Printed logs: the known writers, the general reader, and users' patterns."""

import io
from contextlib import redirect_stdout

import numpy as np
import pytest

import optbench
from optbench.cli import main

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LOSSES = [round(0.5 + 4 / (n + 1), 3) for n in range(12)]
SECONDS = [20] * 6 + [60] * 6
# Each has a run of 12 epochs or of 12 logged steps, which becomes three times slower.
WRITERS = {
    "nanoGPT": "step {k}: train loss 9.0, val loss {v}\niter {k}: loss {x}, time {ms}.0ms",
    "modded-nanogpt": "step:{k}/9 train_loss:{x} train_time:{t}000ms step_avg:9.1ms\n"
    "step:{k}/9 val_loss:{v} train_time:{t}000ms step_avg:9.1ms",
    "llm.c's console": "step {n:4}/99 | loss {x} (+nanz)| norm 2.5 | lr 6.00e-04 | {ms}.00 ms\n"
    "val loss {v}",
    "Megatron": " iteration {k:8}/  900 | elapsed time per iteration (ms): {ms}.0 | learning rate: "
    "1.0E-04 | lm loss: {x:E} | loss scale: 1.0 |\n"
    " validation loss at iteration {k} | lm loss value: {v:E} | lm loss PPL: 9.1E+00 |",
    "torchtitan": "[rank0]:[titan] 2030-01-02 {clock},508 - root - INFO - \x1b[31mstep: {k:2}  "
    "loss:  {x}  grad_norm: 2.6  memory: 6.91GiB(37.51%)  tps: 10,050  mfu: 13.99%\n"
    "[titan] 2030-01-02 {clock},908 - root - INFO - validate step: {k:2}  loss:  {v}  tps: 9",
    "mmengine": "01/02 {clock} - mmengine - INFO - Epoch(train)  [{n}][ 50/50]  lr: 1.0e-03  eta: "
    "0:06:49  time: {s}.0  data_time: 0.007  memory: 392  loss: {x}  loss_cls: 9.0\n"
    "01/02 {clock} - mmengine - INFO - Epoch(val) [{n}][9/9]  loss: {v}  data_time: 0.1  time: 7.0",
    "detectron2": "[01/02 {clock}] d2.utils.events INFO:  eta: 1:45:29  iter: {k}  total_loss: {x}"
    "  loss_cls: 9.0  time: 0.6793  data_time: 0.0724  lr: 0.004  max_mem: 11811M",
    "fairseq": "| epoch {n:03} | loss {x} | nll_loss 9.0 | wps 128 | num_updates {k} | lr 0.002 | "
    "wall {t} | train_wall 1\n| epoch {n:03} | valid on 'valid' subset | loss {v} | nll_loss 9.0",
    "nnU-Net": "2030-01-02 {clock}.91: Epoch {n}\n2030-01-02 {clock}.92: train_loss {x}\n"
    "val_loss {v}\nPseudo dice [0.83]\nEpoch time: {s}.0 s",
    "YOLOX": "2030-01-02 {clock}.327 | INFO | trainer:after_iter:246 - epoch: {n}/30, iter: 10/47, "
    "iter_time: {s}.0s, data_time: 0.0s, total_loss: {x}, iou_loss: 1.1, lr: 2.5e-05",
    "torchvision": "Epoch: [{n}]  [ 10/50]  eta: 0:01:02  lr: 0.1  loss: {x} (9.0)  acc1: 3.1 (2.0)"
    "  time: {s}.0  data: 0.1\nTest:  [ 0/9]  eta: 0:00:03  loss: 8.0 (8.0)  time: 0.3",
    "timm": "Train: {n} [  50/50 (100%)]  Loss: 9.0 ({x})  Time: {s}.0s, 99.0/s  LR: 1.0e-03\n"
    "Test: [   9/9]  Time: 0.1 (0.2)  Loss:  9.0 ({v})  Acc@1: 9.0 (80.0)",
    "timm without times": "2030-01-02 {clock} Train: {n} [ 50/50 (100%)]  Loss: 9.0 ({x})",
    "a pipeline's stages": "[rank0]:2030-01-02 {clock} - step: {k}  loss: -4.0000  tps: 9  mfu: 1%"
    "\n[rank1]:2030-01-02 {clock} - step: {k}  loss: {x}  tps: 9  mfu: 1%",
    "a line that runs on from a bar": "Epoch {n}:   0%|   | 0/9 [00:00<?, ?it/s]"
    "2030-01-02 {clock} Epoch {n} | 3D loss: {x}",
    "a global step below a heading": "loss={x}, global_step={k}, dt={ms}ms\nEvaluating 9 batches",
    "LitGPT": "Epoch 1 | iter {k} step {n} | loss train: {x}, val: n/a | iter time: {ms}.0 ms\n"
    "iter {k}: val loss {v}, val time: 9.0 ms",
    "Ultralytics": "  Epoch  GPU_mem  box_loss  cls_loss  dfl_loss  Instances  Size\n"
    "  {n}/12  2.5G  {x}  0.0  0.0  40  640: 100%|███| 8/8 [{minutes}<00:00,  2.1it/s]",
    "tqdm": "Epoch {n}: 100%|███| 5/5 [{minutes}<00:00,  ?it/s, loss={x}]\n"
    "Validating:  50%|█  | 1/2 [00:09<00:09,  9.00s/it, loss={v}]",
    "a time below": "Epoch {n}/12: train_loss={x} val_loss={v}\nEpoch {n} finished in {s}.0s",
    "a time above": "Epoch: {n:02} | Epoch Time: {long}\n\tTrain Loss: {x}\n\t Val. Loss: {v}",
    "a bare time": "[{n}/12]  Train/Val loss {x}/{v}  ({s}.0s)\nKept the weights of epoch 1",
    "timestamps": "2030-01-02 {clock},123 INFO Epoch {n} loss={x}\nValidation\nloss: {v}",
    "averages": "Train: [{n}/12]\tloss 9.0 ({x})\tdt: {ms}ms\nValidate: \tLoss 9.0 ({v})",
    "a count after the name": "Average loss at step {k}: {x}, elapsed {t}s",
    "braces": "2030-01-02 {clock} INFO epoch: {{{n}/12}}, loss : {{{x}}}, lr : {{0.0001}}",
    "a banner": "------Iteration: {k}------\nLoss: {x}\nMemory: 9.1 MB, Elapsed Time: {t} seconds",
    "a heading after the epoch": "Epoch {n} Training Time: {s} s\nMean Loss: {x}\n"
    "Epoch {n} Validation\nMean Loss: {v}",
    "tests that lack only the rate": "Iteration {k} lr = 0.01 loss = {x} dt = {ms}ms\n"
    "        Iteration {k} loss = 9.{n}",
    "an evaluation's time": "2030-01-02 {clock} Epoch {n} loss {x}\ntotal time is 4.{n}",
    "numbered parts": "Epoch {n} Loss1: {x} Loss2: 9.0 Time: {s}s",
    "cross-entropy": "Epoch {n} ({s}.0s) Train - CE: {x}, KL: 9.1 | Val - CE: {v}",
    "boxes": "-----------\n| loss | {x} |\n| step | {k} |\n| time_elapsed | {t} |\n-----------",
    "json": '[2030-01-02 {clock},000][INFO] - {{"epoch": {n}, "train_loss": "{x}"}}\nSaved.',
}  # fmt: skip
PREAMBLE = "epoch: 100\nval_loss = 0\nval_loss = 0\n" + "option = 1, 0.5\n" * 1500


def printed(line, losses=LOSSES):
    lines = []
    for n, (x, s, t) in enumerate(zip(losses, SECONDS, np.cumsum(SECONDS), strict=True), 1):
        times = {"clock": f"10:{t // 60:02}:{t % 60:02}", "minutes": f"{s // 60:02}:{s % 60:02}"}
        times |= {"s": s, "t": t, "ms": 1000 * s, "long": f"{s // 60}m {s % 60}s"}
        lines.append(line.format(n=n, k=10 * n, x=x, v=LOSSES[n - 1] + 1, **times))
    return "\n".join(lines) + "\n"


def read(text, **options):
    return optbench.diagnose(text.encode(), **options)


def column(log, name):
    return [getattr(epoch, name) for epoch in log.epochs if getattr(epoch, name) is not None]


@pytest.mark.parametrize("name", WRITERS)
def test_each_layout_gives_its_losses_and_its_slowdown(name):
    line = WRITERS[name]
    log = read(PREAMBLE + printed(line))
    assert column(log, "train_loss") == pytest.approx(LOSSES)
    if "{v" in line:
        assert column(log, "val_loss") == pytest.approx([loss + 1 for loss in LOSSES])
    [finding] = log.findings
    assert (finding.kind, finding.first_epoch) == ("slowdown", 7)
    assert finding.evidence["ratio"] == pytest.approx(3) and all(log.checked.values())


@pytest.mark.parametrize(
    "line", ["s:{k} trl:{x} lr:0.01\ns:{k} tel:{v}", "{k} train {x}\n{k} val {v}"]
)
def test_a_log_without_times_passes_but_is_not_green(line, tmp_path, capsys):
    (path := tmp_path / "main.log").write_text(printed(line))
    log = optbench.diagnose(path)
    assert column(log, "train_loss") == LOSSES and log.epochs[0].val_loss == LOSSES[0] + 1
    assert log.checked == {"learning": True, "speed": False}
    assert main(["diagnose", str(path), "--fail-on-regression"]) == 0
    shown = capsys.readouterr().out
    assert "Speed: not checked" in shown and "No regression" not in shown


@pytest.mark.parametrize(
    "lost",
    [
        *("-nan", "      nan", "NaN", "-nan(ind)", "qNaN", "nanf", "1.#INF", "Infinity", "-inf"),
        *("tensor(nan, d=0)", "array(nan)", "tf.Tensor(nan, shape=())"),
    ],
)
@pytest.mark.parametrize("line", ["Epoch {n} | loss: {x}", "{n}\t{x}"])
def test_every_spelling_of_nan_is_divergence(line, lost):
    [finding] = read("epoch\tloss\n" + printed(line, LOSSES[:8] + [lost] * 4)).findings
    assert (finding.kind, finding.first_epoch) == ("divergence", 9)


def test_a_last_line_that_is_cut_after_its_count_is_ignored():
    assert column(read(printed("step {n}/99 | loss {x}") + "step 13/"), "train_loss") == LOSSES


def test_two_losses_under_one_name_are_not_judged_as_one():
    log = read(printed("Epoch {n}\nloss: {x}\nloss: {v}"))
    assert not log.findings and "three lines with 'loss'" in log.unchecked["learning"]
    assert read(printed("Epoch {n}\nloss: {x}\nloss: {x}")).checked["learning"]


@pytest.mark.parametrize("epochs", [1, 3])
def test_a_running_sum_is_no_divergence(epochs):
    sums = np.cumsum(np.linspace(2.3, 0.4, 40 * epochs).reshape(epochs, 40), axis=1)
    lines = (f"Epoch {n} batch {k} loss {x:.3f}" for (n, k), x in np.ndenumerate(sums))
    log = read("\n".join(lines))
    assert not log.findings and "like a sum" in log.unchecked["learning"]
    rising = (f"Epoch 0 batch {k} loss {2.3 * 1.2**k:.3f}" for k in range(40))
    assert [finding.kind for finding in read("\n".join(rising)).findings] == ["divergence"]


def test_a_part_of_the_loss_names_the_other_parts():
    log = read(printed("Epoch {n} [Pixel-level Loss: {v}] [Perceptual Loss: {x}]"))
    assert "'Perceptual Loss' was used, and not 'Pixel-level Loss'" in log.notes[0]


def test_a_loss_that_vanishes_or_is_lost_in_a_remark_does_not_pass():
    text = printed(WRITERS["Megatron"].partition("\n")[0])
    lines = [line.replace("lm loss", "x") for line in text.splitlines(keepends=True)]
    log = read("".join(text.splitlines(keepends=True)[:6] + lines[6:]), seconds="none")
    assert not log.judged and "stops at window 6" in log.unchecked["learning"]
    log = read(printed("Epoch {n} loss {x}") + "Loss is nan, stopping training\n")
    assert not log.judged and "Line 13" in log.unchecked["learning"]


@pytest.mark.parametrize("later", ["iter {k}: J 9.1", "iter {k}: loss None"])
@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("iter {k}: loss {x}", None),
        ("iter {k}: loss {x}, time 9.0ms", None),
        ("iter {k}: H={x}", "iter {step}: H={train_loss}"),
    ],
)
def test_training_that_goes_on_in_unread_lines_does_not_pass(line, pattern, later):
    lines = printed(line).splitlines()[:8] + printed(later).splitlines()[8:]
    log = read("\n".join(lines), pattern=pattern)
    assert not log.judged and "from line 9" in log.unchecked["learning"]


def test_lines_that_were_never_readings_may_go_on_after_the_last_loss():
    text = printed("iter {k}: loss {x}\niter {k}1 done\niter {k}2 done\niter {k}3 done")
    assert read(text, pattern="iter {step}: loss {train_loss}").checked["learning"]


@pytest.mark.parametrize("other", ["grad_norm", "Dice"])
def test_no_pattern_is_suggested_for_what_is_no_loss(other):
    log = read(printed("step {k} loss {x}\n" + other + " {v}"))
    assert log.input.unused and log.input.pattern is None


def test_each_stage_is_judged_whatever_it_calls_its_loss():
    first = printed("step {n} | loss: {x}", LOSSES[:6] + ["nan"] * 6)
    log = read(first + printed("Step {n} | Training loss: {x}"))
    [finding] = log.findings
    assert finding.kind == "divergence" and finding.message.startswith("Run 1 of 2")
    assert log.input.used == log.input.total == 24


def test_settings_printed_before_each_run_are_neither_counts_nor_data():
    start = "epochs: 400\nepochs: 400\n(norm): Norm(8, eps=0.001)\n" * 2
    stuck, healthy = (printed("Epoch: [{n}] Loss {x}", each) for each in ([2.303] * 12, LOSSES))
    log = read(start + stuck + start + healthy + start + healthy)
    [finding] = log.findings
    assert finding.kind == "stalled" and finding.message.startswith("Run 1 of 3")
    assert log.input.unused == []


def test_a_training_heading_does_not_rename_the_first_loss():
    log = read("Loading train split 1\n" + printed("{{'loss': {x}, 'epoch': {n}}}"))
    assert column(log, "train_loss") == LOSSES


def test_pauses_between_sittings_are_no_slowdown():
    days = [1] * 9 + [2, 3, 4]
    log = read("".join(f"2030-01-0{d} 10:{n:02}:00 loss {LOSSES[n]}\n" for n, d in enumerate(days)))
    assert not log.findings and set(column(log, "seconds")) == {60}
    assert any("pauses were not counted: 3" in note for note in log.notes)


@pytest.mark.parametrize(("rate", "is_stalled"), [("{n}e-7", False), ("1e-7", True)])
def test_a_level_loss_is_not_judged_while_the_rate_warms_up(rate, is_stalled):
    log = read(printed("step {n} loss {x} lr " + rate, np.linspace(10.83, 10.78, 12)))
    assert (log.regression, log.checked["learning"]) == (is_stalled, is_stalled)


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_held_out_loss_that_is_not_finite_does_not_pass(split):
    log = read(printed("epoch {n} loss {v} " + split + " loss {x}", LOSSES[:6] + ["nan"] * 6))
    assert not log.judged and "not finite from epoch 7" in log.unchecked["learning"]


def test_noise_in_an_accuracy_that_was_always_low_is_no_collapse():
    accuracies = [0.07, 0.08, 0.07, 0.01, 0.03, 0.02, 0.01, 0.03, 0.04, 0.03, 0.015, 0.02]
    log = optbench.diagnose({"loss": np.linspace(10.8, 6.1, 12), "val_acc": accuracies})
    assert log.checked["learning"] and not log.findings


def test_steps_that_restart_in_epochs_without_numbers_are_one_run():
    losses = iter(np.geomspace(2, 0.1, 40))
    log = read("".join(f"batch {n} loss {next(losses):.3f}\n" for _ in range(8) for n in range(5)))
    assert (log.unit, len(log.epochs), log.findings) == ("epoch", 8, [])
    assert "start again 7 times" in log.notes[0]


def test_unused_lines_are_shown_with_a_pattern_that_reads_them():
    text = printed("iter {k}: loss {x}\n[eval] {k} -> J {v}")
    log = read(text)
    [unused] = log.input.unused
    assert (log.input.used, unused.line, unused.count) == (12, 2, 12)
    assert column(read(text, pattern=log.input.pattern), "train_loss")[0] == LOSSES[0] + 1


def test_patterns_name_the_fields_and_keep_units(tmp_path):
    text = printed("#{k:4} J={x} took={ms}ms\n#{k:4} [any text] H={v}")
    with pytest.raises(ValueError, match=r"start from --pattern '# \{step\} J=\{train_loss\}"):
        read(text, seconds="none")
    patterns = ["#{step} J={train_loss:.3f} took={seconds}ms", "#{step}{}H={val_loss}"]
    log = read(text, pattern=patterns)
    assert column(log, "seconds") == SECONDS and log.epochs[0].val_loss == LOSSES[0] + 1
    (path := tmp_path / "log").write_text(text)
    options = ["--pattern", patterns[0], "--pattern", patterns[1], "--fail-on-regression"]
    assert main(["diagnose", str(path), *options]) == 3


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [
        ("J={train_loss", "is wrong"),
        ("J={lost}", "names no measure"),
        ("{loss}" * 100, "at most 500"),
        (["{loss}"] * 21, "at most 20"),
        ("{}1" * 100 + "{loss}!", "no line matches"),  # with backtracking, this would never end
    ],
)
def test_a_bad_pattern_is_refused(pattern, complaint):
    with pytest.raises(ValueError, match=complaint):
        read("1 " * 900, pattern=pattern)


@pytest.mark.parametrize("other", ["reward", "avg_return", "value_loss", "D_loss", "lossD"])
def test_a_loss_that_need_not_fall_is_judged_only_if_it_is_named(other):
    text = printed(f"step {{k}} loss {{x}} {other} 1.5", LOSSES[::-1])
    log = read(text)
    assert not log.regression and not log.judged and "need not fall" in log.unchecked["learning"]
    assert read(text, train_loss="loss").regression


@pytest.mark.parametrize("other", ["rewards/chosen", "2d_loss", "kl_loss"])
def test_other_names_leave_a_loss_supervised(other):
    assert read(printed(f"step {{k}} {other} 1.5 loss {{x}}", LOSSES[::-1])).regression


def test_keras_times_short_epochs_by_the_step():
    line = "Epoch {n}/12\n10/10 ━━━ 1s {s}ms/step - loss: {x}"
    assert read(printed(line)).findings[0].evidence["seconds_after"] == 0.6


@pytest.mark.filterwarnings("ignore")
def test_lightnings_progress_bar_reads_as_its_own_metrics_do(tmp_path):
    import lightning
    import torch
    from lightning.pytorch.callbacks import TQDMProgressBar

    class Line(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(0.0))

        def loss(self, batch, name):
            loss = (self.weight - batch).square().mean()
            self.log(name, loss, prog_bar=True, on_step=False, on_epoch=True)
            return loss

        def training_step(self, batch):
            return self.loss(batch, "train_loss")

        def validation_step(self, batch):
            self.loss(batch + 1, "val_loss")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.02)

    batches = torch.utils.data.DataLoader(torch.full((4,), 3.0))
    logger = lightning.pytorch.loggers.CSVLogger(tmp_path)
    options = {"callbacks": TQDMProgressBar(), "enable_checkpointing": False, "logger": logger}
    with redirect_stdout(io.StringIO()) as console:
        lightning.Trainer(max_epochs=6, accelerator="cpu", **options).fit(Line(), batches, batches)
    log, saved = read(console.getvalue(), seconds="none"), optbench.diagnose(logger.log_dir)
    for name in "train_loss", "val_loss":
        assert column(log, name) == pytest.approx(column(saved, name), rel=0.01)
    assert len(column(read(console.getvalue()), "seconds")) == 6 and log.checked["learning"]


@pytest.mark.parametrize(
    "summary",
    ["  | Name | Type | Params\n0 | net | MLP | 12\n1 | head | Linear | 3\n", "a,acc\n1,2\n3,4\n"],
)
def test_a_small_table_does_not_hide_the_printed_losses(summary):
    log = read("Starting\n" + summary + printed("epoch {n}, of many, loss {x}"))
    assert column(log, "train_loss") == LOSSES


def test_a_printed_history_is_read_like_its_json():
    assert column(read(str({"loss": LOSSES, "val_loss": LOSSES})), "val_loss") == LOSSES
    assert [f.kind for f in read(str({"loss": LOSSES + [np.nan] * 2})).findings] == ["divergence"]


def test_a_trainers_closing_means_are_not_its_losses():
    closing = "{'train_steps_per_second': 2.5, 'train_loss': 9.0, 'epoch': 12}\n"
    log = read(printed("{{'loss': {x}, 'epoch': {n}}}") + closing * 2)
    assert column(log, "train_loss") == LOSSES


@pytest.mark.parametrize(("first_score", "has_exploded"), [(4.0, False), (0.1, True)])
def test_the_validation_loss_tells_a_lucky_first_batch_from_an_explosion(first_score, has_exploded):
    later = [(loss, loss) for loss in np.linspace(4, 3, 800)]
    rows = enumerate([(0.1, first_score), *later])
    log = read("".join(f"step {9 * n} loss {x:.4f} val loss {v:.4f}\n" for n, (x, v) in rows))
    assert log.regression == has_exploded


def test_a_suggested_pattern_takes_no_count_for_the_loss():
    with pytest.raises(ValueError, match=r"loss of epoch {epoch} came to {train_loss}"):
        read(printed("loss of epoch {n} came to {x}"))


def test_a_column_of_types_divides_the_splits():
    log = read("epoch,type,loss\n" + printed("{n},train,{x}\n{n},validation,9.0"))
    assert (column(log, "train_loss"), column(log, "val_loss")) == (LOSSES, [9] * 12)


@pytest.mark.parametrize("date", ["{n:02}/05/2030--11:41", "2030-05-{n:02} 11:41:00"])
def test_a_part_of_a_date_is_not_a_time(date):
    log = read(printed("Epoch {n} loss: {x} Time: " + date))
    assert column(log, "train_loss") == LOSSES and "seconds" not in log.columns


def test_an_evaluations_batches_are_not_training():
    training = "Epoch {n}/12\nstep 30/60 - loss: {x}\nstep 60/60 - loss: {x}\n"
    log = read(printed(training + "Eval begin...\nstep 4/8 - loss: {v}\nstep 8/8 - loss: {v}"))
    assert column(log, "train_loss") == LOSSES
    assert [unused.count for unused in log.input.unused] == [24]


def test_a_keras_log_may_begin_below_its_first_heading():
    text = printed("Epoch {n}/12\n9/9 ━━━━━━━━━ {s}s 49ms/step - loss: {x}")
    assert column(read(text.partition("\n")[2]), "train_loss") == LOSSES


def test_another_stages_count_stays_with_its_own_run():
    stage = "".join(f"[Val] Epoch: {n}, Accuracy: 0.9\n" for n in range(1, 7))
    rising = [*LOSSES[:6], *[9.0] * 6]
    line = "[Train] Epoch: {n}, Loss: {x}"
    log = read(printed(line) + 3 * stage + printed(line, rising))
    assert column(log, "train_loss") == rising and log.regression


def test_a_long_run_that_was_not_checked_is_not_called_too_short():
    line = "Epoch {n} loss {x} val_loss "
    log = read(printed(line + "nan") + printed(line + "{v}"))
    assert not log.judged and log.unchecked["learning"].startswith("Run 1 of 2")


def test_the_first_of_running_totals_covers_one_epoch():
    batches = "".join(f"Epoch: {{n}} | Batch {n}/11 | Loss: {{x}}\n" for n in (0, 5, 10))
    log = read(printed(batches + "Time elapsed: {k} s"))
    assert not log.findings and column(log, "seconds") == [10] * 12
    assert column(log, "evidence")[0].steps <= column(log, "evidence")[1].steps


def test_a_reward_that_is_always_null_shows_no_reinforcement_learning():
    assert read(printed('{{"step": {k}, "loss": {x}, "reward": null}}')).checked["learning"]


def test_an_epoch_may_follow_its_models_name():
    log = read(printed("small Epoch {n}: Loss = {x}") + printed("wide_2 Epoch {n}: Loss = {x}"))
    assert column(log, "train_loss") == LOSSES and "Run 2 of 2" in log.notes[0]


def test_an_adversarial_loss_need_not_fall():
    log = read("epoch,adv_loss,2d_loss\n" + printed("{n},{k},{x}"))
    assert not log.regression and "a GAN" in log.unchecked["learning"]


def test_a_validation_loss_that_moves_near_zero_is_no_overfitting():
    held_out = [4.0, 1.0, 0.1, *[0.0001] * 5, *[0.002] * 4]
    log = optbench.diagnose({"loss": LOSSES, "val_loss": held_out})
    assert not log.findings


def test_headings_stay_above_their_lines_after_a_run_that_had_none():
    log = read(printed("Train Loss: {x}") + 2 * printed("Start epoch {n}:\nTrain Loss: {x}"))
    assert column(log, "train_loss") == LOSSES and not log.findings


def test_a_count_that_goes_nearly_back_to_its_start_is_another_run():
    lines = [f"step {step} loss {9 / step:.4f}" for step in (1, *range(50, 5000, 50))]
    log = read("\n".join(lines) + "\n" + printed("step {k} loss {x}"))
    assert "Run 2 of 2" in log.notes[0]
