"""Single launches: each kernel with the groups and the numbers that make it cover a problem."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from gemmsmith.dtypes import UINT8, DType
from gemmsmith.epilogue.values import Value, Varies
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.blocked import blocked_kernel
from gemmsmith.kernels.gpu.chunks import CHUNK, COPIED_CHUNKS, align_kernel
from gemmsmith.kernels.gpu.frame import Signature, Source, slot
from gemmsmith.kernels.gpu.heuristics import Gpu
from gemmsmith.kernels.gpu.product import A, product_key
from gemmsmith.kernels.gpu.sweep import sweep_kernel
from gemmsmith.kernels.gpu.target import PORTABLE_DOT
from gemmsmith.kernels.gpu.tiled import Tiled, tiled_kernel
from gemmsmith.kernels.gpu.warps import WARP
from gemmsmith.problem import Access, Product, Sweep
from gemmsmith.sizes import batch_strides, ceil_div, power_of_two, round_up


@dataclass(frozen=True)
class Run:
    """`arrays` has the place of each of the kernel's slots among the launch's arrays."""

    source: Source
    groups: int
    sizes: list[int]
    arrays: tuple[int, ...]


def _run(
    source: Source,
    batch: tuple[int, ...],
    accesses: tuple[Access, ...],
    arrays: tuple[int, ...],
    numbers: dict[str, int],
) -> Run:
    numbers = {"pieces": 1, "blocks_per_group": 1} | numbers
    numbers |= {f"blocks_{axis}": ceil_div(numbers[axis], numbers[f"block_{axis}"]) for axis in "mn"}
    numbers["blocks"] = blocks = prod(batch) * numbers["pieces"] * numbers["blocks_m"] * numbers["blocks_n"]
    if blocks >= 1 << 31:
        raise ValueError(f"this has {blocks} blocks of work, and a launch takes 2**31; split the batch")
    groups = ceil_div(blocks, numbers["blocks_per_group"])
    return Run(source, groups, source.sizes(numbers, batch, accesses), arrays)


def dense_access(name: str, dtype: DType, batch: tuple[int, ...], rows: int, pitch: int) -> Access:
    return Access(name, dtype, (*batch_strides(batch, rows * pitch), pitch, 1))


def aligned_pitch(size: int) -> int:
    return round_up(size, CHUNK)


def _end(access: Access, shape: tuple[int, ...]) -> int:
    """How far past its first element an array reaches."""
    return 1 + sum(max(stride, 0) * (size - 1) for stride, size in zip(access.strides, shape, strict=True))


def sweep_run(problem: Sweep, gpu: Gpu, arrays: tuple[int, ...], summed: Value | None = None, terms: int = 1) -> Run:
    """The input `summed` is the sum of `terms` dense arrays, which lie one after another."""
    threads, elements = gpu.group_size, problem.count * problem.rows * problem.columns
    kept = problem.outputs[0].varies if problem.reduces else None
    slots = tuple(slot(each, "column" if each.column_stride == 1 else None) for each in problem.accesses)
    signature = Signature(gpu.target, slots, len(problem.batch), len(problem.outputs))

    # Each thread takes several elements, as long as that leaves enough threads to fill the device.
    several = max(1, min(64 if problem.reduces else 16, elements // (8 * threads * gpu.units)))
    rows_each, columns_each = (several, 1) if kept is Varies.BY_COLUMN else (1, several)
    across = min(threads, power_of_two(max(problem.columns // columns_each, min(problem.columns, WARP))))
    numbers = {
        "m": problem.rows,
        "n": problem.columns,
        "block_m": threads // across * rows_each,
        "block_n": across * columns_each,
        "threads_across": across,
        "terms": terms,
        "term_stride": elements,
    }
    source = sweep_kernel(signature, threads, problem.results, kept, summed)
    return _run(source, problem.batch, problem.accesses, arrays, numbers)


def align_run(
    batch: tuple[int, ...], rows: int, columns: int, source: Access, gpu: Gpu, arrays: tuple[int, int]
) -> Run:
    """Copies bytes into a dense array whose rows are `aligned_pitch(columns)` apart."""
    out = dense_access("out", UINT8, batch, rows, aligned_pitch(columns))
    source, threads = replace(source, name="source", dtype=UINT8), gpu.group_size
    dense = A.dense_axis(source)
    widest = max(threads // WARP, 1) if dense == "row" else min(threads, WARP)
    across = min(power_of_two(ceil_div(columns, CHUNK)), widest)
    numbers = {
        "m": rows,
        "n": columns,
        "block_m": threads // across * COPIED_CHUNKS,
        "block_n": across * CHUNK,
        "threads_across": across,
        "source_end": _end(source, (*batch, rows, columns)),
    }
    signature = Signature(gpu.target, (slot(out, "column"), slot(source, dense)), len(batch))
    return _run(align_kernel(signature, threads), batch, (out, source), arrays, numbers)


def product_run(
    problem: Product,
    gpu: Gpu,
    config: Blocks | Tiled,
    aligned: tuple[bool, bool],
    piece_k: int,
    arrays: tuple[int, ...],
) -> Run:
    """With more than one piece of K, `out` is that many dense arrays, one after another."""
    m, n, k, target = problem.m, problem.n, problem.k, gpu.target
    numbers = {
        "m": m,
        "n": n,
        "k": k,
        "piece_k": piece_k,
        "pieces": max(ceil_div(k, piece_k), 1),
        "out_piece": problem.count * m * n,
        "a_end": _end(problem.a, (*problem.batch, m, k)),
        "b_end": _end(problem.b, (*problem.batch, k, n)),
        "wants_row_sums": int(problem.b_offset),
    }
    if isinstance(config, Tiled):
        if config.portable:
            target = replace(target, dot=PORTABLE_DOT, mma=None)
        source = tiled_kernel(product_key(problem, target), config, aligned)
        numbers |= {"block_m": config.block_m, "block_n": config.block_n}
    else:
        threads = min(gpu.group_size, 2 * WARP)
        down, across = power_of_two(ceil_div(m, config.m0)), power_of_two(ceil_div(n, config.n0))
        across = min(across, max(threads // min(down, 4), 1))
        down = min(down, threads // across)
        source = blocked_kernel(product_key(problem, target), config, threads)
        numbers |= {"block_m": down * config.m0, "block_n": across * config.n0}
        numbers |= {"threads_across": across, "blocks_per_group": threads // (down * across)}
    return _run(source, problem.batch, problem.accesses, arrays, numbers)
