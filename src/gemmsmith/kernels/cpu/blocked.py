"""The general product: a block of B packed into L2, and tiles of A's rows run across it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from gemmsmith.kernels.cpu import panels, rows
from gemmsmith.kernels.cpu.code import I32, I64, POINTER, Reg
from gemmsmith.kernels.cpu.finishing import Finisher, ProductKey, add_piece
from gemmsmith.kernels.cpu.microkernel import Tiles
from gemmsmith.kernels.cpu.panels import Panels
from gemmsmith.kernels.cpu.task import Matrix, Source, Task, Walk, contiguous


@dataclass(frozen=True)
class Variant:
    tiles: Tiles
    packed: bool  # B comes from `pack_rhs`
    copies_a: bool  # else the micro-kernel reads A where it lies
    in_pieces: bool  # K is taken `block_k` at a time, and summed in the scratch


@cache
def blocked_kernel(key: ProductKey, variant: Variant) -> Source:
    task = Task(key.target, key.slots)
    with task.each_item() as arrays:
        block = _Block(key, variant, task, arrays)
        if variant.in_pieces:
            with task.code.loop(0, task["k"].max(1), task["block_k"]) as top:
                block.multiply(top, (task["k"] - top).min(task["block_k"]))
        else:
            block.multiply(task.code.constant(0), task["k"])
    return task.source()


class _Block:
    """One task's block of one product."""

    def __init__(self, key: ProductKey, variant: Variant, task: Task, arrays: Mapping[str, Matrix]):
        self.key, self.variant, self.task, self.code = key, variant, task, task.code
        self.a, self.b, self.tiles = arrays["a"], arrays["b"], variant.tiles
        self.finisher = Finisher(key, task, arrays, self.tiles.width)
        self.sum_type = key.total_type if variant.in_pieces else I32

    def multiply(self, top: Reg, depth: Reg) -> None:
        """Take in `depth` of K from `top` on, and finish the result if that is the last."""
        task, code, height = self.task, self.code, self.tiles.rows
        self.top, self.depth = top, depth
        self.is_first, self.is_last = top.equals(0), top + depth >= task["k"]
        b = self._ready_b()
        band = rows.BAND_ROWS if self.a.walk is Walk.ALONG_COLUMNS else task.rows
        with code.loop(0, task.rows, band) as band_row:
            band_rows = (task.rows - band_row).min(band)
            a = self.a.from_corner(task.first_row + band_row, top)
            if a.walk is Walk.ALONG_COLUMNS:
                turned = contiguous(task.area("band"), task["copy_stride"], 1)
                rows.untranspose(a, band_rows, depth, turned)
                a = turned
            with code.loop(0, band_rows, height) as row:
                self._multiply_rows(a.from_corner(row, 0), band_row + row, (band_rows - row).min(height), b)

    def _ready_b(self) -> Panels:
        task, code, ways = self.task, self.code, self.key.target.dot.ways
        if self.variant.packed:
            block, sums = panels.packed_panels(task, self.b.start)
            with code.when(self.is_last):
                self.finisher.prepare_columns(sums, I64)
            return block
        block = Panels(task.area("panels"), self.depth.ceil_div(ways), task.columns, self.tiles.width, 4)
        source, sums = self.b.from_corner(self.top, task.first_column), task.area("column_sums")
        # The thread's notes say which block its scratch holds.
        held, held_columns = task.note(0), task.note(1)
        is_stale = code.emit("icmp_unsigned", "!=", held.load(POINTER), source.start)
        with code.when(is_stale | held_columns.load().differs(task.columns) | int(self.variant.in_pieces)):
            panels.pack(source, self.depth, self.key.b, block, 0, sums)
            held.store(source.start)
            held_columns.store(task.columns)
        if self.variant.in_pieces:
            totals, lanes = task.area("column_totals"), self.key.target.lanes
            with code.loop(0, task.columns, lanes) as column:
                add_piece(
                    totals + column * self.key.total_bytes, self.sum_type, sums + column * 4, lanes, self.is_first
                )
            sums = totals
        with code.when(self.is_last):
            self.finisher.prepare_columns(sums, self.sum_type)
        return block

    def _ready_rows(self, a: Matrix, first: Reg, count: Reg) -> tuple[Matrix, Reg]:
        """The rows as the micro-kernel reads them, and the address of their sums."""
        task, code, height = self.task, self.code, self.tiles.rows
        sums, copy = task.area("row_sums"), None
        if self.variant.copies_a:
            copy = contiguous(task.area("rows"), task["copy_stride"], self.key.target.dot.element_bytes)
        # Unwanted sums are left as they are: the epilogue multiplies them by zero.
        with code.when(task["wants_row_sums"].differs(0) | int(self.variant.copies_a)):
            rows.scan(a, count, height, self.depth, self.key.a, copy, sums)
        if self.variant.in_pieces:
            totals = task.area("row_totals") + first * self.key.total_bytes
            add_piece(totals, self.sum_type, sums, height, self.is_first)
            sums = totals
        return copy or a, sums

    def _multiply_rows(self, a: Matrix, first: Reg, count: Reg, b: Panels) -> None:
        task, code, width, ways = self.task, self.code, self.tiles.width, self.key.target.dot.ways
        a, row_sums = self._ready_rows(a, first, count)
        with code.loop(0, task.columns, width) as column:
            raw = contiguous(task.area("tile"), 4 * width, 4)
            panel = b.at(column, self.top // ways if self.variant.packed else 0)
            function = task.callee((count - 1) * self.tiles.vectors + b.vectors_at(column) - 1)
            code.call_address(function, a.start, a.row_stride, panel, self.depth.ceil_div(ways), raw.start)
            if self.variant.in_pieces:
                size = self.key.total_bytes
                totals = contiguous(task.area("totals"), task["block_n"] * size, size).from_corner(first, column)
                with code.loop(0, count) as row:
                    add_piece(totals.at(row, 0), self.sum_type, raw.at(row, 0), width, self.is_first)
                raw = totals
            with code.when(self.is_last):
                self.finisher.finish(first, count, column, raw, row_sums, self.sum_type)
