"""The register-blocked product of some rows of A with one panel of B."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, reduce
from itertools import product
from operator import add

from gemmsmith.kernels.cpu import vectors
from gemmsmith.kernels.cpu.code import I8, I32, I64, POINTER, Code, Reg, Variable, new_module, vector
from gemmsmith.kernels.cpu.target import Target

# Tiles of up to this many rows use B faster than it arrives. For taller ones, asking ahead only costs slots.
_WAITS_FOR_MEMORY = 4
_PREFETCH_BYTES = 2048
_BUSY_ACCUMULATORS = 8


@dataclass(frozen=True)
class Tiles:
    """A family of micro-kernels: one for each size up to `rows` × `vectors`, so that edges waste nothing."""

    target: Target
    rows: int
    vectors: int
    a_signed: bool
    b_signed: bool
    b_group_bytes: int
    a_stride: int = 0  # if it is always the same, which spares the loop its address arithmetic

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
    """Functions `(a, a_stride, panel, groups, tile)` that fill an int32 tile whose rows are `tiles.width` long."""
    module = new_module(tiles.target)
    for name, (rows, count) in zip(tiles.names, tiles.sizes, strict=True):
        with Code(module, tiles.target, name, [POINTER, I64, POINTER, I64, POINTER]) as code:
            _multiply(code, tiles, rows, count)
    return str(module)


def _multiply(code: Code, tiles: Tiles, rows: int, count: int) -> None:
    a, a_stride, panel, groups, tile = code.arguments
    lanes, a_stride = code.target.lanes, code.integer(tiles.a_stride or a_stride)
    lane_vector, vector_bytes = vector(I32, lanes), lanes * tiles.b_group_bytes

    def add_group(accumulators: list[list[Variable]], group: Reg) -> None:
        places = [panel + (group * count + index) * vector_bytes for index in range(count)]
        if tiles.b_group_bytes == 4:
            columns = [place.load(lane_vector) for place in places]
        else:
            columns = [vectors.as_operand(place.load(vector(I8, vector_bytes)), tiles.b_signed) for place in places]
        for row, own in enumerate(accumulators):
            repeated = (a + a_stride * row + group * 4).load(I32).splat(lanes)
            for acc, operand in zip(own, columns, strict=True):
                acc.set(vectors.dot(acc.get(), repeated, tiles.a_signed, operand, tiles.b_signed))

    # A small tile takes several groups at once, each into accumulators of its own, to hide their latency.
    unroll = max(min(_BUSY_ACCUMULATORS // (rows * count), 4), 1)
    zero = code.constant(0, lane_vector)
    sets = [[[Variable(zero) for _ in range(count)] for _ in range(rows)] for _ in range(unroll)]
    whole = groups - groups % unroll
    with code.loop(0, whole, unroll) as group:
        if rows <= _WAITS_FOR_MEMORY:
            for line in range(0, unroll * count * vector_bytes, 64):
                vectors.prefetch(panel + group * count * vector_bytes + (_PREFETCH_BYTES + line))
        for offset, accumulators in enumerate(sets):
            add_group(accumulators, group + offset)
    if unroll > 1:
        with code.loop(whole, groups) as group:
            add_group(sets[0], group)
    for row, index in product(range(rows), range(count)):
        total = reduce(add, (accumulators[row][index].get() for accumulators in sets))
        (tile + 4 * (row * tiles.width + index * lanes)).store(total)
