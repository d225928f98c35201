"""From a problem to the kernels that a GPU runs for it, whatever its driver."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from math import prod

from gemmsmith.dtypes import UINT8, DType
from gemmsmith.epilogue.formats import stored
from gemmsmith.epilogue.output import Epilogue
from gemmsmith.epilogue.values import Value, Varies, named
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.blocked import blocked_kernel
from gemmsmith.kernels.gpu.chunks import CHUNK, align_kernel
from gemmsmith.kernels.gpu.frame import Signature, Source, slot
from gemmsmith.kernels.gpu.heuristics import Gpu, choose, piece_depth, repays_aligning
from gemmsmith.kernels.gpu.product import ProductKey
from gemmsmith.kernels.gpu.sweep import sweep_kernel
from gemmsmith.kernels.gpu.target import PORTABLE_DOT, Target
from gemmsmith.kernels.gpu.tiled import Tiled, tiled_kernel
from gemmsmith.problem import Access, Product, Sweep, element_of
from gemmsmith.sizes import ceil_div, power_of_two, round_up

_ZERO_POINTS = ("a_zero_point", "b_zero_point")


@dataclass(frozen=True)
class Run:
    """One launch of a kernel. `arrays` has the place of each of its slots among the schedule's arrays."""

    source: Source
    groups: int
    sizes: list[int]
    arrays: tuple[int, ...]
    outputs: int


@dataclass
class Schedule:
    """Runs over the problem's arrays, which scratch arrays of these sizes and dtypes follow."""

    given: int
    runs: list[Run] = field(default_factory=list)
    scratch: list[tuple[int, DType]] = field(default_factory=list)

    def borrow(self, size: int, dtype: DType) -> int:
        self.scratch.append((size, dtype))
        return self.given + len(self.scratch) - 1


def _run(
    source: Source,
    batch: tuple[int, ...],
    accesses: tuple[Access, ...],
    arrays: tuple[int, ...],
    outputs: int = 1,
    **numbers: int,
) -> Run:
    numbers = {"pieces": 1, **numbers}
    blocks = {f"blocks_{axis}": ceil_div(numbers[axis], numbers[f"block_{axis}"]) for axis in "mn"}
    groups = prod(batch) * numbers["pieces"] * prod(blocks.values())
    if groups >= 1 << 31:
        raise ValueError(f"this needs {groups} work-groups, and a launch has at most 2**31; split the batch")
    return Run(source, groups, source.sizes(numbers | blocks, batch, accesses), arrays, outputs)


def _dense(name: str, dtype: DType, batch: tuple[int, ...], rows: int, pitch: int) -> Access:
    steps = (prod(batch[axis + 1 :]) * rows * pitch * (size > 1) for axis, size in enumerate(batch))
    return Access(name, dtype, (*steps, pitch, 1))


def _dense_axis(access: Access) -> str | None:
    """For an operand whose columns run along K. An axis of size 1, with its stride of 0, is never stepped along."""
    return "column" if access.column_stride == 1 else "row" if access.row_stride == 1 else None


def sweep_run(
    problem: Sweep, gpu: Gpu, arrays: tuple[int, ...], summed: Value | None = None, **numbers: int
) -> Run:
    threads, kept = gpu.group_size, problem.outputs[0].varies if problem.reduces else None
    slots = tuple(slot(x, "column" if x.column_stride == 1 else None) for x in problem.accesses)
    signature = Signature(gpu.target, slots, len(problem.batch), len(problem.outputs))
    source = sweep_kernel(signature, threads, problem.results, kept, summed)
    # Each thread takes several elements, as long as that leaves enough threads to fill the device.
    elements = problem.count * problem.rows * problem.columns
    each = max(1, min(64 if problem.reduces else 16, elements // (8 * threads * gpu.units)))
    goes_down = kept is Varies.BY_COLUMN
    across = min(threads, power_of_two(problem.columns if goes_down else max(problem.columns // each, 1)))
    across = max(across, min(32, threads, power_of_two(problem.columns)))
    block_m, block_n = threads // across * (each if goes_down else 1), across * (1 if goes_down else each)
    numbers |= {"m": problem.rows, "n": problem.columns, "block_m": block_m, "block_n": block_n}
    return _run(
        source,
        problem.batch,
        problem.accesses,
        arrays,
        len(problem.outputs),
        threads_across=across,
        **numbers,
    )


def aligned_pitch(size: int) -> int:
    return round_up(size, CHUNK)


def align_run(
    batch: tuple[int, ...], rows: int, columns: int, source: Access, gpu: Gpu, arrays: tuple[int, int]
) -> tuple[Run, Access]:
    """The run that copies bytes into rows that start on chunks, and how to walk its copy."""
    out, source = (
        _dense("out", UINT8, batch, rows, aligned_pitch(columns)),
        replace(source, name="source", dtype=UINT8),
    )
    dense, threads = _dense_axis(source), gpu.group_size
    kernel = align_kernel(
        Signature(gpu.target, (slot(out, "column"), slot(source, dense)), len(batch)), threads
    )
    across = min(
        power_of_two(ceil_div(columns, CHUNK)), max(threads // 32, 1) if dense == "row" else min(threads, 64)
    )
    blocks = {"block_m": threads // across, "block_n": across * CHUNK, "threads_across": across}
    return _run(kernel, batch, (out, source), arrays, 1, m=rows, n=columns, **blocks), out


@dataclass(frozen=True)
class _Operand:
    """An operand with its lines as rows and K as columns, whichever side it is."""

    access: Access
    lines: int
    array: int
    starts_aligned: bool

    @property
    def is_transposed(self) -> bool:
        return _dense_axis(self.access) == "row"

    @property
    def is_aligned(self) -> bool:
        if _dense_axis(self.access) is None or not self.starts_aligned:
            return False
        strides = (self.access.transposed() if self.is_transposed else self.access).strides
        return not any(stride % CHUNK for stride in strides[:-1])

    def aligned(self, schedule: Schedule, problem: Product, gpu: Gpu) -> _Operand:
        """A copy in scratch memory, transposed if this is. Matrices that a broadcast repeats are copied once."""
        batch = tuple(
            size if step else 1 for size, step in zip(problem.batch, self.access.strides, strict=False)
        )
        source, rows, columns = self.access, self.lines, problem.k
        if self.is_transposed:
            source, rows, columns = source.transposed(), columns, rows
        array = schedule.borrow(prod(batch) * rows * aligned_pitch(columns), UINT8)
        run, copy = align_run(batch, rows, columns, source, gpu, (array, self.array))
        schedule.runs.append(run)
        strides = (copy.transposed() if self.is_transposed else copy).strides
        return _Operand(replace(self.access, strides=strides), self.lines, array, True)


def _target(gpu: Gpu, config: Blocks | Tiled) -> Target:
    return (
        replace(gpu.target, dot=PORTABLE_DOT, mma=None)
        if isinstance(config, Tiled) and config.portable
        else gpu.target
    )


def product_key(problem: Product, target: Target) -> ProductKey:
    flipped = {"row": "column", "column": "row", None: None}
    operands = (
        slot(problem.a, _dense_axis(problem.a)),
        slot(problem.b, flipped[_dense_axis(problem.b.transposed())]),
    )
    slots = (slot(problem.out), *operands, *map(slot, problem.inputs))
    return ProductKey(Signature(target, slots, len(problem.batch)), problem.epilogue, problem.result())


def product_schedule(
    problem: Product, gpu: Gpu, config: Blocks | Tiled | None, starts_aligned: tuple[bool, bool]
) -> Schedule:
    """`starts_aligned` says whether the first byte of each operand lies on a chunk."""
    schedule = Schedule(len(problem.accesses))
    if problem.packed:  # each column of B is an aligned row
        weights = replace(problem.b, strides=(*problem.b.strides[:-2], 1, aligned_pitch(problem.k)))
        problem = replace(problem, b=weights, packed=False)
    config = config or choose(problem, gpu, product_key(problem, gpu.target))
    a = _Operand(problem.a, problem.m, 1, starts_aligned[0])
    b = _Operand(problem.b.transposed(), problem.n, 2, starts_aligned[1])
    if isinstance(config, Tiled):
        a, b = (
            x.aligned(schedule, problem, gpu) if not x.is_aligned and repays_aligning(problem, x.lines) else x
            for x in (a, b)
        )
    problem = replace(problem, a=a.access, b=b.access.transposed())
    inputs = tuple(range(3, schedule.given))
    depth = piece_depth(problem, gpu, config)
    if depth >= problem.k:
        schedule.runs.append(_product_run(problem, gpu, config, a, b, (0, a.array, b.array, *inputs), depth))
        return schedule

    # Each piece of K gives a product with its zero points taken out, and a sweep sums and finishes them.
    dtype, size, terms = (
        problem.epilogue.product_dtype,
        problem.count * problem.m * problem.n,
        ceil_div(problem.k, depth),
    )
    partials, array = (
        _dense("out", dtype, problem.batch, problem.m, problem.n),
        schedule.borrow(terms * size, dtype),
    )
    zero_points = {
        index: x for index, x in zip(inputs, problem.inputs, strict=True) if x.name in _ZERO_POINTS
    }
    pieces = replace(
        problem, out=partials, inputs=tuple(zero_points.values()), epilogue=Epilogue(dtype, dtype, dtype)
    )
    schedule.runs.append(
        _product_run(pieces, gpu, config, a, b, (array, a.array, b.array, *zero_points), depth)
    )
    summed = named("partials", dtype, Varies.BY_ELEMENT)
    result = problem.epilogue.finish([summed], {x.name: element_of(x) for x in problem.inputs})
    reads, results = (
        (replace(partials, name=summed.name), *problem.inputs),
        (stored(result, problem.out.dtype),),
    )
    finishing = Sweep(problem.batch, problem.m, problem.n, (problem.out,), reads, results, reduces=False)
    schedule.runs.append(
        sweep_run(finishing, gpu, (0, array, *inputs), summed, terms=terms, term_stride=size)
    )
    return schedule


def _product_run(
    problem: Product,
    gpu: Gpu,
    config: Blocks | Tiled,
    a: _Operand,
    b: _Operand,
    arrays: tuple[int, ...],
    depth: int,
) -> Run:
    key = product_key(problem, _target(gpu, config))
    numbers = {"m": problem.m, "n": problem.n, "k": problem.k, "piece_k": depth}
    numbers |= {"wants_row_sums": int(problem.b_offset)}
    numbers |= {
        "pieces": max(ceil_div(problem.k, depth), 1),
        "out_piece": problem.count * problem.m * problem.n,
    }
    if isinstance(config, Tiled):
        source = tiled_kernel(key, config, (a.is_aligned, b.is_aligned))
        numbers |= {"block_m": config.block_m, "block_n": config.block_n}
    else:
        threads = min(gpu.group_size, 64)
        down = min(power_of_two(ceil_div(problem.m, config.m0)), 4, threads)
        across = min(threads // down, power_of_two(ceil_div(problem.n, config.n0)))
        source = blocked_kernel(key, config, threads)
        numbers |= {
            "block_m": threads // across * config.m0,
            "block_n": across * config.n0,
            "threads_across": across,
        }
    return _run(source, problem.batch, problem.accesses, arrays, 1, **numbers)
