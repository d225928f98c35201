"""Batches of small matrices: one vector of columns, and each row finished straight from its registers."""

from __future__ import annotations

from functools import cache

from gemmsmith.kernels.cpu import vectors
from gemmsmith.kernels.cpu.code import I32, Reg, vector
from gemmsmith.kernels.cpu.finishing import Finisher, ProductKey
from gemmsmith.kernels.cpu.panels import load_groups
from gemmsmith.kernels.cpu.task import Matrix, Source, Task, Walk


@cache
def tiny_kernel(key: ProductKey, groups: int, is_whole: bool) -> Source:
    """For K of at most `groups` groups, and exactly that if `is_whole`. All of a block of B stays in registers."""
    task = Task(key.target, key.slots)
    code, lanes, ways = task.code, key.target.lanes, key.target.dot.ways
    zero, depth = code.constant(0, vector(I32, lanes)), None if is_whole else task["k"]
    with task.each_item() as arrays:
        b = _load_b(key, arrays["b"].from_corner(0, task.first_column), groups, depth, task.columns)
        column_sums = zero
        for operand in b:
            column_sums = vectors.add_groups(column_sums, operand, key.b.signed)
        finisher = Finisher(key, task, arrays, lanes)
        columns = finisher.compute_columns(0, column_sums)
        with code.loop(0, task.rows) as row:
            a = arrays["a"].from_corner(task.first_row + row, 0)
            line = vectors.as_operand(vectors.load_bytes(a.start, groups * ways, key.a, depth, a.gap), key.a.signed)
            raw = row_sum = zero  # the row's sum is in every lane
            for group, operand in enumerate(b):
                repeated = line.shuffled([group] * lanes)
                raw = vectors.dot(raw, repeated, key.a.signed, operand, key.b.signed)
                row_sum = vectors.add_groups(row_sum, repeated, key.a.signed)
            finisher.finish_row(row, 0, raw, row_sum, columns)
    return task.source()


def _load_b(key: ProductKey, b: Matrix, groups: int, depth: Reg | None, columns: Reg) -> list[Reg]:
    lanes, ways = key.target.lanes, key.target.dot.ways
    if b.walk is not Walk.ALONG_COLUMNS:
        corners = {top: b.from_corner(top, 0) for top in range(0, groups * ways, ways)}
        return [load_groups(x, key.b, lanes, depth and depth - top, columns)[0] for top, x in corners.items()]
    starts = (b.at(0, (columns - 1).min(lane)) for lane in range(lanes))
    loaded = (vectors.load_bytes(start, groups * ways, key.b, depth) for start in starts)
    return vectors.interleave([vectors.as_operand(each, key.b.signed) for each in loaded], lanes)
