"""What a tuned config is filed under."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from gemmsmith.dtypes import BYTES
from gemmsmith.problem import Access, Product

_WIDEST_LOAD = 16  # bytes


class Workpiece(NamedTuple):
    """What the best way to run a product depends on. The epilogue, signs and zero points are left out on purpose."""

    dtype: str
    layout: str
    batch: int
    m: int
    n: int
    k: int


def workpiece_of(problem: Product) -> Workpiece | None:
    """None for a product that is unlike any that the tuner times."""
    of_a = _storage(problem.a, problem.m, problem.k)
    of_b = "P" if problem.packed else _storage(problem.b, problem.k, problem.n)
    if not (of_a and of_b) or problem.sums_in_half or any(problem.packings) or problem.out.column_stride not in (0, 1):
        return None
    a, b = ("int8" if each.dtype in BYTES else each.dtype.type.__name__ for each in (problem.a, problem.b))
    return Workpiece(a if a == b else f"{a}*{b}", of_a + of_b, problem.count, problem.m, problem.n, problem.k)


def _storage(access: Access, rows: int, columns: int) -> str:
    """N or T. Padding is allowed if it leaves the lines aligned as dense ones are, since that decides on copies."""
    size = access.dtype.itemsize
    for letter, along, lines, length in (("N", access, rows, columns), ("T", access.transposed(), columns, rows)):
        pitch = along.row_stride if lines > 1 else length
        is_alike = pitch >= length and gcd(pitch * size, _WIDEST_LOAD) == gcd(length * size, _WIDEST_LOAD)
        if is_alike and (along.column_stride == 1 or length == 1):
            return letter
    return ""
