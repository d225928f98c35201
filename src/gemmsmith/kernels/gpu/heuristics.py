"""Choosing between the tiled and the register-blocked kernel, and their sizes, from what a device can do."""

from __future__ import annotations

from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.choice import Choice, piece_depth
from gemmsmith.kernels.gpu.fragments import FRAGMENT
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.operands import Copy, Operand
from gemmsmith.kernels.gpu.product import A, unfinished
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.problem import Product
from gemmsmith.sizes import ceil_div, power_of_two

# Shapes of tile, as (block_m, block_n, warps_m, warps_n), largest first. Each is a compiled kernel, so M meets
# only these few however it varies.
_MMA_TILES = ((256, 128, 4, 2), (128, 128, 2, 2), (64, 128, 2, 2), (64, 64, 2, 2), (16, 32, 1, 2))
_DOT_TILES = ((64, 64, 2, 2), (32, 64, 2, 2), (16, 32, 1, 2))

# A tile's cost in multiply-adds, fitted on an H100: its epilogue costs as much as this much more of K, and each
# byte that it loads as much as this many.
_EPILOGUE_DEPTH = 300
_LOAD_COST = 16

# Splitting K takes a second launch, which only a long serial loop repays.
_SPLIT_FROM_K = 12288
_LEAST_PIECE = 2048

# Matrices this small would leave most of even one fragment empty.
_TINY_RESULT = 64
_TINY_DEPTH = 64

_ALIGN_FROM_READS = 256
_ALIGN_FROM_WORK = 1 << 30


def choose(problem: Product, gpu: Gpu, a: Operand, b: Operand, config: Blocks | Tiled | None) -> Choice:
    copies = _copy(problem, gpu, a), _copy(problem, gpu, b)
    if config is None:
        config = _kernel(problem, gpu, a.after(copies[0]).is_aligned and b.after(copies[1]).is_aligned)
    if isinstance(config, Blocks):
        return Choice(config, piece_depth(problem))
    if not _fits(config, problem, gpu):
        raise ValueError(
            f"config is {config!r}, but a group on this device has {gpu.max_threads} threads and "
            f"{gpu.local_bytes} bytes of local memory; use smaller tiles"
        )
    return Choice(config, _piece_depth(problem, gpu, config), copies)


def _fits(config: Tiled, problem: Product, gpu: Gpu) -> bool:
    if _piece_depth(problem, gpu, config) < problem.k:
        problem = unfinished(problem)
    return config.threads <= gpu.max_threads and config.local_bytes(problem.result()) <= gpu.local_bytes


def _kernel(problem: Product, gpu: Gpu, is_aligned: bool) -> Blocks | Tiled:
    """`is_aligned` says whether a tiled kernel would read both operands in aligned chunks."""
    if problem.m * problem.n <= _TINY_RESULT and problem.k <= _TINY_DEPTH and problem.count > gpu.units:
        return Blocks(2, 2, 4)
    shapes = (_MMA_TILES if gpu.target.mma else _DOT_TILES) if gpu.has_fast_local_memory else ()
    candidates = [tiled for shape in shapes if (tiled := _fitted(shape, problem, gpu, is_aligned))]
    if not candidates:
        return Blocks(1 if problem.m == 1 else 4, 1 if problem.n == 1 else 4, 16)
    return min(candidates, key=lambda config: _cost(problem, gpu, config))


def _fitted(shape: tuple[int, int, int, int], problem: Product, gpu: Gpu, is_aligned: bool) -> Tiled | None:
    """A shape cut down to N, with the deepest pipeline that K can fill and the device can hold."""
    block_m, block_n, warps_m, warps_n = shape
    block_n = min(block_n, max(power_of_two(problem.n), FRAGMENT))
    warps_n = min(warps_n, block_n // FRAGMENT)
    lines, is_async = block_m + block_n, is_aligned and gpu.target.mma is not None
    # The largest tile has a compute unit to itself, so nothing overlaps its waits but its own long pipeline.
    if lines > 256 and not (is_async and problem.k >= 512):
        return None
    # Small tiles need long turns of the loop to hide its latency. Loads through registers need room there.
    longest = (256 if lines <= 128 else 128) if is_async else 128 if lines < 256 and gpu.target.mma else 64
    block_k = min(longest, 256 if problem.k >= 1024 else 128 if problem.k > 256 else 64)
    most_stages = 2 if gpu.target.mma is None else 4 if block_m == FRAGMENT or block_k == 64 else 3
    stages = max(min(most_stages, ceil_div(problem.k, block_k) + 1), 2)
    for depth, count in (block_k, stages), (64, stages), (64, min(stages, 3)), (64, 2):
        config = Tiled(block_m, block_n, depth, warps_m, warps_n, count)
        if _fits(config, problem, gpu):
            return config
    return None


def _tiles(problem: Product, config: Tiled) -> int:
    return problem.count * ceil_div(problem.m, config.block_m) * ceil_div(problem.n, config.block_n)


def _cost(problem: Product, gpu: Gpu, config: Tiled) -> int:
    """The work of the busiest compute unit."""
    depth = min(_piece_depth(problem, gpu, config), max(problem.k, 1))
    turns = ceil_div(_tiles(problem, config) * ceil_div(max(problem.k, 1), depth), gpu.units)
    area, lines = config.block_m * config.block_n, config.block_m + config.block_n
    return turns * (area * (depth + _EPILOGUE_DEPTH) + _LOAD_COST * lines * depth)


def _piece_depth(problem: Product, gpu: Gpu, config: Tiled) -> int:
    """How much of K one group takes. A deep one is split to fill the device."""
    to_fill = gpu.units * max(8 // (config.warps_m * config.warps_n), 1) // _tiles(problem, config)
    return piece_depth(problem, min(to_fill, problem.k // _LEAST_PIECE) if problem.k >= _SPLIT_FROM_K else 1)


def _copy(problem: Product, gpu: Gpu, operand: Operand) -> Copy:
    # Without a matrix instruction, an operand that runs across K is read by bytes however it is aligned.
    gains = not operand.is_aligned and (operand.runs_along_k or gpu.target.mma is not None)
    reads = problem.n if operand.side is A else problem.m
    repays = reads >= _ALIGN_FROM_READS and problem.count * problem.m * problem.n * problem.k >= _ALIGN_FROM_WORK
    return Copy.ALIGNED if gains and repays else Copy.NONE
