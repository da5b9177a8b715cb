"""What a job is."""

from typing import Any, Literal

from pydantic import BaseModel

Precision = Literal["fp32", "tf32", "bf16", "fp16", "bf16-master", "fp16-master"]
Implementation = Literal["fused", "torch-loop", "torch-foreach", "torch-fused", "plugin"]
Schedule = Literal["constant", "cosine", "linear", "step"]
Device = Literal["any", "cpu", "cuda"]


class JobSpec(BaseModel):
    """A job with every default filled in: what is stored, and what training receives."""

    dataset: str
    model: str
    optimizer: str
    hyperparameters: dict[str, Any] = {}
    precision: Precision = "fp32"
    implementation: Implementation = "fused"
    epochs: int = 10
    batch_size: int = 128
    seed: int = 0
    schedule: Schedule = "constant"
    warmup_epochs: int = 0
    l2: float = 0.0
    validation_size: int
    train_size: int
    device: Device = "any"
    priority: int = 0
    label: str | None = None
