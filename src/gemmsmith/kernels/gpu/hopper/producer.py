"""The warpgroup that fills the stages: by the copy engine where an operand's strides allow, else through registers."""

from __future__ import annotations

from dataclasses import dataclass

from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.code import operands
from gemmsmith.kernels.gpu.fragments import WARP
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.hopper.barriers import Ring
from gemmsmith.kernels.gpu.hopper.config import WARPGROUP, Hopper
from gemmsmith.kernels.gpu.product import A, B
from gemmsmith.kernels.gpu.staging import Loader, Tile

_AHEAD = 0


@dataclass(frozen=True)
class Feed:
    """An operand's tile and the way there. `sharers` groups each copy a part of it, to all of them."""

    tile: Tile
    is_mapped: bool
    sharers: int = 1

    @property
    def box(self) -> tuple[int, int]:
        """The bytes and the rows of one copy."""
        return self.tile.pitch, self.tile.rows // self.sharers

    @property
    def held_chunks(self) -> int:
        return 0 if self.is_mapped else max(self.tile.size // (CHUNK * WARPGROUP), 1)


def feeds_of(config: Hopper, a_is_transposed: bool, mapped: tuple[bool, bool]) -> tuple[Feed, Feed]:
    """`wgmma` reads B from its tile, with K contiguous. A goes through registers, and may lie either way."""
    a = Tile(A, config.block_m, config.block_k, a_is_transposed, 0)
    b = Tile(B, config.block_n, config.block_k, False, a.size)
    return Feed(a, mapped[0]), Feed(b, mapped[1], config.multicast if mapped[1] else 1)


class Producer:
    def __init__(self, frame: Frame, ring: Ring, feeds: tuple[Feed, Feed]):
        self.frame, self.code, self.ring = frame, frame.code, ring
        self.mapped = [feed for feed in feeds if feed.is_mapped]
        self.loaded = [feed for feed in feeds if not feed.is_mapped]

    @property
    def threads(self) -> int:
        return WARPGROUP if self.loaded else 1

    @property
    def fillers(self) -> int:
        return bool(self.mapped) + bool(self.loaded) * WARPGROUP // WARP

    def prefetch_maps(self) -> None:
        with self.code.block(f"if (THREAD == {WARP})"):
            for feed in self.mapped:
                self.code.ptx("prefetch.tensormap [%0];", (), operands("l", self.frame.tensor_map(feed.tile.side.name)))

    def fill_block(self) -> None:
        code, ring, depth = self.code, self.ring, self.ring.config.block_k
        loaders = [Loader(self.frame, feed.tile, False, WARPGROUP) for feed in self.loaded]
        with code.loop("k", 0, "max(depth, 1)", depth) as k:
            for loader in loaders:
                for chunk in loader.chunks:
                    loader.begin(chunk, k, ring.tiles, "true", is_whole=False)
                if _AHEAD:
                    loader.prefetch(k, _AHEAD * depth)
            ring.await_empty()
            if self.mapped:
                with code.block("if (THREAD == 0)"):
                    ring.expect(sum(feed.tile.size for feed in self.mapped))
                    for feed in self.mapped:
                        self._copy(feed, k)
            for loader in loaders:
                loader.end(ring.tiles)
                loader.advance(depth)
            if any(feed.tile.side is B for feed in self.loaded):
                code.ptx("fence.proxy.async.shared::cta;", touches_memory=True)
            if loaders:
                ring.mark_filled()
            ring.advance()

    def _copy(self, feed: Feed, k: str) -> None:
        """The engine fills what lies past the operand's edges with zeros."""
        frame, tile, name = self.frame, feed.tile, feed.tile.side.name
        line, step = f"(int)first_{tile.side.line_axis}", f"(int)first_k + {k}"
        byte, row = (line, step) if tile.transposed else (step, line)
        below = f"cluster_rank * {feed.box[1]}" if feed.sharers > 1 else "0"
        matrix = [f"{frame[f'{name}_batch{axis}']} ? index{axis} : 0" for axis in range(frame.signature.batch_rank)]
        coordinates = ", ".join(f"%{3 + axis}" for axis in range(2 + len(matrix)))
        modifier, mask = (".multicast::cluster", f", {(1 << feed.sharers) - 1}") if feed.sharers > 1 else ("", "")
        text = (
            f"cp.async.bulk.tensor.{2 + len(matrix)}d.shared::cluster.global.mbarrier::complete_tx::bytes{modifier} "
            f"[%1], [%0, {{{coordinates}}}], [%2]{mask};"
        )
        for across in range(0, tile.row_bytes, tile.pitch):
            place = f"{self.ring.tiles} + {tile.offset + across * tile.rows} + {below} * {tile.pitch}"
            inputs = f"LOCAL_ADDRESS(memory) + {place}", self.ring.full(), f"{byte} + {across}", f"{row} + {below}"
            self.code.ptx(text, (), operands("l", frame.tensor_map(name)) + operands("r", *inputs, *matrix), True)

    def outlast_peers(self) -> None:
        """A group must not end while the others of its cluster can still arrive at its barriers."""
        with self.code.loop("drained", 0, self.ring.config.stages):
            self.ring.await_empty()
            self.ring.advance()
