"""A warp's share of a tile, and the two ways in which it can multiply.

A warp is 32 threads. It owns fragments of 16 lines of each operand. In each 16 × 16 square of results, thread
`4 * g + t` owns member g of both halves of the rows, and members 2t and 2t + 1 of both halves of the columns.
That is the layout of `mma.sync`. The portable step keeps to it, and needs no thread to run in step with another.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import chain, product

from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.code import operands
from gemmsmith.kernels.gpu.fragments import FRAGMENT, join_line_sum, line_within, load_fragment, meet_warp
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.product import A
from gemmsmith.kernels.gpu.target import Mma, spelled
from gemmsmith.kernels.gpu.tiles import Tile


@dataclass(frozen=True)
class Line:
    """One of a thread's rows or columns."""

    fragment: int
    half: int
    member: str


class Share:
    """A warp's fragments of one operand.

    The `peers` warps that read the same lines divide the summing of them. Each sums its first fragments, and
    numbers its fragments differently, so that the main loop needs no branch for this.
    """

    def __init__(self, frame: Frame, tile: Tile, warp: str, warps: int, peer: str, peers: int):
        self.tile, self.signed = tile, tile.side.is_signed(frame)
        self.fragments = tile.lines // warps // FRAGMENT
        self.summed = max(self.fragments // peers, 1)
        self.reports_sums = f"{peer} < {self.fragments // self.summed}"
        self.first = frame.code.let("int", f"{tile.side.name}_first", f"{warp} * {self.fragments * FRAGMENT}")
        self._turn = frame.code.let("int", f"{tile.side.name}_turn", f"{peer} * {self.summed} & {self.fragments - 1}")
        members = ["lane_g"] if tile.side is A else ["2 * lane_t", "2 * lane_t + 1"]
        self.lines = [Line(*each) for each in product(range(self.fragments), (0, 1), members)]

    def start(self, fragment: int) -> str:
        """The tile's line at which a fragment begins."""
        low, high = fragment % self.summed, fragment - fragment % self.summed
        return f"({self.first} + ({high} ^ {self._turn}) * {FRAGMENT} + {low * FRAGMENT})"

    def within(self, line: Line) -> str:
        return line_within(self.tile, line.half, line.member)

    def index(self, line: Line) -> str:
        return f"{self.start(line.fragment)} + {self.within(line)}"


class Step(ABC):
    """A thread's accumulators, and a way to add a stage's products to them."""

    def __init__(self, frame: Frame, a: Share, b: Share):
        self.frame, self.code, self.a, self.b = frame, frame.code, a, b
        self.accumulators = {pair: self.code.let("uint", "acc", 0) for pair in product(a.lines, b.lines)}

    @abstractmethod
    def sums(self, share: Share) -> tuple[str, dict[Line, str]]:
        """Which threads have the finished sums of the warp's part of the lines, and those sums."""

    def synchronize_warp(self) -> None:
        """Let a warp's threads see what each other wrote to local memory."""
        self.code("BARRIER;")


class DotStep(Step):
    """Each thread reads its own lines and uses the target's dot product."""

    def __init__(self, frame: Frame, a: Share, b: Share):
        super().__init__(frame, a, b)
        self._sums = {
            share: {line: self.code.let("uint", "sum", 0) for line in share.lines if line.fragment < share.summed}
            for share in (a, b)
        }

    def multiply(self, stage: str) -> None:
        code, a, b = self.code, self.a, self.b
        # Unrolled, this tempts compilers to unpack more bytes than there are registers for.
        with code.loop("chunk", 0, a.tile.row_chunks) as chunk, code.loop("byte", 0, CHUNK, 4) as byte:
            words = {}
            for share, line in chain(product([a], a.lines), product([b], b.lines)):
                address = f"memory + {stage} + {share.tile.place(share.index(line), chunk)} + {byte}"
                words[share, line] = code.let("uint", "word", f"*(LOCAL uint *)({address})")
                if line in self._sums[share]:
                    code.add_bytes(self._sums[share][line], words[share, line], share.signed)
            for (row, column), acc in self.accumulators.items():
                code.dot(acc, words[a, row], a.signed, words[b, column], b.signed)

    def sums(self, share: Share) -> tuple[str, dict[Line, str]]:
        return "lane_t == 0" if share is self.a else "lane_g == 0", self._sums[share]


class MmaStep(Step):
    """The warp reads fragments with `ldmatrix` and multiplies them on tensor cores.

    It takes `depth` of K at a time, in two sets of registers that take turns to be loaded and multiplied.
    """

    def __init__(self, frame: Frame, a: Share, b: Share, mma: Mma):
        super().__init__(frame, a, b)
        let, self.depth = self.code.let, mma.k
        self._spelling = spelled(mma.spelling, a.signed, b.signed)
        self._sums = {
            x: {Line(*each): let("uint", "sum", 0) for each in product(range(x.summed), (0, 1), ["lane_g"])}
            for x in (a, b)
        }
        # [turn][share, fragment][half of the lines][half of the depth]
        self._words = [
            {
                (x, fragment): [[let("uint", "word", 0) for _ in range(2)] for _ in range(2)]
                for x in (a, b)
                for fragment in range(x.fragments)
            }
            for _ in range(2)
        ]

    def load(self, turn: int, stage: str, step: int) -> None:
        """Read one step of a stage into a set of registers."""
        for (share, fragment), halves in self._words[turn].items():
            load_fragment(self.frame, share.tile, share.start(fragment), stage, step, halves)

    def synchronize_warp(self) -> None:
        meet_warp(self.code)

    def multiply(self, turn: int, sums_rows: bool) -> None:
        """Add one set of registers to the accumulators, and to the sums of B's columns."""
        a, b, words = self.a, self.b, self._words[turn]
        text = f"{self._spelling} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
        column_pairs = list(zip(b.lines[::2], b.lines[1::2], strict=True))
        for fragment, rows in enumerate(zip(a.lines[::2], a.lines[1::2], strict=True)):
            low, high = words[a, fragment]
            # Going to and fro lets each instruction reuse an operand of the one before.
            for columns in column_pairs[:: -1 if fragment % 2 else 1]:
                inputs = [low[0], high[0], low[1], high[1], *words[b, columns[0].fragment][columns[0].half]]
                outputs = [self.accumulators[pair] for pair in product(rows, columns)]
                self.code.ptx(text, operands("+r", *outputs), operands("r", *inputs))
        for share in (a, b) if sums_rows else (b,):
            for line, total in self._sums[share].items():
                for word in words[share, line.fragment][line.half]:
                    self.code.add_bytes(total, word, share.signed)

    def sums(self, share: Share) -> tuple[str, dict[Line, str]]:
        for total in self._sums[share].values():
            join_line_sum(self.code, total)
        return "lane_t == 0", self._sums[share]
