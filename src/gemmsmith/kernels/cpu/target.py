"""What a CPU offers the kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmsmith.dtypes import FLOAT32, INT8, INT16, UINT8, DType


@dataclass(frozen=True)
class Dot:
    """An instruction that adds `ways` neighbouring products into each 32-bit lane, and never saturates.

    Two ways multiply int16, to which bytes are widened first. Four ways multiply bytes.
    One way multiplies float32, to which anything that meets a float is widened first.
    """

    ways: int
    mixed_signs: bool = False  # takes only unsigned × signed, in that order
    intrinsic: str | None = None  # None spells it in portable IR
    accumulates: bool = False  # whether the intrinsic takes the accumulator, as its first argument
    rounds_to_half: bool = False  # after each step, so that the steps must keep their order

    def __post_init__(self) -> None:
        if self.ways not in (1, 2, 4) or (self.mixed_signs and self.ways != 4):
            raise ValueError(f"no such dot instruction: {self}")

    @property
    def is_float(self) -> bool:
        return self.ways == 1

    @property
    def element_bytes(self) -> int:
        return 4 // self.ways

    def partner(self, kept: DType, other: DType) -> DType:
        """The dtype to recode `other` to, so that it can meet `kept`."""
        if self.is_float:
            return FLOAT32
        return (INT8 if kept == UINT8 else UINT8) if self.mixed_signs else other

    def storage(self, dtype: DType) -> Storage:
        """For panels of `dtype` that the instruction takes as they are."""
        return Storage(INT16 if self.ways == 2 else dtype, self.ways)

    def packed_storage(self, dtype: DType) -> Storage:
        """For packed weights, before anything is known of the other operand."""
        return Storage(dtype if self.is_float else self.partner(UINT8, dtype), self.ways)


@dataclass(frozen=True)
class Storage:
    """How a panel holds a column of B: in groups of `ways` neighbours along K."""

    dtype: DType
    ways: int

    @property
    def group_bytes(self) -> int:
        return self.ways * self.dtype.itemsize


@dataclass(frozen=True)
class Recoding:
    """One dtype read as another: as float32 by widening, or as the other kind of byte by flipping the top bit."""

    source: DType
    target: DType

    @property
    def shift(self) -> int:
        """What that adds to each value."""
        return 0 if self.target in (self.source, FLOAT32) else 128 if self.target == UINT8 else -128

    @property
    def signed(self) -> bool:
        return self.target == INT8


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_masks: bool  # loads and stores can leave out any bytes
    dot: Dot

    @property
    def lanes(self) -> int:
        return self.vector_bytes // 4

    @property
    def panel_vectors(self) -> int:
        """The width of a panel of B. Six rows of accumulators this wide leave registers for the operands."""
        return self.registers // 8

    @property
    def panel_width(self) -> int:
        return self.panel_vectors * self.lanes

    @property
    def wants_streams(self) -> bool:
        """Whether memory comes fastest as several long runs side by side, and not as one that is prefetched.

        So it is on Zen 3 and not on Zen 5. The width of their vectors tells such generations apart.
        """
        return self.vector_bytes < 64

    def for_floats(self, sums_in_half: bool = False) -> Target:
        return replace(self, dot=Dot(1, rounds_to_half=sums_in_half))


def describe(triple: str, cpu: str, features: frozenset[str], absent: Sequence[str] = ()) -> Target:
    """The best target for a CPU with these LLVM features."""
    vector_bytes, registers, dot = 16, 32, Dot(2)
    if "avx512bw" in features:
        vector_bytes, dot = 64, Dot(2, intrinsic="llvm.x86.avx512.pmaddw.d.512")
    elif "avx2" in features:
        vector_bytes, registers, dot = 32, 16, Dot(2, intrinsic="llvm.x86.avx2.pmadd.wd")
    elif triple.startswith("x86_64"):
        registers, dot = 16, Dot(2, intrinsic="llvm.x86.sse2.pmadd.wd")
    if ("avx512vnni" if vector_bytes == 64 else "avxvnni") in features:
        dot = Dot(4, True, f"llvm.x86.avx512.vpdpbusd.{8 * vector_bytes}", accumulates=True)
    listed = ",".join([*(f"-{name}" for name in absent), *(f"+{name}" for name in sorted(features))])
    return Target(triple, cpu, listed, vector_bytes, registers, vector_bytes == 64, dot)
