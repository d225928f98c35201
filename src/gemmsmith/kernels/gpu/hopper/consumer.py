"""A warpgroup's main loop.

Its rows are slabs of 64, and each warp has a fragment of 16 in each slab. Thread `4 * g + t` owns member g of both
halves of that fragment, and columns 2t and 2t + 1 of every eight.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from gemmsmith.kernels.gpu.arithmetic import INSTRUCTION_BYTES, Arithmetic
from gemmsmith.kernels.gpu.carry import Carry
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.code import operands, vector
from gemmsmith.kernels.gpu.factors import Factors, Fragment, as_a
from gemmsmith.kernels.gpu.fragments import FRAGMENT, line_within
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.hopper.barriers import Ring, hand_over
from gemmsmith.kernels.gpu.hopper.config import SLAB
from gemmsmith.kernels.gpu.hopper.line_sums import LineSums
from gemmsmith.kernels.gpu.parts import settle_sums
from gemmsmith.kernels.gpu.tiles import Tile

type _Fragments = dict[tuple[int, int], Fragment]  # by step and slab
type _Sums = Mapping[tuple[int, int, int], str]  # by slab, half and column

_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}

# At the end of a block, the first consumer takes the tensor cores for this many stages. Its epilogue then overlaps
# the second's products, and the second's epilogue overlaps its next block.
_LEAD = 2


class Consumer:
    """The sums of one block. B has a tile for each of its parts."""

    def __init__(self, frame: Frame, ring: Ring, arithmetic: Arithmetic, a: Tile, b: Sequence[Tile], sums_columns: str):
        self.frame, self.code, self.ring, self.config = frame, frame.code, ring, ring.config
        self.arithmetic, self.a, self.b, self.steps = arithmetic, a, b, a.depth // arithmetic.step
        config = self.config
        self.rows = list(product(range(config.slabs), (0, 1)))
        self.accumulators = self._declare("acc")
        self.line_sums = None if arithmetic.is_float else LineSums(frame, ring, b[0], self.rows, sums_columns)
        starts = [f"(consumer * {config.consumer_rows} + {x * SLAB} + warp * {FRAGMENT})" for x in range(config.slabs)]
        self._factors = Factors(frame, a, arithmetic, starts)
        self.code(f"int turns = max((depth + {a.depth - 1}) / {a.depth}, 1);")

    def _declare(self, name: str) -> _Sums:
        places = product(range(self.config.slabs), range(0, self.config.block_n, 8), (0, 1), (0, 1))
        sums = {(slab, half, eight + column): self.code.fresh(name) for slab, eight, half, column in places}
        self.code(f"{self.arithmetic.sum_type} {', '.join(sums.values())};")
        return sums

    def row_within(self, slab: int, half: int | str, member: str = "lane_g") -> str:
        """One of the warp's rows, by default the thread's own, counted from the warpgroup's first."""
        return f"({slab * SLAB} + warp * {FRAGMENT} + {line_within(self.a, half, member)})"

    def multiply(self) -> None:
        code, config, sums = self.code, self.config, self.accumulators
        code("int finished = -1;")
        lead = min(_LEAD * 4 // self.steps, config.stages - 2) if config.consumers == 2 else 0
        # With fewer turns than that, the first could arrive twice before the second has waited once.
        staggers = f"turns > {config.stages}"
        carry = Carry(self.frame, sums.values()) if self.arithmetic.is_deep else None
        # One consumer carries while the other multiplies.
        turns = carry.turns("turns", "consumer", self._pause) if carry else code.loop("turn", 0, "turns")
        with turns as turn:
            if lead:
                with code.block(f"if (consumer == 1 && {turn} == turns - {lead} && {staggers})"):
                    hand_over(code, waits=True)
            self._turn(f"{turn} > 0")
        if lead:
            with code.block(f"if (consumer == 0 && {staggers})"):
                hand_over(code, waits=False)
        self._pause()
        if carry:
            carry.add_back()

    def _pause(self) -> None:
        self._await(self.accumulators)
        self.ring.release("finished")
        self.code("finished = -1;")

    def _turn(self, has_begun: str) -> None:
        """A stage goes in two halves, so that one's fragments are loaded while the other is multiplied."""
        code, ring, line_sums, count = self.code, self.ring, self.line_sums, self.steps // 2
        ring.await_full()
        for half in 0, 1:
            fragments = self._load(range(half * count, (half + 1) * count))
            if line_sums:
                line_sums.load_columns(half)
                for (_, slab), (words,) in fragments.items():
                    line_sums.add_rows(slab, words)
            self._issue(self.accumulators, fragments, "true" if half else has_begun)
            if line_sums:
                line_sums.add_columns()
            code.ptx("wgmma.wait_group.sync.aligned 1;", touches_memory=True)
            if half == 0:
                with code.block("if (finished >= 0)"):
                    ring.release("finished")
        code("finished = stage;")
        ring.advance()

    def _load(self, steps: Iterable[int]) -> _Fragments:
        places = product(steps, range(self.config.slabs))
        fragments = {(step, slab): self._factors.load(slab, self.ring.tiles, step) for step, slab in places}
        if self.arithmetic.is_float:  # or the compiler would convert them between the instructions, and wait for each
            for pair in (pair for fragment in fragments.values() for part in fragment for pair in part):
                self.code.ptx("", operands("+r", *pair))
        return fragments

    def _issue(self, sums: _Sums, fragments: _Fragments, has_begun: str) -> None:
        """Start to add the fragments' products to `sums`, or to put them there unless `has_begun`."""
        self.code.ptx("wgmma.fence.sync.aligned;", touches_memory=True)
        adds = dict.fromkeys(range(self.config.slabs), has_begun)
        for (a_part, b_part), ((step, slab), fragment) in product(self.arithmetic.pairs, fragments.items()):
            of_slab = [total for (own, _, _), total in sums.items() if own == slab]
            self._wgmma(of_slab, as_a(fragment[a_part]), self.b[b_part], step, adds[slab])
            adds[slab] = "true"
        self.code.ptx("wgmma.commit_group.sync.aligned;", touches_memory=True)

    def _await(self, sums: _Sums) -> None:
        self.code.ptx("wgmma.wait_group.sync.aligned 0;", touches_memory=True)
        for total in sums.values():  # or the compiler could read them before the wait
            self.code.ptx("", operands(self.arithmetic.sum_constraint, total))

    def _wgmma(self, sums: list[str], words: list[str], tile: Tile, step: int, adds: str) -> None:
        count, arithmetic = len(sums), self.arithmetic
        scales_and_order = f", 1, 1, {int(tile.transposed)}" * arithmetic.is_float
        text = (
            f"{{ .reg .pred adds; setp.ne.u32 adds, %{count + 5}, 0; "
            f"wgmma.mma_async.sync.aligned.m{SLAB}n{tile.lines}k{arithmetic.step}.{'.'.join(arithmetic.ptx_types)} "
            f"{vector(0, count)}, {vector(count, 4)}, %{count + 4}, adds{scales_and_order}; }}"
        )
        inputs = operands("r", *words) + operands("l", self._descriptor(tile, step)) + operands("r", f"(uint)({adds})")
        self.code.ptx(text, operands(arithmetic.sum_constraint, *sums), inputs)

    def _descriptor(self, tile: Tile, step: int) -> str:
        """It counts chunks: the address, the pitch of a transposed tile's panels, and the pitch of eight rows."""
        panel_bytes, (panel, byte) = tile.rows * tile.pitch, divmod(step * INSTRUCTION_BYTES, tile.pitch)
        start = step * self.arithmetic.step * tile.pitch if tile.transposed else panel * panel_bytes + byte
        first = f"(LOCAL_ADDRESS(memory) % {1 << 18} + {self.ring.tiles}) / {CHUNK}"
        fixed = (tile.offset + start) // CHUNK | (panel_bytes // CHUNK if tile.transposed else 1) << 16
        layout = 8 * tile.pitch // CHUNK | _SWIZZLE_MODES[tile.pitch] << 30
        return f"(ulong){layout}u << 32 | {first} + {fixed}u"


class PartsConsumer(Consumer):
    """For float32. Tensor cores truncate, so they sum only one stage, which is then added as usual."""

    def multiply(self) -> None:
        code, ring, totals = self.code, self.ring, self.accumulators
        code(f"{' = '.join(totals.values())} = 0;")
        with code.loop("turn", 0, "turns"):
            partials = self._declare("partial")
            ring.await_full()
            self._issue(partials, self._load(range(self.steps)), has_begun="false")
            self._await(partials)
            ring.release("stage")
            ring.advance()
            for place, total in totals.items():
                code(f"{total} += {partials[place]};")
        top = f"consumer * {self.config.consumer_rows}"
        sums = {
            (f"{top} + {self.row_within(slab, half)}", f"{column} + 2 * lane_t"): total
            for (slab, half, column), total in totals.items()
        }
        settle_sums(self.frame, self.arithmetic, sums)
