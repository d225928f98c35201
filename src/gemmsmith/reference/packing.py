"""The Arm Compute Library's packed layouts, as the place to which each element moves."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .activations import Array


def pack_lhs(a: ArrayLike, layout: Any) -> Array:
    """The buffer for a ``layout`` with ``m0``, ``k0``, ``v0``, ``interleave``, ``transpose`` and ``as_3d``."""
    rows = np.asarray(a)
    if layout.as_3d:
        rows = rows.reshape(*rows.shape[:-3], math.prod(rows.shape[-3:-1]), rows.shape[-1])
    return _packed(rows, layout.m0, layout.k0, layout.v0, layout.interleave, k_is_fastest=not layout.transpose)


def pack_rhs(b: ArrayLike, layout: Any) -> Array:
    """The buffer for a ``layout`` with ``n0``, ``k0``, ``h0``, ``interleave`` and ``transpose``."""
    return _packed(np.asarray(b).mT, layout.n0, layout.k0, layout.h0, layout.interleave, k_is_fastest=layout.transpose)


def _packed(lines: Array, p0: int, k0: int, g0: int, interleave: bool, k_is_fastest: bool) -> Array:
    """``lines[..., p, k]`` in blocks of p0 by k0, with g0 blocks side by side, and zeros for padding."""
    *batch, count, depth = lines.shape
    p, k = np.ogrid[:count, :depth]
    block = p // p0 % g0
    run, within, run_length = (p % p0, k % k0, k0) if k_is_fastest else (k % k0, p % p0, p0)
    start = (run * g0 + block) * run_length if interleave else block * p0 * k0 + run * run_length
    packed = np.zeros((*batch, math.ceil(count / (p0 * g0)), math.ceil(depth / k0) * k0 * p0 * g0), lines.dtype)
    packed[..., p // (p0 * g0), k // k0 * p0 * k0 * g0 + start + within] = lines
    return packed
