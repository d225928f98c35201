"""The ways worth estimating. Each shape of tile is a compiled kernel, so there are only a few."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product

from gemmsmith.kernels.gpu.choice import Choice, piece_depth
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.hopper.run import is_mappable
from gemmsmith.kernels.gpu.operands import Copy, Operand
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.problem import Product
from gemmsmith.sizes import ceil_div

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
_DEPTHS = (64, 128, 256, 1023, 1024)  # each class of K, by its greatest or, for the last, its least
_MOST_STAGES = 8
_LEAST_PART = 512  # of K, for one group
_LEAST_READS = 16  # of each byte, for a copy to be worth a thought


def configs(problem: Product, gpu: Gpu) -> list[Tiled | Hopper]:
    depth = _DEPTHS[bisect_left(_DEPTHS[:-1], problem.k)]
    return [each for each in _configs(gpu, depth, problem.count > 1) if _is_filled(problem, each)]


@lru_cache(maxsize=256)
def _configs(gpu: Gpu, k: int, is_batch: bool) -> tuple[Tiled | Hopper, ...]:
    if not gpu.has_fast_local_memory:
        return ()
    if gpu.target.mma is None:
        return tuple(Tiled(m, n, 64, warps_m, warps_n, 2) for m, n, warps_m, warps_n in _DOT_TILES)
    shapes = _LARGE_MMA_TILES * (not gpu.has_warpgroups) + _MMA_TILES + _ONE_WARP_TILES * is_batch
    hopper = product(_HOPPER_TILES, (True, False)) if gpu.has_warpgroups else ()
    return (*(_tiled(gpu, k, *shape) for shape in shapes), *(_hopper(gpu, k, *x, swapped) for x, swapped in hopper))


def _tiled(gpu: Gpu, k: int, block_m: int, block_n: int, warps_m: int, warps_n: int) -> Tiled:
    """Small tiles need long turns of the loop to hide its latency."""
    lines = block_m + block_n
    block_k = 256 if k >= 1024 and lines <= 128 else 128 if k > 256 and 3 * lines * 128 < gpu.room(1) else 64
    stages = min(4 if lines < 128 or block_k == 64 else 3, ceil_div(k, block_k) + 1)
    return Tiled(block_m, block_n, block_k, warps_m, warps_n, stages)


def _hopper(
    gpu: Gpu, k: int, block_m: int, block_n: int, consumers: int, residents: int, multicast: int, swapped: bool
) -> Hopper:
    lines = block_m + block_n
    block_k = 256 if k >= 1024 and lines < 128 else 128 if k > 64 else 64
    stages = min(gpu.room(residents) // (lines * block_k), _MOST_STAGES)
    return Hopper(block_m, block_n, block_k, consumers, stages, residents, multicast, 1, swapped)


def _is_filled(problem: Product, config: Tiled | Hopper) -> bool:
    """Whether the result reaches well into a tile. The smallest tiles are always let in."""
    m, n = config.oriented(problem.m, problem.n)
    is_tall_enough = (
        4 * m > config.block_m * config.multicast
        if isinstance(config, Hopper)
        else config.block_m <= max(2 * m - 1, 32)
    )
    return is_tall_enough and config.block_n <= max(2 * n - 1, 32)


def ways(
    problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], config: Tiled | Hopper, is_forced: bool
) -> Iterator[Choice]:
    """With each set of copies, and each way to cut K."""
    is_hopper = isinstance(config, Hopper)
    # A forced tile may fit only with aligned rows.
    reuse = (_LEAST_READS, _LEAST_READS) if is_forced else (problem.n, problem.m)
    read_by_wgmma = config.oriented(False, is_hopper)
    of_a, of_b = (
        [copy for copy in _copies(operand, reads, gpu, as_b) if operand.after(copy).is_dense or not is_hopper]
        for operand, reads, as_b in zip(operands, reuse, read_by_wgmma, strict=True)
    )
    for copies, (cut, pieces) in product(product(of_a, of_b), _cuts(problem, gpu, config, is_forced)):
        yield Choice(cut, piece_depth(problem, pieces), copies)


def _copies(operand: Operand, reads: int, gpu: Gpu, is_read_by_wgmma: bool) -> list[Copy]:
    """`reads` is how often the product uses each byte."""
    if is_read_by_wgmma:
        worthwhile = [Copy.NONE, Copy.ALONG_K] if operand.runs_along_k else [Copy.ALONG_K]
        return [copy for copy in worthwhile if is_mappable(operand.after(copy))]
    # Without a matrix instruction, an operand that runs across K is read by bytes however it is aligned.
    copy = Copy.ALIGNED if gpu.target.mma else Copy.ALONG_K
    copied = operand.after(copy)
    gains = copied.alignment > operand.alignment or copied.runs_along_k != operand.runs_along_k
    return [Copy.NONE] + [copy] * (gains and operand.size > 0 and (reads >= _LEAST_READS or not operand.is_dense))


def _cuts(problem: Product, gpu: Gpu, config: Tiled | Hopper, is_forced: bool) -> list[tuple[Tiled | Hopper, int]]:
    """A result with too few blocks to fill the device is shared out along K: in a cluster, in pieces, or both."""
    m, n = config.oriented(problem.m, problem.n)
    blocks = problem.count * ceil_div(m, config.block_m) * ceil_div(n, config.block_n)
    room = gpu.units * (config.residents if isinstance(config, Hopper) else max(256 // config.threads, 1))
    most = min(room // blocks, problem.k // _LEAST_PART)
    cuts = [(config, 1), *((config, pieces) for pieces in {most // 4, most // 2, most} if pieces > 1)]
    if isinstance(config, Hopper) and config.cluster == 1 and not is_forced:
        # Larger clusters leave units idle, since each must lie within one part of the chip.
        splits = [2] * (most >= 2) + [4] * (most >= 4 and 8 * blocks <= gpu.units)
        cuts += [(replace(config, split=split), 1) for split in splits]
    return cuts
