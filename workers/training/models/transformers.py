"""Transformers without biases, normalised before each branch, and initialised as GPT-2 is."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from optbench.schema.catalog import DatasetInfo
from workers.training.cpu.attention import attend
from workers.training.cpu.products import Linear, linear

DEVIATION = 0.02
PATCHES_A_SIDE = 8  # at most


class Block(nn.Module):
    def __init__(self, width: int, heads: int, layers: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        # Every branch adds to one stream, whose variance must not grow with the depth.
        into_stream = DEVIATION / math.sqrt(2 * layers)
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.queries_keys_values = _dense(width, 3 * width)
        self.mix = _dense(width, width, into_stream)
        self.dense_norm = nn.LayerNorm(width, bias=False)
        self.widen = _dense(width, 4 * width)
        self.narrow = _dense(4 * width, width, into_stream)

    def forward(self, x: Tensor) -> Tensor:
        packed = self.queries_keys_values(self.attention_norm(x))
        x = x + self.mix(attend(packed, self.heads, self.causal))
        output: Tensor = x + self.narrow(functional.gelu(self.widen(self.dense_norm(x))))
        return output


class Stack(nn.Module):
    """Learnt positions, the blocks, and a last normalisation."""

    def __init__(self, length: int, width: int, heads: int, layers: int, causal: bool) -> None:
        super().__init__()
        self.positions = nn.Parameter(DEVIATION * torch.randn(length, width))
        self.blocks = nn.Sequential(*(Block(width, heads, layers, causal) for _ in range(layers)))
        self.norm = nn.LayerNorm(width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.norm(self.blocks(x + self.positions[: x.shape[1]]))
        return output


class Gpt(nn.Module):
    """A transformer for text. As in nanoGPT, its embedding is also its output layer."""

    def __init__(self, data: DatasetInfo, width: int, depth: int, heads: int, context: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(  # type: ignore[no-untyped-call]
            DEVIATION * torch.randn(data.classes, width), freeze=False
        )
        self.stack = Stack(context, width, heads, depth, causal=True)

    def forward(self, characters: Tensor) -> Tensor:
        return linear(self.stack(self.embedding(characters)), self.embedding.weight)


class VisionTransformer(nn.Module):
    """ViT (Dosovitskiy et al., 2021), with the patches' mean in place of a class token."""

    def __init__(self, data: DatasetInfo, width: int, depth: int, heads: int) -> None:
        super().__init__()
        self.patch = math.ceil(max(data.height, data.width) / PATCHES_A_SIDE)
        self.margins = 0, -data.width % self.patch, 0, -data.height % self.patch
        length = math.ceil(data.height / self.patch) * math.ceil(data.width / self.patch)
        self.embed = _dense(data.channels * self.patch**2, width)
        self.stack = Stack(length, width, heads, depth, causal=False)
        self.output = nn.Linear(width, data.classes)

    def forward(self, images: Tensor) -> Tensor:
        if any(self.margins):
            images = functional.pad(images, self.margins)
        patches = functional.pixel_unshuffle(images, self.patch).flatten(2).transpose(1, 2)
        logits: Tensor = self.output(self.stack(self.embed(patches)).mean(1))
        return logits


def _dense(inputs: int, outputs: int, deviation: float = DEVIATION) -> nn.Linear:
    layer = Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=deviation)
    return layer
