"""The tiled kernel's epilogue.

What varies only by row or only by column is computed once, into tables in local memory. Results then go through
local memory too, a fragment of a warp's rows at a time, so that neighbouring threads store neighbouring bytes.
"""

from __future__ import annotations

from itertools import groupby

from gemmsmith.epilogue.values import Value, Varies, hoistable, inputs_of
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.code import word_of
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.printer import type_of
from gemmsmith.kernels.gpu.product import ProductKey, exact, hoist_uniform
from gemmsmith.kernels.gpu.warps import FRAGMENT, WARP, Line, Share, Step

_SUM_BYTES = 4


def _pitch(result: Value, columns: int) -> int:
    """The bytes of a warp's staged row, padded so that its rows fall in different banks."""
    size = result.dtype.itemsize
    return columns * size + max(CHUNK, 8 * size)


def _table_bytes(result: Value, varies: Varies, lines: int) -> int:
    return lines * (_SUM_BYTES + sum(value.dtype.itemsize for value in hoistable(result, varies)))


def output_bytes(result: Value, block_m: int, block_n: int, warps_m: int, warps_n: int) -> int:
    tables = _table_bytes(result, Varies.BY_ROW, block_m) + _table_bytes(result, Varies.BY_COLUMN, block_n)
    return tables + warps_m * warps_n * FRAGMENT * _pitch(result, block_n // warps_n)


class TileOutput:
    """Made before the main loop, so that the parameters have arrived by its end."""

    def __init__(self, frame: Frame, key: ProductKey, step: Step, warps: int):
        self.frame, self.code, self.key, self.step = frame, frame.code, key, step
        self.width = step.b.fragments * FRAGMENT
        self.pitch = _pitch(key.result, self.width)
        self._free = warps * FRAGMENT * self.pitch
        self._fetched: dict[Share, dict[str, dict[Value, str]]] = {step.a: {}, step.b: {}}
        for share, fetched in self._fetched.items():
            side = share.tile.side
            inputs = [x for x in inputs_of(*hoistable(key.result, side.varies)) if x.name in frame.slots]
            for first in range(0, share.tile.lines, frame.threads):
                line = f"THREAD + {first}"
                fetched[line] = dict(zip(inputs, map(frame.printer(line, line, {}), inputs), strict=True))

    def _table(self, type_: str, size: int) -> str:
        self._free += size
        return self.code.let(f"LOCAL {type_} *", "table", f"(LOCAL {type_} *)(memory + {self._free - size})")

    def store(self) -> None:
        code, a, b = self.code, self.step.a, self.step.b
        sums = {share: self._share_sums(share) for share in (a, b)}
        code("BARRIER;")
        self.uniform = hoist_uniform(self.frame, self.key)
        self.tables = {share: self._fill_tables(share, sums[share]) for share in (a, b)}
        code("BARRIER;")
        by_column = {line: self._look_up(b, line) for line in b.lines}
        code(f"LOCAL uchar *staged = memory + warp * {FRAGMENT * self.pitch};")
        for fragment, rows in groupby(a.lines, lambda line: line.fragment):
            if fragment:
                self.step.synchronize_warp()
            for row in rows:
                self._stage_row(row, by_column)
            self.step.synchronize_warp()
            self._write(fragment)

    def _share_sums(self, share: Share) -> str:
        table = self._table("uint", _SUM_BYTES * share.tile.lines)
        has_sums, sums = self.step.sums(share)
        with self.code.block(f"if ({has_sums} && {share.reports_sums})"):
            for line, total in sums.items():
                self.code(f"{table}[{share.index(line)}] = {total};")
        return table

    def _fill_tables(self, share: Share, sums: str) -> dict[Value, str]:
        key, side, lines = self.key, share.tile.side, share.tile.lines
        values = hoistable(key.result, side.varies)
        tables = {value: self._table(type_of(value.dtype), value.dtype.itemsize * lines) for value in values}
        for line, fetched in self._fetched[share].items():
            with self.code.block(f"if ({line} < {lines})"):
                known = {**self.uniform, **fetched, side.sums(key.epilogue): exact(key, f"{sums}[{line}]")}
                for value, computed in self.frame.hoist([key.result], side.varies, line, known).items():
                    self.code(f"{tables[value]}[{line}] = {computed};")
        return tables

    def _look_up(self, share: Share, line: Line) -> dict[Value, str]:
        tables, let = self.tables[share], self.code.let
        return {x: let(type_of(x.dtype), "hoisted", f"{table}[{share.index(line)}]") for x, table in tables.items()}

    def _stage_row(self, row: Line, by_column: dict[Line, dict[Value, str]]) -> None:
        key, a, b = self.key, self.step.a, self.step.b
        of_row, results = self._look_up(a, row), {}
        for column, of_column in by_column.items():
            raw = exact(key, self.step.accumulators[row, column])
            known = {**self.uniform, **of_row, **of_column, key.epilogue.raw: raw}
            results[column] = self.frame.printer(a.index(row), b.index(column), known)(key.result)

        # A thread's columns are neighbours in twos, or in fours where B was transposed. Narrow ones go together.
        order = sorted(b.lines, key=lambda x: (x.fragment, x.member, x.half)) if b.tile.transposed else b.lines
        size = key.result.dtype.itemsize
        run = max(min(4 if b.tile.transposed else 2, 4 // size), 1)
        start = f"staged + {a.within(row)} * {self.pitch}"
        for first in range(0, len(order), run):
            values = [results[column] for column in order[first : first + run]]
            type_, value = type_of(key.result.dtype), values[0]
            if run > 1:
                type_ = "uint" if run * size == 4 else "ushort"
                value = word_of([f"{each} & {(1 << 8 * size) - 1}" for each in values], 8 * size)
            self.code(f"*(LOCAL {type_} *)({start} + ({b.index(order[first])} - {b.first}) * {size}) = {value};")

    def _write(self, fragment: int) -> None:
        """In aligned chunks if the block has only whole ones, and else one element at a time."""
        frame, dtype = self.frame, self.key.result.dtype
        per_chunk = CHUNK // dtype.itemsize
        skew = f"((size_t){frame.pointer('out')} | {frame['out_row']} * {dtype.itemsize}) % {CHUNK}"
        with self.code.block(f"if ({frame['out_column']} == 1 && columns % {per_chunk} == 0 && {skew} == 0)"):
            self._copy_out(fragment, "uint4", per_chunk, "1", unroll=FRAGMENT)
        with self.code.block("else"):
            self._copy_out(fragment, type_of(dtype), 1, frame["out_column"], unroll=4)

    def _copy_out(self, fragment: int, type_: str, run: int, column_stride: str, unroll: int) -> None:
        """Each thread moves `run` elements at a time."""
        frame, code, size = self.frame, self.code, self.key.result.dtype.itemsize
        across = min(self.width // run, WARP)
        down, top, left = WARP // across, self.step.a.start(fragment), self.step.b.first
        row, column = (
            code.let("int", "row", f"lane / {across}"),
            code.let("int", "column", f"lane % {across} * {run}"),
        )
        row_start = frame.in_block("out", f"{top} + {row}", None)
        corner = f"{row_start} + (first_column + {left} + {column}) * {column_stride}"
        target = code.let(f"GLOBAL {type_of(self.key.result.dtype)} *", "target", corner)
        left_over = f"rows - {top}" if down <= FRAGMENT else f"min(rows - {top}, {FRAGMENT})"
        with code.loop("below", 0, FRAGMENT, down, unroll) as below:
            for further in range(0, self.width, across * run):
                source = f"staged + ({row} + {below}) * {self.pitch} + ({column} + {further}) * {size}"
                with code.block(f"if ({below} < {left_over} - {row} && {left} + {column} + {further} < columns)"):
                    code(f"*(GLOBAL {type_} *)({target} + {further} * {column_stride}) = *(LOCAL {type_} *)({source});")
            code(f"{target} += {down} * {frame['out_row']};")
