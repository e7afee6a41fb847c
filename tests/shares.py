"""Reads a sharded checkpoint by docs/checkpoints.md alone."""

import json

import numpy as np
from safetensors.numpy import load_file


def joined(parts, entry):
    """The whole tensor, from each of its parts along the tensor axis as flat elements."""
    shape, axis = entry["shape"], entry.get("dimension")
    if "strides" in entry:
        strides = [stride * parts[0].itemsize for stride in entry["strides"]]
        return np.lib.stride_tricks.as_strided(parts[0], shape, strides).copy()
    if axis is None:
        return parts[0].reshape(shape)
    sizes = [-(-section // len(parts)) for section in entry["sections"]]
    own = [*shape[:axis], sum(sizes), *shape[axis + 1 :]]
    pieces = [np.split(part.reshape(own), np.cumsum(sizes)[:-1], axis) for part in parts]
    sections = [
        np.concatenate(same, axis).take(range(length), axis)
        for *same, length in zip(*pieces, entry["sections"], strict=True)
    ]
    return np.concatenate(sections, axis)


def load_part(folder, part):
    manifest = json.loads((folder / "manifest.json").read_text())
    if manifest["format"] == 1:
        return load_file(folder / manifest["parts"][part])
    files = [load_file(folder / name) if name else {} for name in manifest["parts"][part]]
    each = len(files) // manifest["writers"]["tensor"]
    groups = [files[first : first + each] for first in range(0, len(files), each)]
    tensors = {}
    for name, entry in manifest["tensors"][part].items():
        stretches = [[file[name] for file in group if name in file] for group in groups]
        tensors[name] = joined([np.concatenate(some) for some in stretches if some], entry)
    return tensors
