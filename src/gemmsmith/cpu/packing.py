"""Packing and unpacking that NumPy does alone."""

from __future__ import annotations

from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gemmsmith.cpu.keys import packed_storage
from gemmsmith.dtypes import DType
from gemmsmith.kernels.cpu.target import Target
from gemmsmith.problem import Reshape
from gemmsmith.sizes import ceil_div, round_up


def bits(array: np.ndarray, shape: tuple[int, ...], steps: tuple[int, ...]) -> np.ndarray:
    """A view from the array's first element on, in which no NaN can change and bfloat16 has strides."""
    return as_strided(array.view(f"u{array.itemsize}"), shape, [step * array.itemsize for step in steps])


def reshape(problem: Reshape, arrays: tuple[np.ndarray, ...]) -> None:
    packing, k = problem.packing, problem.k
    plain, packed = arrays[:: 1 if problem.unpacks else -1]
    plain = bits(plain, (*problem.batch, problem.lines, k), problem.plain.strides)
    *batch, strips, width = problem.packed_shape
    in_block = (packing.run_stride, 1)[:: 1 if packing.along_k else -1]
    axes = {  # of the padded lines, and then of K: size and stride
        "strip": (prod(batch) * strips, width),
        "block": (packing.g0, packing.block_stride),
        "line": (packing.p0, in_block[0]),
        "turn": (ceil_div(k, packing.k0), packing.k0 * packing.strip_lines),
        "step": (packing.k0, in_block[1]),
    }
    blocks = bits(packed, *zip(*axes.values(), strict=True))
    padded = np.zeros(blocks.shape, blocks.dtype) if not problem.unpacks else blocks.copy()
    inside = padded.reshape(*batch, -1, round_up(k, packing.k0))[..., : problem.all_lines, :k].reshape(plain.shape)
    if problem.unpacks:
        plain[...] = inside
    else:
        inside[...] = plain
        blocks[...] = padded


def from_panels(packed: np.ndarray, k: int, n: int, dtype: DType, target: Target) -> np.ndarray:
    """The matrices that `kernels.cpu.panels` describes, one for each row of `packed`."""
    storage = packed_storage(target, dtype)
    groups, stored = ceil_div(k, storage.ways), packed.view(f"u{dtype.itemsize}")
    matrices = np.empty((len(packed), groups, storage.ways, round_up(n, target.lanes)), stored.dtype)
    for first in range(0, n, target.panel_width):
        panel, start = matrices[..., first : first + target.panel_width].mT, first * groups * storage.ways
        panel[...] = stored[:, start : start + panel[0].size].reshape(panel.shape)
    matrices ^= 128 * (storage.dtype != dtype)
    return matrices.reshape(len(packed), groups * storage.ways, -1)[:, :k, :n].view(dtype)
