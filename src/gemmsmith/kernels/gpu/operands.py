"""How an operand lies in memory, and how a copy of it would."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod

from gemmsmith.dtypes import DType
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.product import A, B, Side
from gemmsmith.problem import Access, Product
from gemmsmith.sizes import batch_strides, power_of_two, round_up

CACHE_LINE = 128


class Copy(enum.Enum):
    """What is done to an operand before the product reads it."""

    NONE = enum.auto()
    ALIGNED = enum.auto()  # into aligned rows
    ALONG_K = enum.auto()  # into aligned rows that run along K


def dense_access(name: str, dtype: DType, batch: tuple[int, ...], rows: int, pitch: int) -> Access:
    return Access(name, dtype, (*batch_strides(batch, rows * pitch), pitch, 1))


def scratch_pitch(size: int) -> int:
    """Rows that straddle cache lines take twice the requests to read."""
    return round_up(size, CACHE_LINE) if size > CACHE_LINE else max(power_of_two(size), CHUNK)


def packed_pitch(size: int) -> int:
    """Weights are kept, so they are padded beyond a chunk only by a sixteenth."""
    pitches = (round_up(size, CACHE_LINE >> halvings) for halvings in range(3))
    return next((pitch for pitch in pitches if pitch - size <= size // 16), round_up(size, CHUNK))


@dataclass(frozen=True)
class Operand:
    """Matrices of `rows` runs of `columns` bytes, which `access` walks. Those that a broadcast repeats count once."""

    side: Side
    access: Access
    batch: tuple[int, ...]
    rows: int
    columns: int
    is_transposed: bool  # from the product's own view of it
    starts_aligned: bool

    @staticmethod
    def of(side: Side, problem: Product, starts_aligned: bool) -> Operand:
        access, rows, columns = (problem.a, problem.m, problem.k) if side is A else (problem.b, problem.k, problem.n)
        batch = tuple(size if step else 1 for size, step in zip(problem.batch, access.strides, strict=False))
        operand = Operand(side, access, batch, rows, columns, False, starts_aligned)
        return operand.turned() if (side.dense_axis(access) or side.k_axis) == "row" else operand

    def turned(self) -> Operand:
        """The same bytes, seen as runs along the other axis."""
        swapped = {"rows": self.columns, "columns": self.rows, "is_transposed": not self.is_transposed}
        return replace(self, access=self.access.transposed(), **swapped)  # type: ignore[arg-type]

    @property
    def runs_along_k(self) -> bool:
        return self.is_transposed == (self.side is B)

    @property
    def is_dense(self) -> bool:
        return self.access.column_stride == 1

    @cached_property
    def alignment(self) -> int:
        """Of every run, up to a cache line. A start that is on a chunk is taken to be on a line."""
        return gcd(CACHE_LINE, *self.access.strides[:-1]) if self.is_dense and self.starts_aligned else 1

    @property
    def is_aligned(self) -> bool:
        return self.alignment >= CHUNK

    @cached_property
    def size(self) -> int:
        return prod(self.batch) * self.rows * self.columns

    @property
    def copied_size(self) -> int:
        """With its runs padded."""
        return prod(self.batch) * self.rows * scratch_pitch(self.columns)

    @property
    def in_product(self) -> Access:
        return self.access.transposed() if self.is_transposed else self.access

    def source_of(self, copy: Copy) -> Operand:
        """Seen as the runs that a copy makes its rows."""
        return self.turned() if copy is Copy.ALONG_K and not self.runs_along_k else self

    def after(self, copy: Copy) -> Operand:
        return self if copy is Copy.NONE else self._aligned if copy is Copy.ALIGNED else self._along_k

    @cached_property
    def _aligned(self) -> Operand:
        access = dense_access(self.access.name, self.access.dtype, self.batch, self.rows, scratch_pitch(self.columns))
        return replace(self, access=access, starts_aligned=True)

    @cached_property
    def _along_k(self) -> Operand:
        return self.source_of(Copy.ALONG_K)._aligned
