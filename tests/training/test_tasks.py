"""Reconstruction, language modelling, and tasks of plug-ins."""

import io
import math
import runpy
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

from app.catalog import ProblemError, register_model, register_task
from app.catalog.info import STANDARD_DATASETS
from tests.training.support import DEVICES, noise, prose
from workers.training import process
from workers.training.errors import TrainingError
from workers.training.models import ARCHITECTURES
from workers.training.models.transformers import Block
from workers.training.state.weights import write_weights
from workers.training.tasks import Classification

SHAKESPEARE = {"dataset": "shakespeare", "train_size": 900_000, "validation_size": 2000}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("fields", "untrained", "trained"),
    [
        ({"model": "autoencoder", "train_size": 3200}, 0.231, 0.07),
        ({"model": "gpt-mini", **SHAKESPEARE, "steps_per_epoch": 60}, math.log(65), 2.9),
    ],
)
def test_a_task_without_accuracy_learns_from_its_untrained_loss(
    start, device, fields, untrained, trained
):
    run = start(device, **fields, hyperparameters={"lr": 0.003})
    environment = run.environment
    assert environment.objective == "val_loss"
    assert environment.untrained_loss == pytest.approx(untrained, abs=0.002)
    before, _ = run.learner.score(run.batches.validation(64), lambda: None)
    assert before.item() == pytest.approx(untrained, rel=0.25)
    *_, last = run.epochs()
    assert max(last.val_loss, last.test_loss) < trained
    assert (last.val_accuracy, last.test_accuracy) == (None, None)


def test_the_autoencoder_squeezes_any_image_through_16_numbers(start):
    run = start(**noise((3, 9, 14)), model="autoencoder", epochs=1)
    codes = []
    run.learner.model.encode.register_forward_hook(lambda _, __, code: codes.append(code.shape[1]))
    (epoch,) = run.epochs()
    images, targets = next(run.batches.validation(8))
    assert set(codes) == {16} and images is targets and 0 <= images.min() < images.max() <= 1
    error = (run.learner.model(images) - images).square().mean().item()
    assert epoch.val_loss == pytest.approx(error)


@pytest.mark.parametrize("causal", [False, True])
def test_a_block_equals_torchs_own(causal):
    ours = Block(24, heads=3, layers=2, causal=causal).double()
    theirs = nn.TransformerEncoderLayer(
        24, 3, 96, 0, "gelu", batch_first=True, norm_first=True, bias=False, dtype=torch.float64
    )
    twins = {
        ours.attention_norm: theirs.norm1.weight,
        ours.queries_keys_values: theirs.self_attn.in_proj_weight,
        ours.mix: theirs.self_attn.out_proj.weight,
        ours.dense_norm: theirs.norm2.weight,
        ours.widen: theirs.linear1.weight,
        ours.narrow: theirs.linear2.weight,
    }
    for layer, weight in twins.items():
        layer.weight = nn.init.normal_(weight)
    x = torch.randn(2, 5, 24, dtype=torch.float64)
    mask = nn.Transformer.generate_square_subsequent_mask(5, dtype=x.dtype) if causal else None
    torch.testing.assert_close(ours(x), theirs(x, mask))


def test_gpt_has_nanogpts_size_and_never_sees_the_future():
    model = ARCHITECTURES["gpt"].build(STANDARD_DATASETS["shakespeare"])
    assert sum(p.numel() for p in model.parameters()) == 804_096  # "0.80M", with the positions
    text = torch.randint(65, (1, 64))
    changed = torch.cat([text[:, :40], (text[:, 40:] + 1) % 65], 1)
    differs = (model(text) != model(changed)).any(2)[0]
    assert differs.tolist() == [False] * 40 + [True] * 24


def test_windows_stay_in_their_own_part_of_the_text(start, data_dir):
    (data_dir / "count.txt").write_text("".join(map(chr, range(0x4E00, 0x4E00 + 2000))), "utf-8")
    run = start(
        dataset="count", model="gpt-mini", train_size=1500, validation_size=10, batch_size=4
    )
    batches = run.batches

    def read(part):
        inputs, targets = (torch.cat(each) for each in zip(*part, strict=True))
        assert torch.equal(targets, inputs + 1)  # the text counts upwards
        assert len(inputs.unique()) == inputs.numel()
        return inputs.min().item(), targets.max().item()

    passes = [read(batches.training(process.data_generator(0, number))) for number in range(60)]
    assert (min(low for low, _ in passes), max(high for _, high in passes)) == (0, 1499)
    assert read(batches.validation(3)) == (1790, 1799)
    assert read(batches.test(3)) == (1800, 1992)


@pytest.mark.parametrize(("model", "hidden"), [("gpt", 16), ("vit", 17), ("autoencoder", 7)])
def test_muon_gets_the_hidden_matrices_only(start, data_dir, model, hidden):
    run = start(**prose(data_dir) if model == "gpt" else noise(), model=model, optimizer="muon")
    names = {param: name for name, param in run.learner.model.named_parameters()}
    chosen = [names[param] for param in run.learner.optimizer.param_groups[0]["params"]]
    assert len(chosen) == hidden and not run.environment.notes
    assert not {"embedding.weight", "stack.positions", "output.weight", "up.2.weight"} & {*chosen}


def test_muon_says_when_it_is_all_adamw(start):
    [note] = start(model="logreg", optimizer="muon").environment.notes
    assert "AdamW updates all" in note


def test_kept_weights_are_the_final_model_with_its_alphabet(start, data_dir, tmp_path):
    run = start(**prose(data_dir), model="gpt-mini")
    list(run.epochs())
    with (tmp_path / "kept").open("wb") as file:
        run.write_weights(file)
    loaded = ARCHITECTURES["gpt-mini"].build(run.data.info)
    loaded.load_state_dict(safetensors.torch.load_file(tmp_path / "kept"))
    assert all(map(torch.equal, loaded.parameters(), run.learner.model.parameters()))
    alphabet = safetensors.safe_open(tmp_path / "kept", "pt").metadata()["alphabet"]
    assert "".join(alphabet[number] for number in run.data.train[:9]) == "the quick"


def test_the_documented_task_trains(start):
    runpy.run_path(Path(__file__).parents[2] / "examples/denoising.py")
    run = start(model="denoiser", train_size=1600, hyperparameters={"lr": 0.02})
    assert (run.environment.task, run.environment.objective) == ("denoising", "val_loss")
    assert list(run.epochs())[-1].val_loss < 0.02


def test_a_task_may_have_classes_and_a_loss_of_its_own(start):
    class Parity(Classification):
        classes = 2

        def pair(self, images, labels):
            return images, labels % 2

        def loss(self, outputs, targets):
            return 100 + functional.multi_margin_loss(outputs, targets)

    register_task("parity", Parity)
    for name, width in ("two", 2), ("ten", 10):
        register_model(
            name, lambda _, n=width: nn.Sequential(nn.Flatten(), nn.Linear(784, n)), task="parity"
        )
    run = start(model="two", train_size=1600)
    *_, last = run.epochs()
    assert (run.environment.classes, run.environment.untrained_loss) == (2, math.log(2))
    assert last.train_loss > 100 and last.val_loss < 1 and last.test_accuracy > 0.8
    with pytest.raises(TrainingError, match=r"\(\d+, 2\) here"):
        start(model="ten")


def test_a_mistaken_registration_says_what_to_do():
    with pytest.raises(ProblemError, match="register it first"):
        register_model("mine", lambda _: None, task="missing")
    with pytest.raises(ProblemError, match="subclass"):
        register_task("mine", dict)


def test_weights_of_any_type_and_layout_load_with_the_library():
    tied = torch.randn(3, 5)
    tensors = {
        "flags": torch.tensor([True, False, True]),
        "tied": tied,
        "tied again": tied.T,
        "strided": torch.arange(9.0)[::2],
        "repeated": torch.ones(1).expand(4),
        "channels last": torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last),
        "größe": torch.randn(7).bfloat16(),
        "count": torch.tensor(5),
        "empty": torch.empty(0, 2),
    }
    write_weights(file := io.BytesIO(), tensors, {})
    torch.testing.assert_close(safetensors.torch.load(file.getvalue()), tensors, rtol=0, atol=0)
