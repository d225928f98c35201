"""Choosing a kernel for a problem, and cutting the problem into tasks."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from math import prod
from typing import TypeAlias

from gemmsmith.cpu.threads import thread_count
from gemmsmith.epilogue.output import EXACT_DEPTH
from gemmsmith.kernels.cpu import panels
from gemmsmith.kernels.cpu.blocked import Variant, blocked_kernel
from gemmsmith.kernels.cpu.few_rows import few_rows_kernel
from gemmsmith.kernels.cpu.finishing import ProductKey
from gemmsmith.kernels.cpu.microkernel import Tiles
from gemmsmith.kernels.cpu.rows import BAND_ROWS
from gemmsmith.kernels.cpu.sweep import sweep_kernel
from gemmsmith.kernels.cpu.target import Recoding, Target
from gemmsmith.kernels.cpu.task import Slot, Source, Walk, result_slot, slot
from gemmsmith.kernels.cpu.tiny import tiny_kernel
from gemmsmith.problem import Access, Product, Sweep
from gemmsmith.sizes import ceil_div, power_of_two, round_up


@dataclass(frozen=True)
class Blocked:
    """As `config=`, forces the general kernel, which packs B into panels."""


@dataclass(frozen=True)
class FewRows:
    """As `config=`, forces the kernel that reads B in place, once for every four rows of A."""


@dataclass(frozen=True)
class Tiny:
    """As `config=`, forces the kernel that keeps B in registers. K must be small."""


Config: TypeAlias = Blocked | FewRows | Tiny

_FEW_ROWS = 4
_MAX_BLOCK_N = 4096
_MAX_UNBROKEN_K = 8192
_PIECE_K = 4096

# Work is counted in vector instructions. Another thread pays only for this much, and a task is worth cutting
# off only for about as much.
_WORK_PER_THREAD = 24_000
_TASKS_PER_THREAD = 16


@dataclass(frozen=True)
class Cut:
    """The block of each task."""

    items: int
    m: int
    n: int
    threads: int


@dataclass(frozen=True)
class Job:
    """A kernel with its run-time numbers. `areas` gives the bytes of each part of the scratch."""

    source: Source
    batch: tuple[int, ...]
    m: int
    n: int
    accesses: tuple[Access, ...]
    cut: Cut
    numbers: dict[str, int] = field(default_factory=dict)
    areas: dict[str, int] = field(default_factory=dict)
    tiles: Tiles | None = None


def _even_block(size: int, blocks: int, multiple: int) -> int:
    return round_up(ceil_div(size, blocks), multiple)


def _cut(items: int, m: int, n: int, work: float, unit: tuple[int, int], limit: tuple[int, int]) -> Cut:
    """Blocks that are multiples of `unit` and within `limit`, small enough to keep all threads busy."""
    threads = max(1, min(thread_count(), int(work // _WORK_PER_THREAD)))
    tasks = (
        1 if threads == 1 else threads * min(_TASKS_PER_THREAD, int(2 * work // (threads * _WORK_PER_THREAD)))
    )
    blocks_m, blocks_n = ceil_div(m, limit[0]), ceil_div(n, limit[1])
    if items * blocks_m * blocks_n >= tasks:
        run = max(1, items * blocks_m * blocks_n // tasks) if blocks_m == blocks_n == 1 else 1
        return Cut(run, _even_block(m, blocks_m, unit[0]), _even_block(n, blocks_n, unit[1]), threads)
    # Threads that share a block of columns each pack it, and threads that share rows each read them.
    shares = ceil_div(threads, items)
    if m < 8 * n and n >= shares * unit[1]:
        blocks_n = ceil_div(blocks_n, shares) * shares
    block_n = _even_block(n, blocks_n, unit[1])
    block_m = _even_block(m, max(blocks_m, ceil_div(tasks, items * ceil_div(n, block_n))), unit[0])
    return Cut(1, block_m, block_n, threads)


def _tiny_depth(target: Target) -> int:
    """The greatest K for which B fills half of the registers."""
    return target.registers // 2 * target.dot.ways


def check(problem: Product, target: Target, config: object) -> None:
    if config is not None and not isinstance(config, Config):
        raise TypeError(f"config is {config!r}, which is not for the CPU; use a record from gemmsmith.cpu")
    if problem.packed and isinstance(config, FewRows | Tiny):
        raise ValueError(f"config is {config!r}, which cannot read packed weights; use Blocked()")
    if isinstance(config, Tiny) and problem.k > _tiny_depth(target):
        raise ValueError(
            f"config is {config!r}, but K is {problem.k}; it takes at most {_tiny_depth(target)} here"
        )


def wants_transposing(problem: Product) -> bool:
    """Kernels are vectorised along rows of the result, and only rows can be few."""
    if problem.packed:
        return False
    if problem.n <= _FEW_ROWS < problem.m and problem.k >= 64 * problem.n:
        return True
    return problem.out.row_stride == 1 and problem.out.column_stride != 1 and problem.m >= 16


def choose(problem: Product, target: Target) -> Config:
    if problem.packed:
        return Blocked()
    if problem.k <= _tiny_depth(target) and problem.n <= target.lanes and problem.count > 1:
        return Tiny()
    return FewRows() if problem.m <= _FEW_ROWS else Blocked()


def product_job(problem: Product, target: Target, config: object) -> Job:
    planners = {Blocked: _blocked, FewRows: _few_rows, Tiny: _tiny}
    return planners[type(config or choose(problem, target))](problem, target)


def _key(problem: Product, target: Target, keeps_b: bool) -> ProductKey:
    """Where the instruction needs unlike signs, one operand keeps its bytes and the other is recoded."""
    a, b, dot = problem.a.dtype, problem.b.dtype, target.dot
    new_b = dot.packed_dtype(b) if problem.packed else b if keeps_b else dot.partner(a, b)
    recodings = Recoding(a, dot.partner(new_b, a)), Recoding(b, new_b)
    operands = slot(problem.a, problem.m, problem.k), slot(problem.b, problem.k, problem.n)
    if problem.packed:
        operands = operands[0], Slot("b", b, Walk.NEITHER)
    slots = (result_slot(problem.out), *operands, *map(result_slot, problem.inputs))
    return ProductKey(
        target, slots, *recodings, problem.epilogue, problem.result(*(x.shift for x in recodings))
    )


def _work(problem: Product, target: Target, extra_rows: int) -> float:
    """Dot instructions and the epilogue's, with reading B counted as `extra_rows` more rows."""
    groups = problem.k / target.dot.ways
    return (
        problem.count
        * ceil_div(problem.n, target.lanes)
        * ((problem.m + extra_rows) * groups + 8 * problem.m + 40)
    )


def _copy_stride(target: Target, depth: int) -> int:
    """An odd number of cache lines, so that the rows of a copy do not compete for the same cache sets."""
    return (ceil_div(depth * target.dot.element_bytes, 64) | 1) * 64


def _product_job(
    problem: Product, source: Source, cut: Cut, numbers: dict[str, int], areas: dict[str, int]
) -> Job:
    return Job(
        source, problem.batch, problem.m, problem.n, problem.accesses, cut, numbers | {"k": problem.k}, areas
    )


def _blocked(problem: Product, target: Target) -> Job:
    key, k, dot = _key(problem, target, keeps_b=False), problem.k, target.dot
    vectors = min(target.panel_vectors, power_of_two(ceil_div(problem.n, target.lanes)))
    height = 6 if vectors == target.panel_vectors else 8
    tiles = Tiles(target, height, vectors, key.a.signed, key.b.signed, dot.ways if problem.packed else 4)
    walk = key.slots[1].walk
    copies_a = dot.ways == 2 or key.a.shift != 0 or k % dot.ways != 0 or walk is Walk.NEITHER
    in_pieces = k > _MAX_UNBROKEN_K
    block_k = _even_block(k, ceil_div(k, _PIECE_K), 64) if in_pieces else k

    # A block of B takes half of the L2 cache that CPUs of this vector width have at the least.
    cache_bytes = 8192 * max(target.vector_bytes, 32)
    if problem.m <= 4 * height and not problem.packed:
        cache_bytes //= 2
    widest = min(cache_bytes // max(block_k * tiles.b_group_bytes // dot.ways, 1), _MAX_BLOCK_N)
    limit_n = max(widest // tiles.width, 1) * tiles.width
    unit_m = BAND_ROWS if walk is Walk.ALONG_COLUMNS else height
    limit_m = 10 * BAND_ROWS if in_pieces else problem.m
    work = _work(problem, target, 4 if problem.packed else 12)
    cut = _cut(problem.count, problem.m, problem.n, work, (unit_m, tiles.width), (limit_m, limit_n))

    stride = _copy_stride(target, block_k)
    numbers = {
        "block_k": block_k,
        "copy_stride": stride,
        "wants_row_sums": int(problem.b_offset or key.b.shift != 0),
        "packed_sums": panels.packed_size(target, k, problem.n)[0],
    }
    areas = {
        "tile": 4 * height * tiles.width,
        "row_sums": 128,
        "column_sums": 4 * cut.n,
        "columns": key.column_bytes * cut.n,
        "rows": height * stride * copies_a,
        "panels": 0 if problem.packed else 4 * ceil_div(block_k, dot.ways) * cut.n,
        "band": BAND_ROWS * stride,
        "row_totals": 8 * (cut.m + height) * in_pieces,
        "column_totals": 8 * cut.n,
        "totals": 8 * cut.m * cut.n * in_pieces,
    }
    source = blocked_kernel(key, Variant(tiles, problem.packed, copies_a, in_pieces))
    return replace(_product_job(problem, source, cut, numbers, areas), tiles=tiles)


def _few_rows(problem: Product, target: Target) -> Job:
    key = _key(problem, target, keeps_b=True)
    height = 1 if problem.m == 1 else _FEW_ROWS
    # A row-major B streams best in wide stripes, as long as their accumulators stay in L1.
    limit_n = 256 if key.slots[2].walk is Walk.ALONG_COLUMNS else _MAX_BLOCK_N // height
    cut = _cut(
        problem.count, problem.m, problem.n, _work(problem, target, 4), (height, 64), (height, limit_n)
    )
    block_k = min(max(problem.k, 1), EXACT_DEPTH // 2)
    stride = _copy_stride(target, block_k)
    areas = {
        "row_sums": 128,
        "row_totals": 128,
        "rows": height * stride,
        "tile": 4 * (height + 1) * cut.n,
        "totals": 8 * (height + 1) * cut.n,
        "columns": key.column_bytes * cut.n,
    }
    return _product_job(
        problem, few_rows_kernel(key, height), cut, {"block_k": block_k, "copy_stride": stride}, areas
    )


def _tiny(problem: Product, target: Target) -> Job:
    groups = power_of_two(ceil_div(problem.k, target.dot.ways))
    source = tiny_kernel(_key(problem, target, keeps_b=False), groups, groups * target.dot.ways == problem.k)
    lanes = target.lanes
    cut = _cut(
        problem.count, problem.m, problem.n, _work(problem, target, problem.m), (1, lanes), (problem.m, lanes)
    )
    return _product_job(problem, source, cut, {}, {})


def packing_job(target: Target, batch: tuple[int, ...], k: int, n: int, b: Access) -> Job:
    sums, size = panels.packed_size(target, k, n)
    out = Access("out", b.dtype, (*(size * prod(batch[axis + 1 :]) for axis in range(len(batch))), 0, 0))
    recoding = Recoding(b.dtype, target.dot.packed_dtype(b.dtype))
    source = panels.weights_kernel(target, (result_slot(out), slot(b, k, n)), recoding)
    cut = _cut(prod(batch), 1, n, prod(batch) * k * n / 8, (1, target.panel_width), (1, 512))
    return Job(source, batch, 1, n, (out, b), cut, {"k": k, "packed_sums": sums}, {"column_sums": 4 * cut.n})


def sweep_job(problem: Sweep, target: Target) -> Job:
    kept = problem.outputs[0].varies if problem.reduces else None
    source = sweep_kernel(target, tuple(map(result_slot, problem.accesses)), problem.results, kept)
    rows, columns = problem.rows, problem.columns
    keeps_columns = problem.reduces and problem.outputs[0].column_stride != 0
    limit = (rows, 1024) if keeps_columns else (max(1, (1 << 16) // columns), 1 << 16)
    work = 16 * problem.count * rows * ceil_div(columns, target.lanes)
    cut = _cut(problem.count, rows, columns, work, (512 if keeps_columns else 1, 64), limit)
    areas = {"peaks": 4 * cut.n * len(problem.outputs)}
    return Job(
        source, problem.batch, rows, columns, problem.accesses, cut, {"peaks_stride": 4 * cut.n}, areas
    )
