"""The Arm Compute Library's packed layouts.

An operand is seen as lines that run along K: the rows of A, or the columns of B. It is cut into blocks of p0 lines by
k0 steps, padded with raw zeros. A block is stored as runs, either along K or across its lines. Each row of the packed
matrix is a strip of g0 blocks side by side, for one k0 after another:

    not interleaved:  block 0: run 0, run 1, ... | block 1: run 0, run 1, ... | ... || the next k0 steps ...
    interleaved:      run 0: of block 0, of block 1, ... | run 1: of block 0, ... | ... || the next k0 steps ...
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from gemmsmith.sizes import ceil_div, round_up

TEXEL = 4  # elements

_VECTOR_SIZES = (2, 3, 4, 8, 16)


@dataclass(frozen=True)
class Packing:
    """What the layouts of both operands come to. Strides are in elements."""

    p0: int
    k0: int
    g0: int
    interleave: bool
    along_k: bool
    as_3d: bool = False
    image: bool = False

    @property
    def run(self) -> int:
        return self.k0 if self.along_k else self.p0

    @property
    def run_stride(self) -> int:
        return self.run * self.g0 if self.interleave else self.run

    @property
    def block_stride(self) -> int:
        """Between neighbours in a strip."""
        return self.run if self.interleave else self.p0 * self.k0

    @property
    def strip_lines(self) -> int:
        return self.p0 * self.g0

    def shape(self, lines: int, k: int) -> tuple[int, int]:
        return ceil_div(lines, self.strip_lines), round_up(k, self.k0) * self.strip_lines


class _Layout:
    def _check_types(self) -> None:
        for name, value in vars(self).items():
            wanted = int if name.endswith("0") else bool
            if type(value) is not wanted:
                raise TypeError(f"{type(self).__name__}'s {name} is {value!r}; pass a Python {wanted.__name__}")
            if wanted is int and value < 1:
                raise ValueError(f"{type(self).__name__}'s {name} is {value}; use 1 or more")

    def _require(self, name: str, allowed: Collection[int], condition: str = "") -> None:
        if (value := getattr(self, name)) not in allowed:
            listed = ", ".join(map(str, allowed))
            raise ValueError(f"{type(self).__name__}'s {name} is {value}; {condition}use one of {listed}")


@dataclass(frozen=True)
class LhsLayout(_Layout):
    """Blocks of m0 rows by k0 columns, v0 of them to a strip. `as_3d` packs `(..., D, H, K)` as D * H rows."""

    m0: int
    k0: int
    v0: int
    interleave: bool
    transpose: bool
    as_3d: bool = False

    def __post_init__(self) -> None:
        self._check_types()
        self._require("m0", (2, 3, 4, 8) if self.transpose else range(2, 9), "with transpose, " * self.transpose)
        self._require("k0", _VECTOR_SIZES)

    @property
    def packing(self) -> Packing:
        return Packing(self.m0, self.k0, self.v0, self.interleave, not self.transpose, as_3d=self.as_3d)


@dataclass(frozen=True)
class RhsLayout(_Layout):
    """Blocks of k0 rows by n0 columns, h0 of them to a strip. With `image`, products read them as OpenCL texels."""

    n0: int
    k0: int
    h0: int
    interleave: bool
    transpose: bool
    image: bool = False

    def __post_init__(self) -> None:
        self._check_types()
        self._require("n0", _VECTOR_SIZES)
        self._require(
            "k0", _VECTOR_SIZES if self.transpose else (1, *_VECTOR_SIZES), "with transpose, " * self.transpose
        )
        if self.image:
            self._require("k0" if self.transpose else "n0", (4, 8, 16), "for an image, ")

    @property
    def packing(self) -> Packing:
        return Packing(self.n0, self.k0, self.h0, self.interleave, self.transpose, image=self.image)
