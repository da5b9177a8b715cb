"""Event files as their writers leave them, and the choice of a log in a folder."""

import os

import pytest
from torch.utils.tensorboard import SummaryWriter

import optbench


def write(folder, epochs, start=0, scale=1):
    """Each epoch takes ten seconds."""
    with SummaryWriter(folder, filename_suffix=f".{start}") as writer:
        for index, epoch in enumerate(epochs):
            writer.add_scalar("train/loss", scale * (64 - epoch), epoch, 1.7e9 + start + 10 * index)
    return next(folder.glob(f"*.{start}"))


def losses(log):
    return [epoch.train_loss for epoch in log.epochs]


def test_event_files_may_count_steps_and_epochs_side_by_side(tmp_path):
    with SummaryWriter(tmp_path / "train") as train, SummaryWriter(tmp_path / "val") as val:
        now = 1.7e9
        for number in range(300):
            now += 0.5 if number < 150 else 1.5
            train.add_scalar("loss", 2 / (1 + number / 30), number, walltime=now)
            if number % 30 == 29:
                val.add_scalar("acc", 50 + number // 30, number // 30, now + 0.1, new_style=True)
    log = optbench.diagnose(tmp_path)
    assert (log.unit, len(log.epochs), log.epochs[-1].step) == ("window", 100, 299)
    assert log.columns["val_accuracy"] == "val/acc" and log.epochs[-1].val_accuracy == 0.59
    [finding] = log.findings
    assert finding.evidence["ratio"] == pytest.approx(3) and "at window 51" in finding.message


def test_add_scalars_has_a_folder_for_each_curve(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for epoch in range(6):
            writer.add_scalars("loss", {"train": 9 - epoch, "val": 8 - epoch}, epoch, 1.7e9 + epoch)
    last = optbench.diagnose(tmp_path).epochs[-1]
    assert (last.train_loss, last.val_loss) == (4, 3)


@pytest.mark.parametrize(("cut", "padding", "count"), [(9, 0, 5), (0, 4096, 6)])
def test_an_unfinished_end_is_left_out_and_noted(tmp_path, cut, padding, count):
    content = write(tmp_path, range(6)).read_bytes()
    log = optbench.diagnose(content[: len(content) - cut] + bytes(padding))
    assert losses(log) == [64, 63, 62, 61, 60, 59][:count]
    assert "still being written" in log.notes[0]


def test_the_waits_between_resumes_are_no_slowdown(tmp_path):
    for start, epochs in (0, range(8)), (5000, [8]), (9000, [9]):
        write(tmp_path, epochs, start)
    log = optbench.diagnose(tmp_path)
    assert len(log.epochs) == 10 and log.findings == []


def test_of_two_processes_that_log_side_by_side_one_is_followed(tmp_path):
    write(tmp_path, range(6))
    write(tmp_path, range(6), start=1, scale=2)
    assert losses(optbench.diagnose(tmp_path)) == [128, 126, 124, 122, 120, 118]


def test_other_files_beside_the_events_do_no_harm(tmp_path):
    write(tmp_path, range(6))
    for name, content in ("log.txt", "Started"), ("events.out.tfevents.0", ""):
        (tmp_path / name).write_text(content)
    (tmp_path / "events.out.tfevents.d").mkdir()
    assert len(optbench.diagnose(tmp_path).epochs) == 6


def test_of_a_folder_of_runs_the_newest_is_read(tmp_path):
    os.utime(write(tmp_path / "version_9", range(6)), (1, 1))
    write(tmp_path / "version_10", range(7))
    log = optbench.diagnose(tmp_path)
    assert len(log.epochs) == 7 and "in version_10, the newest of 2 runs" in log.notes[0]
    (tmp_path / "version_10" / "metrics.csv").write_text("loss\n3\n2\n")
    assert losses(optbench.diagnose(tmp_path)) == [3, 2]


def test_mlflows_folders_are_read(tmp_path):
    for name, offset in ("train/loss", 0), ("val_loss", 1):
        path = tmp_path / "1" / "run" / "metrics" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            "".join(f"{19 * 10**11 + 6000 * n} {9 - n + offset} {n}\n" for n in range(6))
        )
    log = optbench.diagnose(tmp_path)
    assert losses(log) == [9, 8, 7, 6, 5, 4] and log.format == "MLflow"
    assert (log.epochs[-1].val_loss, log.epochs[-1].seconds) == (5, 6)


def test_a_folder_with_nothing_to_read_names_the_cause(tmp_path):
    with pytest.raises(ValueError, match="none of 'metrics"):
        optbench.diagnose(tmp_path)
    write(tmp_path, [])
    with pytest.raises(ValueError, match="no scalars"):
        optbench.diagnose(tmp_path)
