"""How an operand lies in memory, and how a copy of it would."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod

from gemmsmith.dtypes import INT32, UINT8, UINT16, DType
from gemmsmith.kernels.gpu.arithmetic import PARTS
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.product import A, B, Side
from gemmsmith.problem import Access, Product
from gemmsmith.sizes import batch_strides, power_of_two, round_up

CACHE_LINE = 128
_SHORT_RUN = 16
PARTS_NAME = "parts"
_BITS = {dtype.itemsize: dtype for dtype in (UINT8, UINT16, INT32)}


class Copy(enum.Enum):
    """What is done to an operand before the product reads it."""

    NONE = enum.auto()
    ALIGNED = enum.auto()  # into aligned rows
    ALONG_K = enum.auto()  # into aligned rows that run along K
    PARTS = enum.auto()  # float32, into an array of aligned rows for each of its parts


def dense_access(name: str, dtype: DType, batch: tuple[int, ...], rows: int, pitch: int) -> Access:
    return Access(name, dtype, (*batch_strides(batch, rows * pitch), pitch, 1))


def as_bits(access: Access, name: str) -> Access:
    """So that dtypes of one size share the kernels that only move them."""
    return replace(access, name=name, dtype=_BITS[access.dtype.itemsize])


def alignment_of(access: Access) -> int:
    """Of every row, up to a cache line, if the first is on one. Rows that are not dense have none."""
    steps = (*access.strides[:-1], access.plane_gap)
    return gcd(CACHE_LINE, *(step * access.dtype.itemsize for step in steps)) if access.column_stride == 1 else 1


def scratch_pitch(length: int, dtype: DType) -> int:
    """In elements. Rows that straddle cache lines take twice the requests to read."""
    size = length * dtype.itemsize
    return (round_up(size, CACHE_LINE) if size > CACHE_LINE else max(power_of_two(size), CHUNK)) // dtype.itemsize


def packed_pitch(length: int, dtype: DType) -> int:
    """In elements. Weights are kept, so they are padded beyond a chunk only by a sixteenth."""
    size = length * dtype.itemsize
    pitches = (round_up(size, CACHE_LINE >> halvings) for halvings in range(3))
    return next((pitch for pitch in pitches if pitch - size <= size // 16), round_up(size, CHUNK)) // dtype.itemsize


@dataclass(frozen=True)
class Operand:
    """Matrices of `rows` runs of `columns` elements, which `access` walks. Those that a broadcast repeats count once.

    If these are the first of several parts, the others follow, and `whole` is what they were split from.
    """

    side: Side
    access: Access
    batch: tuple[int, ...]
    rows: int
    columns: int
    is_transposed: bool  # from the product's own view of it
    starts_aligned: bool
    whole: Operand | None = None

    @staticmethod
    def of(side: Side, problem: Product, starts_aligned: bool) -> Operand:
        access, rows, columns = (problem.a, problem.m, problem.k) if side is A else (problem.b, problem.k, problem.n)
        batch = tuple(size if step else 1 for size, step in zip(problem.batch, access.strides, strict=False))
        operand = Operand(side, access, batch, rows, columns, False, starts_aligned)
        return operand.turned() if (side.dense_axis(access) or side.k_axis) == "row" else operand

    @staticmethod
    def result_of(problem: Product, starts_aligned: bool) -> Operand:
        result = Operand(A, problem.out, problem.batch, problem.m, problem.n, False, starts_aligned)
        return result.turned() if A.dense_axis(problem.out) == "row" else result

    def turned(self) -> Operand:
        """The same elements, seen as runs along the other axis."""
        swapped = {"rows": self.columns, "columns": self.rows, "is_transposed": not self.is_transposed}
        return replace(self, access=self.access.transposed(), **swapped)  # type: ignore[arg-type]

    @property
    def runs_along_k(self) -> bool:
        return self.is_transposed == (self.side is B)

    @property
    def is_dense(self) -> bool:
        return self.access.column_stride == 1

    @property
    def has_short_runs(self) -> bool:
        """Across K, so that a copy would better run along it."""
        return not self.runs_along_k and self.columns <= _SHORT_RUN

    @cached_property
    def alignment(self) -> int:
        """Of every run, up to a cache line. A start that is on a chunk is taken to be on a line.

        Only runs that follow one another count as aligned, so that all but the last can be read in whole chunks.
        """
        goes_forward = self.rows <= 1 or self.access.row_stride > 0
        return alignment_of(self.access) if goes_forward and self.starts_aligned else 1

    @property
    def itemsize(self) -> int:
        return self.access.dtype.itemsize

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.itemsize for stride in self.access.strides)

    @property
    def parts(self) -> int:
        return PARTS if self.whole else 1

    @property
    def is_aligned(self) -> bool:
        return self.alignment >= CHUNK

    @cached_property
    def size(self) -> int:
        """In bytes."""
        return self.parts * prod(self.batch) * self.rows * self.columns * self.itemsize

    @property
    def padded_size(self) -> int:
        """The bytes of one part of a copy."""
        return prod(self.batch) * self.rows * self.byte_strides[-2]

    @property
    def oriented(self) -> Access:
        return self.access.transposed() if self.is_transposed else self.access

    @property
    def in_product(self) -> Access:
        return (self.whole or self).oriented

    def source_of(self, copy: Copy) -> Operand:
        """Seen as the runs that a copy makes its rows."""
        along_k = copy is Copy.ALONG_K or (copy is Copy.PARTS and self.has_short_runs)
        return self.turned() if along_k and not self.runs_along_k else self

    def after(self, copy: Copy) -> Operand:
        if copy is Copy.PARTS:
            return self._in_parts
        return self if copy is Copy.NONE else self._aligned if copy is Copy.ALIGNED else self._along_k

    def _copied(self, name: str, dtype: DType) -> Operand:
        access = dense_access(name, dtype, self.batch, self.rows, scratch_pitch(self.columns, dtype))
        return replace(self, access=access, starts_aligned=True)

    @cached_property
    def _aligned(self) -> Operand:
        return self._copied(self.access.name, self.access.dtype)

    @cached_property
    def _in_parts(self) -> Operand:
        return replace(self.source_of(Copy.PARTS)._copied(PARTS_NAME, UINT16), whole=self)

    @cached_property
    def _along_k(self) -> Operand:
        return self.source_of(Copy.ALONG_K)._aligned
