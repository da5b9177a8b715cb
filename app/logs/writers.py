"""The table of known writers: how each is recognised, and what the fields of its log mean."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from app.logs.names import Role
from app.logs.times import Times


class Writer(NamedTuple):
    """A writer with `lines` is recognised by a `sign` in the text, and any other by its columns."""

    name: str
    sign: str  # a regular expression
    lines: str = ""  # patterns as `--pattern` takes them, one on each line
    columns: Mapping[Role, tuple[str, ...]] = {}  # the only columns for a role, best first
    times: Times = "auto"


COCO = "(AP) @[ IoU=0.50:0.95 | area= all |{}] = {val_accuracy}"
WRITERS = (
    Writer(
        "nanoGPT", r"iter \d+: loss \S+, time [\d.]+ms",
        """iter {step}: loss {train_loss}, time {step_time}ms
        step {step}:{}val{}loss {val_loss}\nstep {step}:{}val_loss {val_loss}""",
    ),
    Writer("build-nanogpt", r"^\d+ train \S+$", "{step} train {train_loss}\n{step} val {val_loss}"),
    Writer("llm.c", r"s:\d+ trl:", "s:{step} trl:{train_loss}\nlr:{lr}\ns:{step} tel:{val_loss}"),
    Writer(
        "Megatron", r"iteration +\d+/ *\d+ \|",
        """iteration {step}/{}elapsed time per iteration (ms): {step_time_ms}
        iteration {step}/{}elapsed time per iteration (s): {step_time}
        iteration {step}/{}learning rate: {lr}
        iteration {step}/{}lm loss: {train_loss}
        iteration {step}/{}lm_loss: {train_loss}
        iteration {step}/{}| loss: {train_loss}
        validation {}at iteration {step}{}loss value: {val_loss}""",
    ),
    Writer(
        "mmengine", r"(?:Epoch|Iter)(?:\(train\) +\[| \[[\d\[\]/]+\s+lr: .{0,200}data_time)",
        """(val){}top1: {val_accuracy %}
        (val){}top-1: {val_accuracy %}
        (val){}accuracy: {val_accuracy %}
        (val){}mIoU: {val_accuracy %}
        (val){}bbox_mAP: {val_accuracy}
        (val){}loss: {val_loss}
        Epoch(train) [{epoch}][{step}/{}time: {step_time}{}loss: {train_loss}
        Epoch [{epoch}][{step}/{}time: {step_time}{}loss: {train_loss}
        Iter(train) [{step}/{}time: {step_time}{}loss: {train_loss}
        Iter [{step}/{}time: {step_time}{}loss: {train_loss}
        ] {}lr: {lr}""",
    ),
    Writer(  # its `time` is an average since the start, so the timestamps are used
        "detectron2", r"iter: \d+ +total_loss: ",
        "iter: {step} total_loss: {train_loss}\n lr: {lr} max_mem\ncopypaste: {val_accuracy %},",
    ),
    Writer(
        "fairseq", r"\| epoch \d+.{0,200}wps[ =]",
        """valid on{}valid_loss {val_loss}
        valid on{}loss {val_loss}
        epoch {epoch} | loss {train_loss}{}num_updates {step} | lr {lr}{}| wall {wall_time}
        epoch {epoch}:{}loss={train_loss}{}num_updates={step}, lr={lr}{}, wall={wall_time}""",
    ),
    Writer(
        "nnU-Net", r"Pseudo dice|Average global foreground Dice",
        """: Epoch {epoch}\nepoch: {epoch}\nCurrent learning rate: {lr}
        train_loss {train_loss}\nval_loss {val_loss}\nEpoch time: {epoch_time} s
        train loss : {train_loss}\nvalidation loss: {val_loss}\nThis epoch took {epoch_time} s""",
    ),
    Writer(
        "YOLOX", r"iter_time: [\d.]+s, data_time",
        "epoch: {epoch}/{}iter: {step}/{}iter_time: {step_time}s{}total_loss: {train_loss}\n"
        "total_loss:{}lr: {lr}\nmap_5095: {val_accuracy}\n" + COCO,
    ),
    Writer(
        "Ultralytics", r"\d/\d+ +[\d.]+G(?: +[\d.]+){5}: +\d+%",
        """{epoch}/{of} {memory}G{}: 100%{}[{epoch_time}<
        {epoch}/{of} {memory}G {box_loss} {second_loss} {third_loss} {}: 100%
        all {images} {objects} {precision} {recall} {metrics/mAP50}""",
    ),
    Writer(
        "torchvision", r"Epoch: \[\d+\] +\[ *\d+/\d+\] +eta: ",
        """Epoch: [{epoch}] [{step}/{}loss: {train_loss}
        Epoch: [{epoch}] [{step}/{}time: {step_time}
        Epoch: [{epoch}] [{step}/{}lr: {lr}
        Test: Acc@1 {val_accuracy %}\n* Acc@1 {val_accuracy %}\n* Acc@1{}loss {val_loss}\n"""
        + COCO,
    ),
    Writer(
        "timm", r"Train: \d+ \[ *\d+/\d+ \( *\d+%\)\] +Loss: ",
        """Train: {epoch} [{step}/{}Loss: {} ({train_loss so far})
        Train: {epoch} [{step}/{}Time: {step_time}s\nTrain: {epoch} [{step}/{}LR: {lr}
        Test: [{}Loss: {} ({val_loss}){}Acc@1: {} ({val_accuracy %})""",
    ),
    Writer(
        "LitGPT", r"iter \d+ step \d+ \| loss train: ",
        """iter {step} {}loss train: {train_loss}{}iter time: {step_time}
        iter {step}: val loss {val_loss}""",
    ),
    Writer("PyTorch's tutorial", r"\[\d+, +\d+\] loss: ", "[{epoch}, {step}] loss: {train_loss}"),
    Writer("modded-nanogpt", r"^step_avg$", columns={"seconds": ("train_time",)}, times="total"),
    Writer(  # its `train_loss` is the mean of a whole run
        "Hugging Face's trainer", r"(?s)\A(?=.*^loss$)(?=.*^train_steps_per_second$)",
        columns={"train_loss": ("loss",)},
    ),
    Writer("torchtitan", r"^[tw]ps$(?s:.*)^mfu$"),
    Writer("Ultralytics", r"^train/box_loss$", times="total"),
    Writer(
        "fastai", r"^epoch\ntrain_loss\nvalid_loss\n",
        columns={"val_accuracy": ("accuracy", "valid_acc", "valid_accuracy")}, times="each",
    ),
    Writer(
        "fairseq", r"^(train_)?wps$",
        columns={
            "step": ("num_updates", "train_num_updates"),
            "train_loss": ("loss", "train_loss"),
            "seconds": ("wall", "timestamp", "train_wall"),
        },
        times="total",
    ),
    Writer(
        "detectron2", r"^iteration$(?s:.*)^total_loss$",
        columns={"val_accuracy": ("bbox/AP", "segm/AP"), "seconds": ("time",)}, times="step",
    ),
    Writer(
        "mmengine", r"^data_time$(?s:.*)^memory$|^memory\ndata_time$",
        columns={"val_accuracy": ("accuracy/top1", "coco/bbox_mAP", "val/accuracy_top-1")},
        times="step",
    ),
)  # fmt: skip
UNKNOWN = Writer("", "")
NAMED_COLUMNS = {name for each in WRITERS for names in each.columns.values() for name in names}


def writer_of(sample: str, *, has_lines: bool) -> Writer:
    """Recognise a writer by a sample of its text, or else by its columns' names, one to a line."""
    fitting = (writer for writer in WRITERS if bool(writer.lines) == has_lines)
    return next((each for each in fitting if re.search(each.sign, sample, re.MULTILINE)), UNKNOWN)
