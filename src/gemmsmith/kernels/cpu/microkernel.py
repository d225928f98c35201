"""The register-blocked product of some rows of A with one panel of B."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, reduce
from itertools import product
from operator import add

from gemmsmith.kernels.cpu import operands, vectors
from gemmsmith.kernels.cpu.code import I1, I64, POINTER, Code, Reg, Variable, new_module
from gemmsmith.kernels.cpu.operands import load_stored
from gemmsmith.kernels.cpu.target import Storage, Target
from gemmsmith.kernels.cpu.task import contiguous
from gemmsmith.kernels.cpu.vectors import LINE
from gemmsmith.sizes import ceil_div

# Tiles of up to this many rows use B faster than it arrives. For taller ones, asking ahead only costs slots.
_WAITS_FOR_MEMORY = 4
_BUSY_ACCUMULATORS = 8
MOST_CHAINS = 4


@dataclass(frozen=True)
class Tiles:
    """A family of micro-kernels: one for each size up to `rows` × `vectors`, so that edges waste nothing."""

    target: Target
    rows: int
    vectors: int
    a_signed: bool
    b_signed: bool
    b: Storage
    a_stride: int = 0  # if it is always the same, which spares the loop its address arithmetic
    shares_prefetching: bool = False  # tiles of any height ask for what their caller says, at its pace
    a_is_column_major: bool = False  # so that its stride is between steps of K, not between rows
    in_streams: bool = False  # groups that are taken at once lie far apart, and nothing is prefetched

    @property
    def width(self) -> int:
        return self.vectors * self.target.lanes

    @property
    def sizes(self) -> list[tuple[int, int]]:
        return [(rows + 1, count + 1) for rows in range(self.rows) for count in range(self.vectors)]

    @property
    def names(self) -> list[str]:
        return [f"tile_{rows}x{count}" for rows, count in self.sizes]


@cache
def microkernels(tiles: Tiles) -> str:
    """Functions `(a, a_stride, panel, zero_points, groups, tile, resumes, ahead, pace)`.

    Each fills a tile of 32-bit sums whose rows are `tiles.width` long, or adds to it if `resumes`.
    """
    module = new_module(tiles.target)
    for name, (rows, count) in zip(tiles.names, tiles.sizes, strict=True):
        with Code(module, tiles.target, name, [POINTER, I64, POINTER, POINTER, I64, POINTER, I1, POINTER, I64]) as code:
            _multiply(code, tiles, rows, count)
    return str(module)


def _multiply(code: Code, tiles: Tiles, rows: int, count: int) -> None:
    a, a_stride, panel, zero_points, groups, tile, resumes, ahead, pace = code.arguments
    lanes, dot, a_stride = code.target.lanes, code.target.dot, code.integer(tiles.a_stride or a_stride)
    a_matrix = contiguous(a, a_stride, 4).transposed() if tiles.a_is_column_major else contiguous(a, a_stride, 4)
    pace = pace if tiles.shares_prefetching else code.constant(LINE)
    vector_bytes, steps = lanes * tiles.b.group_bytes, tiles.b.ways // dot.ways

    def add_group(accumulators: list[list[Variable]], group: Reg) -> None:
        columns = [
            load_stored(panel + (group * count + index) * vector_bytes, tiles.b, zero_points + index * lanes * 4)
            for index in range(count)
        ]
        for step, (row, own) in product(range(steps), enumerate(accumulators)):
            repeated = a_matrix.at(row, group * steps + step).load(code.lane).splat(lanes)
            for acc, column in zip(own, columns, strict=True):
                acc.set(operands.dot(acc.get(), repeated, tiles.a_signed, column[step], tiles.b_signed))

    # A small tile takes several groups at once, each into accumulators of its own, to hide their latency.
    unroll = 1 if dot.rounds_to_half else max(min(_BUSY_ACCUMULATORS // (rows * count), MOST_CHAINS), 1)
    zero = code.zeros()
    sets = [[[Variable(zero) for _ in range(count)] for _ in range(rows)] for _ in range(unroll)]
    sums = [
        (tile + 4 * (row * tiles.width + index * lanes), [accumulators[row][index] for accumulators in sets])
        for row, index in product(range(rows), range(count))
    ]

    def add_earlier() -> None:
        with code.when(resumes):
            for place, (acc, *_) in sums:
                acc.set(acc.get() + place.load(zero.type))

    # Sums in half are defined step by step. Others are more accurate if each piece starts from zero.
    if dot.rounds_to_half:
        add_earlier()
    whole = groups - groups % unroll
    stop, step, apart = (whole // unroll, 1, whole // unroll) if tiles.in_streams else (whole, unroll, 1)
    with code.loop(0, stop, step) as group:
        if (rows <= _WAITS_FOR_MEMORY or tiles.shares_prefetching) and not tiles.in_streams:
            for line in range(ceil_div(unroll * count * vector_bytes, LINE)):
                vectors.prefetch(ahead + (group * (count * vector_bytes) // LINE + line) * pace)
        for offset, accumulators in enumerate(sets):
            add_group(accumulators, group + apart * offset)
    if unroll > 1:
        with code.loop(whole, groups) as group:
            add_group(sets[0], group)
    if not dot.rounds_to_half:
        add_earlier()
    for place, parts in sums:
        place.store(reduce(add, (acc.get() for acc in parts)))
