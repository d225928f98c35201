"""Choosing the blocks of the register-blocked kernel, and layouts that feed it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.blocked.items import most_threads, product_group
from gemmsmith.kernels.gpu.choice import Choice, piece_depth
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.packing import Packing
from gemmsmith.problem import MAX_FOLDED_ROWS, Product
from gemmsmith.sizes import ceil_div

_BUSY_ITEMS = 256  # for each compute unit
_LEAST_PIECE = 512
_FEW_ROWS = 28
# From here on, packing B adds under a twentieth to its traffic, and the launch is small beside the product.
_RESHAPED_ROWS, _RESHAPED_PRODUCTS = 256, 1 << 27


def favoured_blocks(m: int, n: int, count: int, itemsize: int, gpu: Gpu) -> Blocks:
    """A run along K is one vector. GPUs that lack local memory are also short of registers, and get ACL's sizes."""
    is_roomy = gpu.has_fast_local_memory and count * ceil_div(m, 8) * ceil_div(n, 4) >= _BUSY_ITEMS * gpu.units
    return Blocks(min(m, 2 if m < _FEW_ROWS else 8 if is_roomy else 4), 4, CHUNK // itemsize)


def packings_for(blocks: Blocks, m: int, n: int, gpu: Gpu) -> tuple[Packing, Packing]:
    """Strips as wide as a work-group, and interleaved, so that neighbouring work-items read neighbouring runs."""
    down, across = ceil_div(m, blocks.m0), ceil_div(n, blocks.n0)
    group = product_group(blocks, gpu, down, across)
    of_a, of_b = (blocks.m0, min(group.down, down)), (blocks.n0, min(group.across, across))
    return _interleaved(*of_a, blocks.k0), _interleaved(*of_b, blocks.k0)


def _interleaved(p0: int, g0: int, k0: int) -> Packing:
    return Packing(p0, k0, g0, interleave=True, along_k=True)


def in_blocks(problem: Product, gpu: Gpu, forced: Blocks | None, pieces: int = 1) -> Choice:
    """Raises ValueError if `forced` suits neither the device nor the packed operands."""
    blocks = forced or _blocks(problem, gpu)
    if forced:
        _check(problem, gpu, forced)
    else:
        items = problem.count * ceil_div(problem.m, blocks.m0) * ceil_div(problem.n, blocks.n0)
        pieces = min(_BUSY_ITEMS * gpu.units // items, problem.k // _LEAST_PIECE)
    return Choice(blocks, piece_depth(problem, pieces, is_one_chain=True, multiple=blocks.k0))


def _blocks(problem: Product, gpu: Gpu) -> Blocks:
    favoured = favoured_blocks(problem.m, problem.n, problem.count, problem.a.dtype.itemsize, gpu)
    repays = problem.m >= _RESHAPED_ROWS and problem.count * problem.m * problem.n * problem.k >= _RESHAPED_PRODUCTS
    reshape = "rhs" if repays and problem.n >= favoured.n0 and not problem.packings[1] else "neither"
    return replace(favoured, reshape=reshape, **_fixed_sizes(problem))


def _fixed_sizes(problem: Product) -> dict[str, Any]:
    """Those that packed operands leave no choice in."""
    sizes: dict[str, Any] = {}
    for name, packing in zip(("m0", "n0"), problem.packings, strict=True):
        if packing:
            sizes |= {name: packing.p0, "k0": packing.k0}
    return sizes


def _check(problem: Product, gpu: Gpu, blocks: Blocks) -> None:
    for name, size in _fixed_sizes(problem).items():
        if getattr(blocks, name) != size:
            raise ValueError(f"config is {blocks!r}, but an operand was packed with {name}={size}; make them agree")
    if blocks.reshape != "neither" and any(problem.packings[blocks.reshape == "rhs" :]):
        raise ValueError(f"config is {blocks!r}, but that operand is packed already; leave reshape out")
    if (lines := {"neither": 0, "rhs": problem.n, "both": max(problem.m, problem.n)}[blocks.reshape]) > MAX_FOLDED_ROWS:
        raise ValueError(f"config is {blocks!r}, but a layout holds 2**30 lines, not {lines}; leave reshape out")
    if blocks.down * blocks.across > (most := most_threads(blocks, gpu)):
        raise ValueError(f"config is {blocks!r}, but such a group on this device has {most} threads; use fewer")
