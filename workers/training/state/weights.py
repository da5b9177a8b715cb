"""Writes a safetensors file one tensor at a time. The library would hold three copies of it."""

import json
import struct
from collections.abc import Mapping
from functools import cache
from typing import IO, Any

import safetensors.torch
import torch

LENGTH = struct.Struct("<Q")  # of the JSON header, which follows it


def write_weights(
    file: IO[bytes], tensors: Mapping[str, torch.Tensor], metadata: Mapping[str, str]
) -> None:
    # The widest types go first, which keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: (-item[1].element_size(), item[0]))
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.nbytes
        kind = _type_name(tensor.dtype)
        header[name] = {"dtype": kind, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(LENGTH.pack(len(text)) + text)
    for _, tensor in ordered:
        if tensor.numel():
            flat = tensor.detach().cpu().reshape(-1)
            flat = flat if flat.stride() == (1,) else flat.new_empty(len(flat)).copy_(flat)
            file.write(flat.view(torch.uint8).numpy().data)


@cache
def _type_name(dtype: torch.dtype) -> str:
    """Ask the library for the format's name of a type."""
    sample = safetensors.torch.save({"one": torch.ones(1, dtype=dtype)})
    [length] = LENGTH.unpack_from(sample)
    return str(json.loads(sample[LENGTH.size :][:length])["one"]["dtype"])
