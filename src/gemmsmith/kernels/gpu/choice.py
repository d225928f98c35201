"""A way to compute a product."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gemmsmith.dtypes import FLOAT32, INT64
from gemmsmith.epilogue.output import EXACT_DEPTH
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.operands import Copy, Operand, dense_access
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.problem import Product
from gemmsmith.records import fields_of, record_from
from gemmsmith.sizes import ceil_div, round_up


@dataclass(frozen=True)
class Portable:
    """As `config=`, leaves the choice open, but among the kernels that any OpenCL device can run."""


Config = Blocks | FewRows | Tiled | Hopper
_COPIES = {copy.name.lower(): copy for copy in Copy}


@dataclass(frozen=True)
class Way:
    """As `config=`, forces a kernel, about how many `pieces` K is cut into, and how each operand is copied first.

    K is still cut as exactness and accuracy need, and the kernel gets fewer stages if its epilogue needs their room.
    """

    kernel: Config
    pieces: int = 1
    copy_a: str = "none"
    copy_b: str = "none"

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Config):
            raise TypeError(f"Way's kernel is {self.kernel!r}; pass the config of a GPU kernel")
        if type(self.pieces) is not int or self.pieces < 1:
            raise ValueError(f"Way's pieces is {self.pieces!r}; use 1 or more")
        for name, copy in {"copy_a": self.copy_a, "copy_b": self.copy_b}.items():
            if not isinstance(copy, str) or copy not in _COPIES:
                raise ValueError(f"Way's {name} is {copy!r}; use one of {', '.join(_COPIES)}")

    @property
    def copies(self) -> tuple[Copy, Copy]:
        return _COPIES[self.copy_a], _COPIES[self.copy_b]

    def fields(self) -> dict[str, Any]:
        return vars(self) | fields_of(self.kernel)

    @staticmethod
    def read(fields: Mapping[str, Any], kernels: Iterable[type]) -> Way:
        rest = dict(fields)
        own = {name: rest.pop(name) for name in ("pieces", "copy_a", "copy_b") if name in rest}
        return Way(record_from(rest, kernels), **own)


type Request = Config | Way | Portable | None

_PIECE_MULTIPLE = 256
# In a longer chain of positive terms, roundings no longer cancel. Tensor cores and `FewRows` add several at a time.
_FLOAT_CHAIN, _FLOAT_PIECE = 1 << 13, 1 << 16


@dataclass(frozen=True)
class Choice:
    """With a `piece_k` below K, each piece leaves its sums in scratch memory, and a sweep finishes them."""

    config: Config
    piece_k: int
    copies: tuple[Copy, Copy] = (Copy.NONE, Copy.NONE)

    def copied(self, operands: tuple[Operand, Operand]) -> tuple[Operand, Operand]:
        """As the product reads them."""
        return operands[0].after(self.copies[0]), operands[1].after(self.copies[1])


def unfinished(problem: Product) -> Product:
    """The product for one piece of a split K. It only takes out the zero points, and its result is dense."""
    out = dense_access("out", problem.epilogue.product_dtype, problem.batch, problem.m, problem.n)
    return replace(problem, out=out, inputs=problem.zero_points, epilogue=problem.epilogue.unfinished())


def piece_depth(
    problem: Product, wanted_pieces: int = 1, is_one_chain: bool = False, multiple: int = _PIECE_MULTIPLE
) -> int:
    """K is also cut to keep sums accurate, and because kernels count a piece's bytes in 32 bits."""
    of_floats = _FLOAT_CHAIN if is_one_chain else _FLOAT_PIECE
    longest = {INT64: EXACT_DEPTH, FLOAT32: of_floats}.get(problem.epilogue.product_dtype, 1 << 30)
    if problem.sums_in_half:
        longest, wanted_pieces = 1 << 30, 1
    pieces = max(ceil_div(problem.k, longest - longest % multiple), wanted_pieces, 1)
    return round_up(max(ceil_div(problem.k, pieces), 1), multiple)
