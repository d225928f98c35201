"""For each kind of problem: its kernel, its blocks, and the scratch memory that those need."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod

from gemmsmith.cpu.configs import (
    FEW_ROWS,
    MOST_FLOAT_ROWS,
    Blocked,
    Config,
    FewRows,
    Tiny,
    a_exceeds_cache,
    exceeds_cache,
    tiny_width,
)
from gemmsmith.cpu.cuts import Axis, Cut, cut, even_cut
from gemmsmith.cpu.keys import packed_storage, product_key, target_for
from gemmsmith.dtypes import FLOAT32, UINT8
from gemmsmith.epilogue.output import EXACT_DEPTH
from gemmsmith.kernels.cpu.blocked import Variant, blocked_kernel
from gemmsmith.kernels.cpu.few_rows import few_rows_kernel
from gemmsmith.kernels.cpu.finishing import ProductKey
from gemmsmith.kernels.cpu.microkernel import MOST_CHAINS, Tiles
from gemmsmith.kernels.cpu.panels import packed_size, weights_kernel
from gemmsmith.kernels.cpu.rows import BAND_ROWS
from gemmsmith.kernels.cpu.sweep import sweep_kernel
from gemmsmith.kernels.cpu.target import Recoding, Storage, Target
from gemmsmith.kernels.cpu.task import NOTES_BYTES, Source, Walk, b_slot, result_slot
from gemmsmith.kernels.cpu.tiny import CHAINS, STAGED_ROWS, SizeClass, tiny_kernel
from gemmsmith.kernels.cpu.vectors import LINE
from gemmsmith.problem import Access, Product, Sweep
from gemmsmith.sizes import batch_strides, ceil_div, power_of_two, round_up

_MAX_BLOCK_N = 4096
_MAX_UNBROKEN_K = 8192
_FLOAT_PIECE = 1024  # of K: two panels fill a block, and rounding errors stay small however deep K is
_FLOAT_ROWS_PER_TURN = 6
_STREAMING_ROWS = 128  # of floats, which meet packed weights where those lie
_ROW_SUMS_BYTES = 128
_LEAST_HALF_OF_L2 = 256 << 10
_COLLIDING_BYTES = 1024
_WHOLE_VECTORS = 64  # columns, on every target and for every dtype

# Rough costs in vector instructions: finishing one vector of results, and preparing one vector of columns.
_FINISHING_WORK = 8
_COLUMN_WORK = 40

# Rough costs in bytes read: packing a byte of B, and two threads writing to one cache line of the result.
_PACKING_COST = 8
_SHARED_LINE_COST = 512


@dataclass(frozen=True)
class Job:
    """A kernel with its run-time numbers. `areas` gives the bytes of each part of the scratch."""

    source: Source
    batch: tuple[int, ...]
    accesses: tuple[Access, ...]
    cut: Cut
    numbers: dict[str, int]
    areas: dict[str, int]
    tiles: Tiles | None = None

    def scratch_offsets(self) -> list[int]:
        """Of each area, and then of their end."""
        return list(accumulate((round_up(size, LINE) for size in self.areas.values()), initial=NOTES_BYTES))


def product_job(problem: Product, target: Target, config: Config) -> Job:
    if isinstance(config, Blocked):
        return _blocked(problem, target, config)
    if isinstance(config, FewRows):
        return _few_rows(problem, target, config)
    assert isinstance(config, Tiny)
    return _tiny(problem, target, config)


def _sizes(problem: Product) -> dict[str, int]:
    return {"m": problem.m, "n": problem.n, "k": problem.k, "short_parts": 0, "part_k": 0}


def _work(problem: Product, target: Target, extra_rows: int) -> float:
    """`extra_rows` is what reading B costs, in rows of the product."""
    per_vector = (problem.m + extra_rows) * problem.k / target.dot.ways + _FINISHING_WORK * problem.m + _COLUMN_WORK
    return problem.count * ceil_div(problem.n, target.lanes) * per_vector


def _cut(problem: Product, target: Target, rows: Axis, columns: Axis, extra_rows: int, threads: int) -> Cut:
    m, n, k = problem.m, problem.n, problem.k
    # Threads that share columns each pack them. Threads that share rows each read those, and fight over the
    # lines of the result where their blocks meet.
    prefers_columns = m * (k + _SHARED_LINE_COST) < _PACKING_COST * n * k
    return cut(problem.count, rows, columns, _work(problem, target, extra_rows), prefers_columns, threads)


def _copy_stride(target: Target, depth: int) -> int:
    """An odd number of cache lines, so that the rows of a copy do not compete for the same cache sets."""
    return (ceil_div(depth * target.dot.element_bytes, LINE) | 1) * LINE


def _reads_streams(problem: Product, target: Target) -> bool:
    """For one row and packed weights that come from memory."""
    is_possible = problem.packed and problem.m == 1 and not problem.sums_in_half
    return is_possible and target.wants_streams and exceeds_cache(problem)


def _piece_depth(problem: Product, target: Target, a_is_column_major: bool, wanted: int) -> int:
    """How much of K the blocked kernel takes at a time."""
    k, b = problem.k, problem.b
    # Narrow blocks of such a B fall in a few cache sets, and so few rows cannot hide that. Wide ones do not.
    collides = b.column_stride == 1 and b.row_stride % 1024 == 0 and min(k, problem.n) > 1024
    if wanted:
        most = min(wanted, _FLOAT_PIECE if problem.is_float else _MAX_UNBROKEN_K // (1 + (k > _MAX_UNBROKEN_K)))
        if k <= round_up(most, LINE):
            return k
    elif collides and problem.m <= 32:
        most = 256
    elif problem.is_float and _reads_streams(problem, target):
        most = MOST_CHAINS * _FLOAT_PIECE  # each stream has sums of its own
    elif problem.is_float and k > _FLOAT_PIECE:
        # Such an A is dear to read, and is read for each block of B, so make those wide.
        most = _FLOAT_PIECE // 4 if a_is_column_major else _FLOAT_PIECE
    elif k > _MAX_UNBROKEN_K:
        most = _MAX_UNBROKEN_K // 2
    else:
        return k
    return round_up(ceil_div(k, ceil_div(k, most)), LINE)


def _reads_columns_of_a(problem: Product, key: ProductKey, depth: int) -> bool:
    """A column-major float32 A is read in place, unless it comes from memory or its columns share a few cache sets."""
    if key.walk("a") is not Walk.ALONG_COLUMNS or problem.a.dtype != FLOAT32 or a_exceeds_cache(problem):
        return False
    stride = 4 * abs(problem.a.column_stride)
    return stride % _COLLIDING_BYTES != 0 or depth * stride <= _LEAST_HALF_OF_L2


def _blocked_variant(problem: Product, key: ProductKey, packed: Storage | None, depth: int) -> Variant:
    target, dot, walk = key.target, key.target.dot, key.walk("a")
    # Packed weights are read in place, except that many rows of floats repay widening them once.
    streams = dot.is_float and problem.m <= _STREAMING_ROWS and not problem.sums_in_half
    storage = packed if packed and (streams or not dot.is_float) else dot.storage(key.b.target)
    vectors = min(target.panel_vectors, power_of_two(ceil_div(problem.n, target.lanes)))
    # Taking bytes out of their groups needs registers too.
    height = 4 if storage.ways > dot.ways else 6 if vectors == target.panel_vectors else 8
    always_copies = dot.ways == 2
    stride = _copy_stride(target, _MAX_UNBROKEN_K) * always_copies
    is_recoded = key.a.source != key.a.target and not (dot.is_float and walk is Walk.ALONG_COLUMNS)
    # A last, partial group would be read past the end of its row.
    copies_a = always_copies or is_recoded or problem.k % storage.ways != 0 or walk is Walk.NEITHER
    tiles = Tiles(target, height, vectors, key.a.signed, key.b.signed, storage, stride, streams and problem.packed)
    reads_columns = not copies_a and _reads_columns_of_a(problem, key, depth)
    tiles = replace(tiles, a_is_column_major=reads_columns, in_streams=_reads_streams(problem, target))
    return Variant(tiles, packed, copies_a, depth < problem.k)


def _blocked(problem: Product, host: Target, config: Blocked) -> Job:
    key = product_key(problem, host, keeps_b=False)
    target, is_column_major = key.target, key.walk("a") is Walk.ALONG_COLUMNS
    depth = _piece_depth(problem, target, is_column_major, config.block_k)
    packed, in_pieces = packed_storage(host, problem.b.dtype) if problem.packed else None, depth < problem.k
    variant = _blocked_variant(problem, key, packed, depth)
    tiles, storage, height = variant.tiles, variant.tiles.b, variant.tiles.rows
    stride, turns_a = tiles.a_stride or _copy_stride(target, depth), is_column_major and not tiles.a_is_column_major

    # A block of B takes half of the L2 cache that CPUs of this vector width have at the least.
    column_bytes = round_up(max(depth, 1), (packed or storage).ways) * storage.dtype.itemsize
    half_of_l2 = _LEAST_HALF_OF_L2 * (2 if target.vector_bytes == 64 else 1)
    widest = min(half_of_l2 // column_bytes, _MAX_BLOCK_N)
    if tiles.shares_prefetching and (in_pieces or exceeds_cache(problem)):
        widest = tiles.width  # so that the weights are used in the order in which they lie
    widest = min(round_up(config.block_n, tiles.width), _MAX_BLOCK_N) or widest
    columns = Axis(problem.n, tiles.width, max(widest // tiles.width, 1) * tiles.width)
    rows = Axis(problem.m, BAND_ROWS if turns_a else height, problem.m)
    extra_rows = 4 if problem.packed else 12
    if in_pieces:  # each task reads B afresh, and keeps its totals in the scratch
        rows, work = rows._replace(limit=10 * BAND_ROWS), _work(problem, target, extra_rows)
        block = even_cut(problem.count, rows, columns, work, extra_rows, config.threads)
    else:
        block = _cut(problem, target, rows, columns, extra_rows, config.threads)
    block = block.forced(rows, config.block_m, columns, config.block_n)

    numbers = _sizes(problem) | {
        "block_k": depth,
        "copy_stride": stride,
        "prefetch_bytes": 8192 if problem.is_float and exceeds_cache(problem) else 2048,
        "wants_row_sums": int(problem.b_offset or key.b.shift != 0),
        "packed_sums": packed_size(target, packed or storage, problem.k, problem.n)[0],
        "shares_bytes": int(problem.count > 1 or problem.b.column_stride == 0),
    }
    areas = {
        "tile": 4 * height * tiles.width,
        "row_sums": _ROW_SUMS_BYTES,
        "column_sums": 4 * block.n,
        "columns": key.column_bytes * block.n,
        "rows": height * stride * variant.copies_a,
        "zero_points": 4 * block.n,
        "panels": 0 if storage == packed else column_bytes * block.n,
        "band": BAND_ROWS * stride,
        "row_totals": 8 * (block.m + height) * in_pieces,
        "column_totals": 8 * block.n * in_pieces,
        "totals": key.total_bytes * min(block.m, problem.m) * block.n * in_pieces,
    }
    return Job(blocked_kernel(key, variant), problem.batch, problem.accesses, block, numbers, areas, tiles)


def _few_rows(problem: Product, host: Target, config: FewRows) -> Job:
    key = product_key(problem, host, keeps_b=True)
    target, is_column_major = key.target, key.walk("b") is Walk.ALONG_COLUMNS
    if problem.is_float:
        most = min(problem.m, MOST_FLOAT_ROWS)
        turns = ceil_div(most, _FLOAT_ROWS_PER_TURN)
        height = ceil_div(most, turns)
        # Between turns, the copy of A and a few columns of B have to stay in L1.
        deepest = _FLOAT_PIECE // 2 if turns > 1 and is_column_major else 4 * _FLOAT_PIECE
    else:
        turns, height, deepest = 1, 1 if problem.m == 1 else FEW_ROWS, EXACT_DEPTH // 2
    padded, depth = turns * height, min(max(problem.k, 1), deepest, round_up(config.block_k, LINE) or deepest)
    # A row-major B streams best in wide stripes, as long as their accumulators stay in L1.
    widest = 256 if is_column_major else max(round_up(_MAX_BLOCK_N // padded, _WHOLE_VECTORS), 512)
    widest = min(round_up(config.block_n, _WHOLE_VECTORS), _MAX_BLOCK_N) or widest
    rows, columns = Axis(problem.m, padded, padded), Axis(problem.n, _WHOLE_VECTORS, widest)
    block = _cut(problem, target, rows, columns, 4, config.threads).forced(rows, 0, columns, config.block_n)
    stride, tile_stride = _copy_stride(target, depth), 4 * block.n + LINE
    areas = {
        "row_sums": _ROW_SUMS_BYTES,
        "row_totals": _ROW_SUMS_BYTES,
        "rows": round_up(padded, target.lanes) * stride,
        "tile": (padded + 1) * tile_stride,
        "totals": key.total_bytes * (padded + 1) * block.n,
        "columns": key.column_bytes * block.n,
        "zero_points": 4 * block.n,
    }
    numbers = _sizes(problem) | {"block_k": depth, "copy_stride": stride, "tile_stride": tile_stride}
    # With so little to do for each line of B, loads alone keep memory busy, and prefetches get in their way.
    only_loads = target.wants_streams and problem.b.dtype == FLOAT32 and problem.m <= 2
    looks_ahead = problem.is_float and exceeds_cache(problem) and not only_loads
    source = few_rows_kernel(key, height, turns > 1, looks_ahead)
    return Job(source, problem.batch, problem.accesses, block, numbers, areas)


def _tiny(problem: Product, host: Target, config: Tiny) -> Job:
    key = product_key(problem, host, keeps_b=False)
    target = key.target
    groups = power_of_two(ceil_div(problem.k, target.dot.ways))
    width = min(power_of_two(problem.n), tiny_width(problem, target))
    # Fewer columns than a vector spare only the turning of B.
    turned = width if key.walk("b") is Walk.ALONG_COLUMNS and problem.is_float else max(width, target.lanes)
    source = tiny_kernel(key, SizeClass(groups, groups * target.dot.ways == problem.k, turned, turned == problem.n))
    width = max(width, target.lanes)
    rows, columns = Axis(problem.m, 1, problem.m), Axis(problem.n, width, width)
    block = _cut(problem, target, rows, columns, problem.m, config.threads)
    block = block.forced(rows, config.block_m, columns, config.block_n)
    areas = {"zero_points": 4 * block.n, "rows": 4 * groups * STAGED_ROWS, "tile": CHAINS * target.vector_bytes}
    return Job(source, problem.batch, problem.accesses, block, _sizes(problem), areas)


def packing_job(host: Target, batch: tuple[int, ...], k: int, n: int, b: Access) -> Job:
    target, storage = target_for(host, b.dtype), packed_storage(host, b.dtype)
    sums, size = packed_size(target, storage, k, n)
    out = Access("out", UINT8, (*batch_strides(batch, size), 0, 0))
    recoding = Recoding(b.dtype, target.dot.partner(UINT8, b.dtype))
    source = weights_kernel(target, (result_slot(out), b_slot(b, k, n)), recoding, storage)
    block = cut(prod(batch), Axis(1, 1, 1), Axis(n, target.panel_width, 512), work=prod(batch) * k * n / 8)
    numbers = {"m": 1, "n": n, "k": k, "packed_sums": sums}
    return Job(source, batch, (out, b), block, numbers, {"column_sums": 4 * block.n})


def sweep_job(problem: Sweep, target: Target) -> Job:
    kept = problem.outputs[0].varies if problem.reduces else None
    source = sweep_kernel(target, tuple(map(result_slot, problem.accesses)), problem.results, kept)
    m, n, elements_per_task = problem.rows, problem.columns, 1 << 16
    rows, columns = Axis(m, 1, max(elements_per_task // n, 1)), Axis(n, _WHOLE_VECTORS, elements_per_task)
    if problem.reduces and problem.outputs[0].column_stride:  # each task ends with an update for each column
        rows, columns = Axis(m, 512, m), Axis(n, _WHOLE_VECTORS, 1024)
    block = cut(problem.count, rows, columns, work=16 * problem.count * m * ceil_div(n, target.lanes))
    numbers = {"m": m, "n": n, "peaks_stride": 4 * block.n}
    areas = {"peaks": 4 * block.n * len(problem.outputs)}
    return Job(source, problem.batch, problem.accesses, block, numbers, areas)
