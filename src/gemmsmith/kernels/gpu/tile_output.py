"""The tiled kernel's epilogue.

What varies only by row or only by column is computed once, into tables in local memory. Results then go through
local memory too, a fragment of each warp's rows at a time, so that they leave in whole chunks of whole rows.
"""

from __future__ import annotations

from itertools import groupby

from gemmsmith.epilogue.values import Value, Varies, hoistable, inputs_of
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.code import word_of
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.printer import type_of
from gemmsmith.kernels.gpu.product import ProductKey, exact, hoist_uniform
from gemmsmith.kernels.gpu.warps import FRAGMENT, Line, Share, Step

_SUM_BYTES = 4


def _pitch(key: ProductKey, block_n: int) -> int:
    """The bytes of a staged row, padded so that a warp's rows fall in different banks."""
    size = key.result.dtype.itemsize
    return block_n * size + max(CHUNK, 8 * size)


def _table_bytes(key: ProductKey, varies: Varies, lines: int) -> int:
    return lines * (_SUM_BYTES + sum(value.dtype.itemsize for value in hoistable(key.result, varies)))


def output_bytes(key: ProductKey, block_m: int, block_n: int, warps_m: int) -> int:
    tables = _table_bytes(key, Varies.BY_ROW, block_m) + _table_bytes(key, Varies.BY_COLUMN, block_n)
    return tables + 2 * warps_m * FRAGMENT * _pitch(key, block_n)


class TileOutput:
    """Made before the main loop, so that the parameters have arrived by its end."""

    def __init__(self, frame: Frame, key: ProductKey, step: Step, warps_m: int):
        self.frame, self.code, self.key, self.step = frame, frame.code, key, step
        self.pitch, self.staged_rows = _pitch(key, step.b.tile.lines), warps_m * FRAGMENT
        self._free = 2 * self.staged_rows * self.pitch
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
        for fragment, rows in groupby(a.lines, lambda line: line.fragment):
            # Two buffers take turns, so one barrier for each fragment is enough.
            staged = f"(memory + {fragment % 2 * self.staged_rows * self.pitch})"
            for row in rows:
                self._stage_row(staged, row, by_column)
            code("BARRIER;")
            self._write(staged, fragment)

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
        return {
            x: let(type_of(x.dtype), "hoisted", f"{table}[{share.index(line)}]")
            for x, table in tables.items()
        }

    def _stage_row(self, staged: str, row: Line, by_column: dict[Line, dict[Value, str]]) -> None:
        key, a, b = self.key, self.step.a, self.step.b
        of_row, results = self._look_up(a, row), {}
        for column, of_column in by_column.items():
            raw = exact(key, self.step.accumulators[row, column])
            known = {**self.uniform, **of_row, **of_column, key.epilogue.raw: raw}
            results[column] = self.frame.printer(a.index(row), b.index(column), known)(key.result)

        # A thread's columns are neighbours in twos, or in fours where B was transposed. Narrow ones go together.
        order = (
            sorted(b.lines, key=lambda x: (x.fragment, x.member, x.half)) if b.tile.transposed else b.lines
        )
        size = key.result.dtype.itemsize
        run = max(min(4 if b.tile.transposed else 2, 4 // size), 1)
        start = f"{staged} + (warp_m * {FRAGMENT} + {a.within(row)}) * {self.pitch}"
        for first in range(0, len(order), run):
            values = [results[column] for column in order[first : first + run]]
            type_, value = type_of(key.result.dtype), values[0]
            if run > 1:
                type_ = "uint" if run * size == 4 else "ushort"
                value = word_of([f"{each} & {(1 << 8 * size) - 1}" for each in values], 8 * size)
            self.code(f"*(LOCAL {type_} *)({start} + ({b.index(order[first])}) * {size}) = {value};")

    def _block_row(self, staged_row: str, column: str, fragment: int) -> str:
        """The row of the block that a staged element is from. It depends on the warp that staged it."""
        a, b = self.step.a, self.step.b
        warp_m, warp_n = f"{staged_row} / {FRAGMENT}", f"{column} / {b.fragments * FRAGMENT}"
        return self.code.let("int", "row", f"{a.start(fragment, warp_m, warp_n)} + {staged_row} % {FRAGMENT}")

    def _write(self, staged: str, fragment: int) -> None:
        """Aligned, whole chunks where the block has only those, and else one element at a time."""
        frame, code, dtype = self.frame, self.code, self.key.result.dtype
        across, per_chunk = self.step.b.tile.lines, CHUNK // dtype.itemsize
        skew = f"((size_t){frame.pointer('out')} | {frame['out_row']} * {dtype.itemsize})"
        is_chunked = f"{frame['out_column']} == 1 && columns % {per_chunk} == 0 && {skew} % {CHUNK} == 0"
        for header, type_, width in (f"if ({is_chunked})", "uint4", per_chunk), ("else", type_of(dtype), 1):
            count = self.staged_rows * across // width
            with code.block(header), code.loop("turn", 0, count, frame.threads, unroll=4) as turn:
                number = code.let("uint", "number", f"{turn} + THREAD")
                staged_row = code.let("uint", "staged_row", f"{number} / {across // width}")
                column = code.let("uint", "column", f"{number} % {across // width} * {width}")
                row = self._block_row(staged_row, column, fragment)
                source = f"{staged} + {staged_row} * {self.pitch} + {column} * {dtype.itemsize}"
                target = frame.in_block("out", row, column if width == 1 else None)
                if width > 1:
                    target = f"({target} + first_column + {column})"
                with code.block(f"if ({number} < {count} && {row} < rows && {column} < columns)"):
                    code(f"*(GLOBAL {type_} *){target} = *(LOCAL {type_} *)({source});")
