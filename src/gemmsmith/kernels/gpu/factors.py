"""A warp's fragments of any dtype, as the factors that its tensor cores take."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from gemmsmith.kernels.gpu.arithmetic import Arithmetic, parts_of
from gemmsmith.kernels.gpu.code import Element
from gemmsmith.kernels.gpu.fragments import gather_pairs, line_within, load_fragment
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.parts import split_pair
from gemmsmith.kernels.gpu.reals import Reals, packed_pair
from gemmsmith.kernels.gpu.tiles import Tile

type Fragment = list[list[list[str]]]  # words, by part, half of the lines, and half of the depth


class Factors:
    """For the fragments that begin at the lines `starts` of a tile."""

    def __init__(self, frame: Frame, tile: Tile, arithmetic: Arithmetic, starts: Sequence[str]):
        self.frame, self.code, self.tile, self.arithmetic, self.starts = frame, frame.code, tile, arithmetic, starts
        self.parts = parts_of(frame.slots[tile.side.name].dtype)
        lines = (self._line(start, half) for start, half in product(starts, (0, 1)))
        self._reals = Reals(frame, tile.side, arithmetic, lines)

    def _line(self, start: str, half: int) -> str:
        return f"{start} + {line_within(self.tile, half, 'lane_g')}"

    def declare(self) -> Fragment:
        return [[[self.code.let("uint", "word", 0) for _ in range(2)] for _ in range(2)] for _ in range(self.parts)]

    def load(self, index: int, stage: str, step: int, fragment: Fragment | None = None) -> Fragment:
        """One instruction's depth of a fragment, into the registers given or into new ones."""
        code, start, fragment = self.code, self.starts[index], fragment or self.declare()
        if self.tile.itemsize == self.arithmetic.factor_bytes:
            load_fragment(self.frame, self.tile, start, stage, step, fragment[0])
            return fragment
        for (half, later), pair in gather_pairs(self.frame, self.tile, start, stage, step).items():
            words = self._converted(pair, self._line(start, half))
            for part, word in zip(fragment, words, strict=True):
                code(f"{part[half][later]} = {word};")
        return fragment

    def _converted(self, pair: list[Element], line: str) -> list[str]:
        """A word for each part."""
        if self.arithmetic.ptx_types[1] == "f16":
            return [self._reals.halves(pair[0], pair[1], line)]
        reals = [self._reals(element, line) for element in pair]
        return split_pair(self.code, *reals) if self.parts > 1 else [packed_pair(self.code, "bf16", *reals)]


def as_a(part: list[list[str]]) -> list[str]:
    """In the order in which a matrix instruction takes its left operand."""
    low, high = part
    return [low[0], high[0], low[1], high[1]]
