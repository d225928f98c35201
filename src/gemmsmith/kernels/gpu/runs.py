"""Single launches: each kernel with the groups and the numbers that make it cover a problem."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from gemmsmith.epilogue.values import Value, Varies
from gemmsmith.kernels.gpu.arithmetic import unbroken_turns
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.config import KernelConfig
from gemmsmith.kernels.gpu.copies import COPIED_CHUNKS, TURNED_ROWS, align_kernel, turn_kernel, turned_columns
from gemmsmith.kernels.gpu.few_rows import FewRows, few_rows_kernel, runs_along_k
from gemmsmith.kernels.gpu.fragments import WARP
from gemmsmith.kernels.gpu.frame import Signature, Source, slot
from gemmsmith.kernels.gpu.grid import grid_numbers
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.operands import as_bits
from gemmsmith.kernels.gpu.product import A, product_key
from gemmsmith.kernels.gpu.sweep import sweep_kernel
from gemmsmith.kernels.gpu.tiled import Tiled, tiled_kernel, tiled_key
from gemmsmith.problem import Access, Product, Sweep
from gemmsmith.sizes import ceil_div, power_of_two


@dataclass(frozen=True)
class TensorMap:
    """An array of bytes as the copy engine sees it, densest axis first. That axis has no entry in `strides`."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, int]


@dataclass(frozen=True)
class Run:
    """`arrays` has the place of each of the kernel's slots among the launch's arrays."""

    source: Source
    groups: int
    sizes: list[int]
    arrays: tuple[int, ...]
    cluster: int = 1
    maps: tuple[TensorMap, ...] = ()


def covering_run(
    source: Source,
    batch: tuple[int, ...],
    accesses: tuple[Access, ...],
    arrays: tuple[int, ...],
    numbers: dict[str, int],
) -> Run:
    numbers = grid_numbers(batch, numbers)
    groups = ceil_div(numbers["blocks"], numbers["blocks_per_group"])
    return Run(source, groups, source.sizes(numbers, batch, accesses), arrays)


def _end(access: Access, shape: tuple[int, ...]) -> int:
    """How many bytes past its first element an array reaches."""
    last = sum(max(stride, 0) * (size - 1) for stride, size in zip(access.strides, shape, strict=True))
    return (last + 1) * access.dtype.itemsize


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
    return covering_run(source, problem.batch, problem.accesses, arrays, numbers)


def align_run(
    batch: tuple[int, ...], rows: int, columns: int, out: Access, source: Access, gpu: Gpu, arrays: tuple[int, int]
) -> Run:
    """Copies elements, or float32's parts, into a dense array with aligned rows."""
    size, threads = source.dtype.itemsize, gpu.group_size
    out, source = as_bits(out, "out"), as_bits(source, "source")
    dense = A.dense_axis(source)
    signature = Signature(gpu.target, (slot(out, "column"), slot(source, dense)), len(batch))
    numbers = {"m": rows, "n": columns, "source_end": _end(source, (*batch, rows, columns))}
    numbers["part_stride"] = prod(batch) * rows * out.row_stride * out.dtype.itemsize
    if dense == "row" and size == 1 and threads >= WARP and gpu.has_fast_local_memory:
        kernel = turn_kernel(signature, threads)
        numbers |= {"block_m": TURNED_ROWS, "block_n": turned_columns(threads)}
    else:
        kernel, chunks = align_kernel(signature, threads), ceil_div(columns * size, CHUNK)
        across = ceil_div(chunks, ceil_div(chunks, min(threads, 2 * WARP)))
        down = threads // across
        numbers |= {"block_m": down * COPIED_CHUNKS, "block_n": across * CHUNK // size}
        numbers |= {"threads_across": across, "threads_down": down}
    return covering_run(kernel, batch, (out, source), arrays, numbers)


def product_numbers(problem: Product, piece_k: int) -> dict[str, int]:
    """With more than one piece of K, `out` is that many dense arrays, one after another."""
    m, n, k = problem.m, problem.n, problem.k
    return {
        "m": m,
        "n": n,
        "k": k,
        "piece_k": piece_k,
        "pieces": max(ceil_div(k, piece_k), 1),
        "out_piece": problem.count * m * n,
        "a_end": _end(problem.a, (*problem.batch, m, k)),
        "b_end": _end(problem.b, (*problem.batch, k, n)),
        "wants_row_sums": int(problem.b_offset),
        "wants_column_sums": int(problem.a_offset),
        "bias_room": problem.bias_room,
    }


def oriented_arrays(config: KernelConfig, arrays: tuple[int, ...]) -> tuple[int, ...]:
    out, a, b, *inputs = arrays
    return out, *config.oriented(a, b), *inputs


def product_run(
    problem: Product,
    gpu: Gpu,
    config: FewRows | Tiled,
    aligned: tuple[bool, bool],
    piece_k: int,
    arrays: tuple[int, ...],
) -> Run:
    if isinstance(config, FewRows) and config.swapped:
        problem, aligned, arrays = problem.transposed(), aligned[::-1], oriented_arrays(config, arrays)
    target, numbers = gpu.target, product_numbers(problem, piece_k)
    if isinstance(config, Tiled):
        key = tiled_key(problem, target, config)
        source, turn_depth = tiled_kernel(key, config, aligned), key.arithmetic.depth(config.block_k)
        numbers["unbroken_turns"] = unbroken_turns(problem, target, min(piece_k, problem.k), turn_depth)
        numbers |= {"block_m": config.block_m, "block_n": config.block_n}
    else:
        key = product_key(problem, target)
        source = few_rows_kernel(key, replace(config, swapped=False), aligned)
        numbers |= {"block_m": config.rows, "block_n": config.block_n(runs_along_k(key), problem.b.dtype.itemsize)}
    return covering_run(source, problem.batch, problem.accesses, arrays, numbers)
