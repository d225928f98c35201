"""The warpgroup that fills the stages: by the copy engine, or, for an A whose strides it cannot take, by `cp.async`."""

from __future__ import annotations

from gemmsmith.kernels.gpu.code import operands, vector
from gemmsmith.kernels.gpu.fragments import WARP
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.hopper.barriers import Ring
from gemmsmith.kernels.gpu.hopper.config import WARPGROUP, Hopper
from gemmsmith.kernels.gpu.loaders import SkewedLoader
from gemmsmith.kernels.gpu.product import B
from gemmsmith.kernels.gpu.tiles import SkewedTile, Tile


def box_of(tile: Tile, config: Hopper) -> tuple[int, int]:
    """The bytes and the rows of one copy. With multicast each group copies a part of B's tile, to all of them."""
    return tile.pitch, tile.rows // (config.multicast if tile.side is B else 1)


class Producer:
    def __init__(self, frame: Frame, ring: Ring, a: Tile, b: Tile):
        self.frame, self.code, self.ring, self.a = frame, frame.code, ring, a
        self.is_skewed = isinstance(a, SkewedTile)
        self.mapped = [b] if self.is_skewed else [a, b]
        self.threads = WARPGROUP if self.is_skewed else 1

    def prefetch_maps(self) -> None:
        with self.code.block(f"if (THREAD == {WARP})"):
            for tile in self.mapped:
                self.code.ptx("prefetch.tensormap [%0];", (), operands("l", self.frame.tensor_map(tile.side.name)))

    def fill_block(self) -> None:
        code, ring, depth = self.code, self.ring, self.ring.config.block_k
        loader = SkewedLoader(self.frame, self.a, WARPGROUP) if isinstance(self.a, SkewedTile) else None
        with code.loop("k", 0, "max(depth, 1)", depth) as k:
            ring.await_empty()
            with code.block("if (THREAD == 0)"):
                ring.expect(sum(tile.size for tile in self.mapped))
                for tile in self.mapped:
                    self._copy(tile, k)
            if loader:
                for chunk in loader.chunks:
                    loader.begin(chunk, k, ring.tiles, "true", is_whole=False)
                loader.end(k, ring.tiles)
                ring.expect_own_copies()
                loader.advance(depth)
            ring.advance()

    def _copy(self, tile: Tile, k: str) -> None:
        """The engine fills what lies past the operand's edges with zeros."""
        frame, name, rows = self.frame, tile.side.name, box_of(tile, self.ring.config)[1]
        line, step = f"(int)first_{tile.side.line_axis}", f"(int)first_k + {k}"
        byte, row = (line, step) if tile.transposed else (step, line)
        matrix = [f"{frame[f'{name}_batch{axis}']} ? index{axis} : 0" for axis in range(frame.signature.batch_rank)]
        rank, sharers = 2 + len(matrix), tile.rows // rows
        below, modifier, mask = "0", "", ""
        if sharers > 1:
            below, modifier, mask = f"cluster_rank * {rows}", ".multicast::cluster", f", {(1 << sharers) - 1}"
        copy = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes{modifier}"
        for across in range(0, tile.row_bytes, tile.pitch):
            place = f"{self.ring.tiles} + {tile.offset + across * tile.rows} + {below} * {tile.pitch}"
            inputs = operands("l", frame.tensor_map(name))
            inputs += operands("r", f"LOCAL_ADDRESS(memory) + {place}", self.ring.full())
            inputs += operands("r", f"{byte} + {across}", f"{row} + {below}", *matrix)
            self.code.ptx(f"{copy} [%1], [%0, {vector(3, rank)}], [%2]{mask};", (), inputs, touches_memory=True)

    def finish(self) -> None:
        if self.is_skewed:
            self.code.ptx("cp.async.wait_all;", touches_memory=True)
        if self.ring.config.multicast > 1:  # the others of the cluster must be done with this group's barriers
            with self.code.loop("drained", 0, self.ring.config.stages):
                self.ring.await_empty()
                self.ring.advance()
