"""Packing B into panels.

A panel is up to `width` columns, in whole vectors. Each 32-bit lane holds a group: `ways` neighbours along K.

    panel 0:  k 0-3 of columns 0, 1, 2, ... | k 4-7 of columns 0, 1, 2, ... | ...
    panel 1:  the same for the next `width` columns; the last has only the vectors that it needs

K and N are padded with raw zeros. Weights from `pack_rhs` are panels of bytes, then each column's sum as int64.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from gemmsmith.epilogue.output import EXACT_DEPTH
from gemmsmith.kernels.cpu import vectors
from gemmsmith.kernels.cpu.code import I8, I16, I32, I64, Reg, Variable, vector
from gemmsmith.kernels.cpu.finishing import add_piece
from gemmsmith.kernels.cpu.target import Recoding, Target
from gemmsmith.kernels.cpu.task import Matrix, Slot, Source, Task, Walk
from gemmsmith.sizes import round_up


@dataclass(frozen=True)
class Panels:
    """The panels of a block of `columns`, each with room for `groups` groups."""

    start: Reg
    groups: Reg
    columns: Reg
    width: int
    group_bytes: int  # 4, or 2 for pairs that are kept as bytes

    def vectors_at(self, column: Reg) -> Reg:
        return (self.columns - column).min(self.width).ceil_div(self.start.code.target.lanes)

    def step_at(self, column: Reg) -> Reg:
        """The bytes from one group to the next, in the panel that begins at `column`."""
        return self.vectors_at(column) * (self.start.code.target.lanes * self.group_bytes)

    def at(self, column: Reg, group: Reg | int) -> Reg:
        return self.start + column * self.groups * self.group_bytes + self.step_at(column) * group

    def store(self, address: Reg, operand: Reg) -> None:
        address.store(operand if self.group_bytes == 4 else operand.viewed(I16).resized(I8))


def load_groups(b: Matrix, recoding: Recoding, width: int, depth: Reg | None, count: Reg | None) -> list[Reg]:
    """The dot operands for the first group of `width` columns of a row-major B, of which `count` exist."""
    target = b.start.code.target
    rows = []
    for way in range(target.dot.ways):
        own = count if depth is None else (depth > way).select(count or depth.like(width), 0)
        rows.append(vectors.load_bytes(b.at(way, 0), width, recoding, own, b.gap))
    parts = vectors.interleave(rows, target.lanes * target.dot.ways)
    return [vectors.as_operand(part, recoding.signed) for part in parts]


def pack(b: Matrix, depth: Reg, recoding: Recoding, panels: Panels, first_group: Reg | int, sums: Reg) -> None:
    """Pack `depth` rows of B from `first_group` on, and store their int32 column sums."""
    packer = _pack_transposed if b.walk is Walk.ALONG_COLUMNS else _pack_plain
    packer(b, depth, recoding, panels, b.start.code.integer(first_group), sums)


# Rows of B read side by side. More would keep the sums in registers longer, but outrun the prefetchers.
_BAND = 16


def _pack_plain(b: Matrix, depth: Reg, recoding: Recoding, panels: Panels, first_group: Reg, sums: Reg) -> None:
    code = b.start.code
    lanes, ways = code.target.lanes, code.target.dot.ways
    zero = code.constant(0, vector(I32, lanes))

    def pack_panel(top: Reg, column: Reg, count: Reg | None) -> None:
        places = [sums + (column + start) * 4 for start in range(0, panels.width, lanes)]
        partial = [Variable(top.equals(0).select(zero, place.load(zero.type))) for place in places]
        for offset, rows in code.chunks((depth - top).min(_BAND), ways):
            corner = b.from_corner(top + offset, column)
            operands = load_groups(corner, recoding, panels.width, rows, count)
            address = panels.at(column, first_group + (top + offset) // ways)
            for index, (operand, total) in enumerate(zip(operands, partial, strict=True)):
                total.set(vectors.add_groups(total.get(), operand, recoding.signed))
                with code.when(code.constant(index) < (len(places) if count is None else panels.vectors_at(column))):
                    panels.store(address + index * lanes * panels.group_bytes, operand)
        for place, total in zip(places, partial, strict=True):
            place.store(total.get())

    with code.loop(0, depth.max(1), _BAND) as top:
        for column, count in code.chunks(panels.columns, panels.width):
            pack_panel(top, column, count)


def _pack_transposed(b: Matrix, depth: Reg, recoding: Recoding, panels: Panels, first_group: Reg, sums: Reg) -> None:
    code = b.start.code
    lanes, ways = code.target.lanes, code.target.dot.ways
    with code.loop(0, panels.columns, lanes) as column:
        panel = column - column % panels.width
        start, step = (panels.at(panel, first_group) + (column - panel) * panels.group_bytes, panels.step_at(panel))
        # Columns past the edge repeat the last one. Nothing reads their results.
        sources = [b.at(0, (column + lane).min(panels.columns - 1)) for lane in range(lanes)]
        partial = [Variable(code.constant(0, vector(I32, lanes))) for _ in range(4)]
        for top, count in code.chunks(depth, lanes * ways):
            loaded = (vectors.load_bytes(source + top, lanes * ways, recoding, count) for source in sources)
            for source in sources:  # short rows end before the hardware has begun to prefetch them
                vectors.prefetch(source + top + b.column_stride * lanes)
            square = [vectors.as_operand(each, recoding.signed) for each in loaded]
            for index, operand in enumerate(vectors.interleave(square, lanes)):
                total = partial[index % len(partial)]
                total.set(vectors.add_groups(total.get(), operand, recoding.signed))
                with code.when(code.constant(index * ways) < (count or lanes * ways)):
                    panels.store(start + (top // ways + index) * step, operand)
        (sums + column * 4).store(partial[0].get() + partial[1].get() + partial[2].get() + partial[3].get())


def packed_size(target: Target, k: int, n: int) -> tuple[int, int]:
    """The offset of the column sums in one matrix of packed weights, and its size in bytes."""
    sums = round_up(round_up(k, target.dot.ways) * round_up(n, target.lanes), 64)
    return sums, sums + 8 * round_up(n, target.panel_width)


def packed_panels(task: Task, weights: Reg) -> tuple[Panels, Reg]:
    """A task's panels in one matrix of packed weights, and their column sums."""
    target = task.code.target
    groups = task["k"].ceil_div(target.dot.ways)
    start = weights + task.first_column * groups * target.dot.ways
    sums = weights + task["packed_sums"] + task.first_column * 8
    return Panels(start, groups, task.columns, target.panel_width, target.dot.ways), sums


@cache
def weights_kernel(target: Target, slots: tuple[Slot, ...], recoding: Recoding) -> Source:
    """The kernel behind `pack_rhs`."""
    task = Task(target, slots)
    code = task.code
    with task.each_item() as arrays:
        panels, totals = packed_panels(task, arrays["out"].start)
        with code.loop(0, task["k"].max(1), EXACT_DEPTH) as top:
            b, sums = arrays["b"].from_corner(top, task.first_column), task.area("column_sums")
            pack(b, (task["k"] - top).min(EXACT_DEPTH), recoding, panels, top // target.dot.ways, sums)
            with code.loop(0, task.columns, target.lanes) as column:
                add_piece(totals + column * 8, I64, sums + column * 4, target.lanes, top.equals(0))
    return task.source()
