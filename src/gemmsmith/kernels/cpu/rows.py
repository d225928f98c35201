"""Making rows of A ready for the dot instruction, and summing them."""

from __future__ import annotations

from gemmsmith.kernels.cpu import vectors
from gemmsmith.kernels.cpu.code import I8, I32, Reg, Variable, vector
from gemmsmith.kernels.cpu.target import Recoding
from gemmsmith.kernels.cpu.task import Matrix

# A transposed A is turned this many rows at a time: whole squares, and whole tiles of any height in use.
BAND_ROWS = 48
_SQUARE = 16


def scan(a: Matrix, rows: Reg, height: int, depth: Reg, recoding: Recoding, copy: Matrix | None, sums: Reg) -> None:
    """Store the int32 sums of up to `height` rows, and copy the rows as dot operands padded to whole vectors."""
    code = a.start.code
    target = code.target
    step = target.lanes * target.dot.ways
    # Rows past the edge repeat the last one. Nothing reads their results.
    starts = [a.at((rows - 1).min(row), 0) for row in range(height)]
    partial = [Variable(code.constant(0, vector(I32, target.lanes))) for _ in starts]
    for column, count in code.chunks(depth, step):
        for row, (start, total) in enumerate(zip(starts, partial, strict=True)):
            raw = vectors.load_bytes(start + (column * a.gap if a.gap else column), step, recoding, count, a.gap)
            operand = vectors.as_operand(raw, recoding.signed)
            total.set(vectors.add_groups(total.get(), operand, recoding.signed))
            if copy is not None:
                copy.at(row, column).store(operand)
    for first in range(0, height, target.lanes):
        (sums + 4 * first).store(vectors.totals([total.get() for total in partial[first : first + target.lanes]]))


def untranspose(a: Matrix, rows: Reg, depth: Reg, copy: Matrix) -> None:
    """Copy the bytes of a column-major A to a row-major buffer, which has room for whole squares."""
    code = a.start.code
    with code.loop(0, depth, _SQUARE) as column:
        starts = [a.at(0, (column + index).min(depth - 1)) for index in range(_SQUARE)]
        for row, count in code.chunks(rows, _SQUARE):
            square = [vectors.load(start + row, vector(I8, _SQUARE), count) for start in starts]
            for index, turned in enumerate(vectors.interleave(square, _SQUARE)):
                copy.at(row + index, column).store(turned)
