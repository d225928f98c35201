"""A warpgroup's main loop.

Its rows are slabs of 64, and each warp has a fragment of 16 in each slab. Thread `4 * g + t` owns member g of both
halves of that fragment, and columns 2t and 2t + 1 of every eight.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from itertools import product
from typing import TypeAlias

from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.code import operands, vector
from gemmsmith.kernels.gpu.fragments import FRAGMENT, FRAGMENT_DEPTH, line_within, load_fragment
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.hopper.barriers import Ring, hand_over
from gemmsmith.kernels.gpu.hopper.config import SLAB, WARPGROUP
from gemmsmith.kernels.gpu.product import A, B
from gemmsmith.kernels.gpu.target import spelled
from gemmsmith.kernels.gpu.tiles import Tile

_Fragments: TypeAlias = dict[tuple[int, int], list[list[str]]]  # by step and slab

_SWIZZLE_MODES = {128: 1, 64: 2}

# At the end of a block, the first consumer takes the tensor cores for this many stages. Its epilogue then overlaps
# the second's products, and the second's epilogue overlaps its next block.
_LEAD = 2


class Consumer:
    """The sums of one block. `sums_columns` says whether B's are wanted; A's cost too little to leave out."""

    def __init__(self, frame: Frame, ring: Ring, a: Tile, b: Tile, sums_columns: str):
        self.code, self.ring, self.config, self.a, self.b = frame.code, ring, ring.config, a, b
        self.frame = frame
        self.signed = A.is_signed(frame), B.is_signed(frame)
        self.sums_columns = sums_columns
        code, config = self.code, self.config
        self.rows = list(product(range(config.slabs), (0, 1)))
        self.accumulators = {
            (slab, half, column): code.fresh("acc")
            for slab, eight, half, column in product(range(config.slabs), range(0, config.block_n, 8), (0, 1), (0, 1))
            for column in [eight + column]
        }
        code(f"uint {', '.join(self.accumulators.values())};")
        self.row_sums = {row: code.let("uint", "row_sum", 0) for row in self.rows}
        # Each thread sums whole columns.
        firsts = range(0, config.block_n, config.consumers * WARPGROUP)
        self.column_sums = {f"(worker + {first})": code.let("uint", "column_sum", 0) for first in firsts}
        # Left undefined, these would hold their registers through the epilogue too.
        self._chunks = {
            column: [code.let("uint4", "chunk", "WORDS(0, 0, 0, 0)") for _ in range(b.row_chunks // 2)]
            for column in self.column_sums
        }

    def row_within(self, slab: int, half: int) -> str:
        """One of the thread's rows, counted from the warpgroup's first."""
        return f"({slab * SLAB} + warp * {FRAGMENT} + {line_within(self.a, half, 'lane_g')})"

    def multiply(self) -> None:
        """Each stage goes in two halves, so that one's fragments are loaded while the other is multiplied."""
        code, ring, config = self.code, self.ring, self.config
        code(f"int turns = max((depth + {config.block_k - 1}) / {config.block_k}, 1);")
        code("uint finished = 0;")
        lead = min(_LEAD * 128 // config.block_k, config.stages - 2) if config.consumers == 2 else 0
        # With fewer turns than that, the first could arrive twice before the second has waited once.
        staggers = f"turns > {config.stages}"
        with code.loop("turn", 0, "turns") as turn:
            if lead:
                with code.block(f"if (consumer == 1 && {turn} == turns - {lead} && {staggers})"):
                    hand_over(code, waits=True)
            ring.await_full()
            for half in 0, 1:
                fragments = self._load_fragments(half)
                self._load_columns(half)
                self._multiply(fragments, f"{turn} > 0")
                self._sum_columns()
                code.ptx("wgmma.wait_group.sync.aligned 1;", touches_memory=True)
                if half == 0:
                    with code.block(f"if ({turn} > 0)"):
                        ring.release("finished")
            code("finished = stage;")
            ring.advance()
        if lead:
            with code.block(f"if (consumer == 0 && {staggers})"):
                hand_over(code, waits=False)
        code.ptx("wgmma.wait_group.sync.aligned 0;", touches_memory=True)
        for acc in self.accumulators.values():  # or the compiler could read them before the wait
            code.ptx("", operands("+r", acc))
        ring.release("finished")

    def _load_fragments(self, half: int) -> _Fragments:
        code, config = self.code, self.config
        count = config.block_k // FRAGMENT_DEPTH // 2
        fragments = {}
        for step, slab in product(range(half * count, (half + 1) * count), range(config.slabs)):
            words = fragments[step, slab] = [[code.let("uint", "word", 0) for _ in range(2)] for _ in range(2)]
            start = f"(consumer * {config.consumer_rows} + {slab * SLAB} + warp * {FRAGMENT})"
            load_fragment(self.frame, self.a, start, self.ring.tiles, step, words)
        return fragments

    def _multiply(self, fragments: _Fragments, has_begun: str) -> None:
        code = self.code
        for (_, slab), words in fragments.items():
            for own, word in ((own, word) for own, pair in enumerate(words) for word in pair):
                code.add_bytes(self.row_sums[slab, own], word, self.signed[0])
                code.ptx("", operands("+r", word, self.row_sums[slab, own]))  # both are done before `wgmma` starts
        code.ptx("wgmma.fence.sync.aligned;", touches_memory=True)
        for (step, slab), (low, high) in fragments.items():
            self._wgmma(slab, [low[0], high[0], low[1], high[1]], step, "true" if step else has_begun)
        code.ptx("wgmma.commit_group.sync.aligned;", touches_memory=True)

    def _wgmma(self, slab: int, words: list[str], step: int, adds: str) -> None:
        accumulators = [acc for (own, _, _), acc in self.accumulators.items() if own == slab]
        count, tile = len(accumulators), self.b
        panel, byte = divmod(step * FRAGMENT_DEPTH, tile.pitch)
        # A descriptor counts chunks: the address, an offset that swizzled tiles ignore, and the pitch of eight rows.
        first = f"(LOCAL_ADDRESS(memory) % {1 << 18} + {self.ring.tiles}) / {CHUNK}"
        fixed = (tile.offset + panel * tile.rows * tile.pitch + byte) // CHUNK | 1 << 16
        layout = 8 * tile.pitch // CHUNK | _SWIZZLE_MODES[tile.pitch] << 30
        descriptor = f"(ulong){layout}u << 32 | {first} + {fixed}u"
        types = spelled("s32.{x_sign}8.{y_sign}8", *self.signed)
        text = (
            f"{{ .reg .pred adds; setp.ne.u32 adds, %{count + 5}, 0; "
            f"wgmma.mma_async.sync.aligned.m{SLAB}n{tile.lines}k{FRAGMENT_DEPTH}.{types} "
            f"{vector(0, count)}, {vector(count, 4)}, %{count + 4}, adds; }}"
        )
        inputs = operands("r", *words) + operands("l", descriptor) + operands("r", f"(uint)({adds})")
        self.code.ptx(text, operands("+r", *accumulators), inputs)

    def _if_summing(self, column: str) -> AbstractContextManager[None]:
        is_inside = f" && {column} < {self.b.lines}" * bool(self.b.lines % (self.config.consumers * WARPGROUP))
        return self.code.block(f"if ({self.sums_columns}{is_inside})")

    def _load_columns(self, half: int) -> None:
        """Ahead of the products, since the tensor cores would otherwise run dry while these arrive."""
        code, tile = self.code, self.b
        for column, own in self._chunks.items():
            with self._if_summing(column):
                for index, chunk in enumerate(own, half * len(own)):
                    code(f"{chunk} = *(uint4 *)(memory + {self.ring.tiles} + {tile.place(column, str(index))});")

    def _sum_columns(self) -> None:
        code = self.code
        for column, own in self._chunks.items():
            with self._if_summing(column):
                for chunk in own:
                    total = code.let("uint", "chunk_sum", 0)
                    for part in "xyzw":
                        code.add_bytes(total, f"{chunk}.{part}", self.signed[1])
                    code(f"{self.column_sums[column]} += {total};")
