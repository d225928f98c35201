"""The three product kernels, and the choice among them."""

from __future__ import annotations

from dataclasses import dataclass

from gemmsmith.dtypes import BYTES, DType
from gemmsmith.kernels.cpu.target import Target
from gemmsmith.problem import Product
from gemmsmith.sizes import power_of_two

FEW_ROWS = 4
MOST_FLOAT_ROWS = 64
_USUAL_FLOAT_ROWS = 24
_TINY_FLOAT_DEPTH = 16
_CACHED_BYTES = 16 << 20
_BYTES_PER_ROW = 1 << 20


@dataclass(frozen=True, kw_only=True, repr=False)
class Config:
    """A field that is left as it is, is chosen by the heuristic.

    With `swapped`, the kernel computes `b.mT @ a.mT`, so that block_m runs along N. Up to `threads` share the work,
    and each may take one of K's `pieces`. A task computes block_m × block_n results, block_k steps of K at a time:
    these are rounded up to whole vectors or panels, and held to what the kernel's sums and accuracy allow.
    """

    swapped: bool | None = None
    threads: int = 0
    pieces: int = 0
    block_n: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name == "swapped":
                if value is not None and type(value) is not bool:
                    raise TypeError(f"{type(self).__name__}'s swapped is {value!r}; pass True, False or None")
            elif type(value) is not int or value < 0:
                raise ValueError(f"{type(self).__name__}'s {name} is {value!r}; use a whole number, or 0 to leave it")

    def __repr__(self) -> str:
        given = (f"{name}={value}" for name, value in vars(self).items() if value or value is False)
        return f"{type(self).__name__}({', '.join(given)})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Blocked(Config):
    """As `config=`, forces the general kernel, which packs B into panels."""

    block_m: int = 0
    block_k: int = 0


@dataclass(frozen=True, kw_only=True, repr=False)
class FewRows(Config):
    """As `config=`, forces the kernel that reads B in place, once for every few rows of A."""

    block_k: int = 0


@dataclass(frozen=True, kw_only=True, repr=False)
class Tiny(Config):
    """As `config=`, forces the kernel that keeps B in registers. K must be small."""

    block_m: int = 0


KERNELS = (Blocked, FewRows, Tiny)


def _tiny_depth(problem: Product, target: Target) -> int:
    """The greatest K for which one vector of B's columns stays in registers, or nearly so."""
    return _TINY_FLOAT_DEPTH if problem.is_float else target.registers // 2 * target.dot.ways


def tiny_width(problem: Product, target: Target) -> int:
    """The most columns that the kernel for tiny matrices takes at a time."""
    vectors = min(target.registers // power_of_two(problem.k), target.panel_vectors) if problem.is_float else 1
    return target.lanes * vectors


def check(problem: Product, target: Target, config: object) -> None:
    if config is None:
        return
    if not isinstance(config, KERNELS):
        raise TypeError(f"config is {config!r}, which is not for the CPU; use a record from gemmsmith.cpu")
    if problem.packed and isinstance(config, FewRows | Tiny):
        raise ValueError(f"config is {config!r}, which cannot read packed weights; use Blocked()")
    if problem.sums_in_half and isinstance(config, FewRows):
        raise ValueError(f"config is {config!r}, which cannot sum in float16; use Blocked()")
    if isinstance(config, Tiny) and problem.k > (most := _tiny_depth(problem, target)):
        raise ValueError(f"config is {config!r}, but K is {problem.k}; it takes at most {most} here")
    if config.swapped and not _can_transpose(problem):
        raise ValueError(f"config is {config!r}, but packed or widened weights must stay on the right; unset swapped")


def _b_bytes(problem: Product) -> int:
    return problem.k * problem.n * problem.b.dtype.itemsize


def exceeds_cache(problem: Product) -> bool:
    """Whether one matrix of B is likely to come from memory on every call."""
    return _b_bytes(problem) > _CACHED_BYTES


def a_exceeds_cache(problem: Product) -> bool:
    """The same for all of A, whose batch may be the parts of a split K."""
    return problem.count * problem.m * problem.k * problem.a.dtype.itemsize > _CACHED_BYTES


def packs_as_columns(dtype: DType, n: int, target: Target) -> bool:
    """Panels of so few floats would be mostly padding. Plain columns also leave the choice of kernel open."""
    return dtype not in BYTES and n <= target.lanes // 2


def _most_rows_in_place(problem: Product, target: Target) -> int:
    """Up to this many rows, B is better read where it lies than packed."""
    n, k = problem.n, problem.k
    if problem.b.row_stride == 1:
        if k < 32 and n > target.lanes:  # such short columns would leave most of each vector empty
            return 0
        # Each result is summed across a vector, which a deep K must repay.
        return min(max(k // 12, FEW_ROWS), _USUAL_FLOAT_ROWS) if problem.is_float else FEW_ROWS
    if not problem.is_float:
        return FEW_ROWS
    if n <= 2 * target.lanes or k <= 4:  # mostly padding, or mostly moving sums
        return 0
    if k < 128 or n < 2 * target.panel_width:
        return FEW_ROWS
    if not exceeds_cache(problem):
        return _USUAL_FLOAT_ROWS // 2
    # In place, waiting for memory overlaps the products. That makes up for more trips of the sums to the cache,
    # and the less of B any cache holds, for more rows.
    return min(max(_b_bytes(problem) // _BYTES_PER_ROW, _USUAL_FLOAT_ROWS), MOST_FLOAT_ROWS)


def _can_transpose(problem: Product) -> bool:
    """Only B can be packed or widened."""
    return not (problem.packed or (problem.is_float and problem.b.dtype in BYTES))


def wants_transposing(problem: Product, target: Target) -> bool:
    """Kernels are vectorised along rows of the result, and only rows can be few."""
    if not _can_transpose(problem):
        return False
    m, n, few = problem.m, problem.n, FEW_ROWS
    if problem.is_float:  # more columns than these fill their vectors, and repay turning A
        most = _USUAL_FLOAT_ROWS if problem.a.row_stride == 1 else target.lanes * 3 // 4
        few = max(few, min(most, _most_rows_in_place(problem.transposed(), target)))
    if n <= few and m > (n if problem.is_float else few) and problem.k >= 64 * n:
        return True
    return problem.out.row_stride == 1 and problem.out.column_stride != 1 and m >= 16


def choose(problem: Product, target: Target) -> Config:
    if problem.packed or problem.sums_in_half:
        return Blocked()
    is_tiny = problem.k <= _tiny_depth(problem, target) and problem.n <= tiny_width(problem, target)
    if is_tiny and (problem.is_float or (problem.count > 1 and problem.a.column_stride in (0, 1))):
        return Tiny()
    return FewRows() if problem.m <= _most_rows_in_place(problem, target) else Blocked()
