"""A way to compute a product."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from gemmsmith.dtypes import INT64
from gemmsmith.epilogue.output import EXACT_DEPTH
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.operands import Copy, Operand
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.problem import Product
from gemmsmith.sizes import ceil_div, round_up

Config: TypeAlias = Blocks | Tiled | Hopper

_PIECE_MULTIPLE = 256


@dataclass(frozen=True)
class Choice:
    """With a `piece_k` below K, each piece leaves its sums in scratch memory, and a sweep finishes them."""

    config: Config
    piece_k: int
    copies: tuple[Copy, Copy] = (Copy.NONE, Copy.NONE)

    def copied(self, operands: tuple[Operand, Operand]) -> tuple[Operand, Operand]:
        """As the product reads them."""
        return operands[0].after(self.copies[0]), operands[1].after(self.copies[1])


def piece_depth(problem: Product, wanted_pieces: int = 1) -> int:
    """K is also cut to keep wide sums exact, and because kernels count a piece's steps in 32 bits."""
    longest = EXACT_DEPTH if problem.epilogue.product_dtype == INT64 else 1 << 30
    pieces = max(ceil_div(problem.k, longest), wanted_pieces, 1)
    return round_up(max(ceil_div(problem.k, pieces), 1), _PIECE_MULTIPLE)
