"""The configs worth estimating. Each shape of tile is a compiled kernel, so there are only a few."""

from __future__ import annotations

from bisect import bisect_left
from functools import cache, lru_cache
from itertools import product

from gemmsmith.dtypes import BYTES, FLOAT32
from gemmsmith.kernels.gpu.arithmetic import suits_tensor_cores
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.product import A, B
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.problem import Product
from gemmsmith.sizes import ceil_div, power_of_two

type Candidate = FewRows | Tiled | Hopper

# In each list, those that serve the most shapes come first.
# (block_m, block_n, warps_m, warps_n)
_DOT_TILES = ((64, 64, 2, 2), (32, 64, 2, 2), (16, 32, 1, 2))
_LARGE_MMA_TILES = ((128, 128, 2, 2), (256, 128, 4, 2), (64, 128, 2, 2))  # where there is no `wgmma`
_MMA_TILES = ((64, 64, 2, 2), (16, 64, 1, 4), (64, 16, 4, 1), (32, 64, 1, 4), (16, 32, 1, 2))
_ONE_WARP_TILES = ((32, 32, 1, 1), (32, 16, 1, 1), (16, 32, 1, 1), (16, 16, 1, 1))  # for batches

# (block_m, block_n, consumers, residents, multicast)
_HOPPER_TILES = (
    (128, 256, 2, 1, 2),
    (128, 128, 2, 1, 1),
    (64, 64, 1, 3, 1),
    (64, 32, 1, 2, 1),
    (128, 256, 2, 1, 1),
    (256, 64, 2, 1, 1),
    (256, 128, 2, 1, 1),
    (128, 192, 2, 1, 2),
    (64, 128, 1, 2, 1),
)
# With 16-bit floats, those of 256 rows lose to several groups of 64.
_HALF_HOPPER_TILES = (*(tile for tile in _HOPPER_TILES if tile[0] < 256), (64, 16, 1, 2, 1))
# Float32 has two sets of sums, and a tile for each part of B.
_PARTS_MMA_TILES = ((128, 128, 2, 2), (128, 64, 2, 2))
_PARTS_HOPPER_TILES = (
    (128, 128, 2, 1, 1),
    (128, 128, 2, 1, 2),
    (128, 160, 2, 1, 2),
    (128, 64, 2, 1, 1),
    (64, 64, 1, 2, 1),
    (64, 32, 1, 2, 1),
    (64, 16, 1, 2, 1),
)
# (block_m, block_n, block_k, warps_m, warps_n). Those with less depth are for devices with little local memory.
_FMA_TILES = (
    (128, 128, 128, 2, 4),
    (128, 64, 128, 2, 2),
    (128, 64, 64, 2, 2),
    (64, 64, 128, 2, 2),
    (32, 64, 128, 1, 2),
    (64, 32, 128, 2, 1),
    (16, 32, 128, 1, 2),
)

# (threads, sharers, loads), by whether the streamed operand runs along K
_STREAMS = {True: ((128, 128, 4), (128, 32, 2), (128, 8, 2)), False: ((256, 64, 4), (256, 32, 4), (256, 16, 8))}
_FEW, _MOST_STREAMED_ROWS = 8, 4

_DEPTHS = (64, 128, 256, 1023, 1024)  # each class of K's bytes, by its greatest or, for the last, its least
_MOST_STAGES = 8


def depth_bytes(problem: Product) -> int:
    return problem.k * problem.b.dtype.itemsize


def configs(problem: Product, gpu: Gpu) -> list[Candidate]:
    if not gpu.has_fast_local_memory:
        return []
    depth, is_batch = _DEPTHS[bisect_left(_DEPTHS[:-1], depth_bytes(problem))], problem.count > 1
    found: list[Tiled | Hopper] = []
    has_mma, sizes = gpu.target.mma is not None, (problem.a.dtype.itemsize, problem.b.dtype.itemsize)
    if uses_mma := has_mma and suits_tensor_cores(problem):
        found += _for_tensor_cores(gpu, depth, sizes, is_batch)
    if problem.is_float and (not uses_mma or problem.a.dtype == FLOAT32):
        found += _for_floats(has_mma, is_batch)
    elif not uses_mma:
        found += [Tiled(m, n, 64, warps_m, warps_n, 2) for m, n, warps_m, warps_n in _DOT_TILES]
    return _few_rows(problem) + [each for each in found if is_filled(problem, each)]


def _few_rows(problem: Product) -> list[Candidate]:
    few, swapped = min(problem.m, problem.n), problem.n < problem.m
    side, streamed = (A, problem.a) if swapped else (B, problem.b)
    rows, shapes = min(power_of_two(few), _MOST_STREAMED_ROWS), _STREAMS[side.dense_axis(streamed) != side.line_axis]
    found = (FewRows(rows, *shape, swapped) for shape in shapes * (few <= _FEW))
    return [each for each in found if can_stream(problem, each)]


def can_stream(problem: Product, config: FewRows) -> bool:
    return config.oriented(problem.a, problem.b)[0].dtype not in BYTES


@cache
def _for_floats(portable: bool, is_batch: bool) -> tuple[Tiled | Hopper, ...]:
    for_batches = tuple((m, n, 128, 1, 1) for m, n, _, _ in _ONE_WARP_TILES * is_batch)
    return tuple(Tiled(*shape, stages=2, portable=portable) for shape in _FMA_TILES + for_batches)


@lru_cache(maxsize=256)
def _for_tensor_cores(gpu: Gpu, k: int, sizes: tuple[int, int], is_batch: bool) -> tuple[Tiled | Hopper, ...]:
    """`sizes` are those of the operands' elements."""
    has_parts = sizes[0] == FLOAT32.itemsize
    large = () if gpu.has_warpgroups else _PARTS_MMA_TILES if has_parts else _LARGE_MMA_TILES
    tiled = (_tiled(gpu, k, sizes, *shape) for shape in large + _MMA_TILES + _ONE_WARP_TILES * is_batch)
    shapes = {1: _HOPPER_TILES, 2: _HALF_HOPPER_TILES, 4: _PARTS_HOPPER_TILES}[sizes[0]] * gpu.has_warpgroups
    return (
        *tiled,
        *(_hopper(k, sizes, *shape, swapped) for shape, swapped in product(shapes, (sizes[0] == 1, sizes[0] > 1))),
    )


def _tiled(gpu: Gpu, k: int, sizes: tuple[int, int], block_m: int, block_n: int, warps_m: int, warps_n: int) -> Tiled:
    """Small tiles need long turns of the loop to hide its latency."""
    lines = block_m * sizes[0] // sizes[1] + block_n
    block_k = 256 if k >= 1024 and lines <= 128 else 128 if k > 256 and 3 * lines * 128 < gpu.room(1) else 64
    if k == 128 and sizes == (2, 2) and lines <= 64:  # whole cache lines, in one turn
        block_k = 128
    stages = min(4 if lines < 128 or block_k == 64 else 3, ceil_div(k, block_k) + 1)
    return Tiled(block_m, block_n, block_k, warps_m, warps_n, stages)


def _hopper(
    k: int,
    sizes: tuple[int, int],
    block_m: int,
    block_n: int,
    consumers: int,
    residents: int,
    multicast: int,
    swapped: bool,
) -> Hopper:
    """With more stages than may fit."""
    lines, is_widened = block_m + block_n, sizes[0] > sizes[1]
    block_k = 256 if k >= 1024 and lines < 128 else 128 if k > 64 else 64
    if is_widened:
        block_k = max(block_k // sizes[0] * (2 if block_n == 16 else 1), 64)
    return Hopper(block_m, block_n, block_k, consumers, _MOST_STAGES, residents, multicast, 1, swapped)


def is_filled(problem: Product, config: Tiled | Hopper) -> bool:
    """Whether the result reaches well into a tile. The smallest tiles are always let in."""
    m, n = config.oriented(problem.m, problem.n)
    is_tall_enough = (
        4 * m > config.block_m * config.multicast
        if isinstance(config, Hopper)
        else config.block_m <= max(2 * m - 1, 32)
    )
    return is_tall_enough and config.block_n <= max(2 * n - 1, 32)
