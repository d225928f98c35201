"""The tiled product: a group pipelines tiles of A and B through local memory, and its warps multiply them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from gemmsmith.epilogue.values import Value
from gemmsmith.kernels.gpu.frame import Frame, Source
from gemmsmith.kernels.gpu.product import A, B, ProductKey, begin_piece
from gemmsmith.kernels.gpu.staging import AsyncLoader, Loader, Tile
from gemmsmith.kernels.gpu.tile_output import TileOutput, output_bytes
from gemmsmith.kernels.gpu.warps import FRAGMENT, WARP, DotStep, MmaStep, Share, Step

# Smaller tiles wait for memory, and would gain nothing for a second copy of the loop.
_OPTIONAL_SUMS_FROM = 128


@dataclass(frozen=True)
class Tiled:
    """As `config=`, forces the tiled kernel.

    A group computes block_m × block_n results with warps_m × warps_n warps of 32 threads, and holds `stages`
    tiles of block_k in local memory. `portable` leaves out the device's own instructions.
    """

    block_m: int = 64
    block_n: int = 64
    block_k: int = 64
    warps_m: int = 2
    warps_n: int = 2
    stages: int = 2
    portable: bool = False

    def __post_init__(self) -> None:
        for name, least in {"block_m": 16, "block_n": 16, "block_k": 64, "warps_m": 1, "warps_n": 1}.items():
            size = getattr(self, name)
            if type(size) is not int or not least <= size <= 256 or size & size - 1:
                raise ValueError(f"Tiled's {name} is {size!r}; use a power of two from {least} to 256")
        if min(self.block_m // self.warps_m, self.block_n // self.warps_n) < FRAGMENT:
            raise ValueError(f"{self} leaves a warp less than {FRAGMENT} rows or columns; use fewer warps")
        if type(self.stages) is not int or self.stages < 2:
            raise ValueError(f"Tiled's stages is {self.stages!r}; use 2 or more")

    @property
    def threads(self) -> int:
        return WARP * self.warps_m * self.warps_n

    @property
    def stage_bytes(self) -> int:
        return (self.block_m + self.block_n) * self.block_k

    def local_bytes(self, result: Value) -> int:
        """The epilogue reuses the stages."""
        epilogue = output_bytes(result, self.block_m, self.block_n, self.warps_m, self.warps_n)
        return max(self.stages * self.stage_bytes, epilogue)


@cache
def tiled_kernel(key: ProductKey, config: Tiled, aligned: tuple[bool, bool]) -> Source:
    """`aligned` says of each operand whether its dense axis can be read in whole, aligned chunks."""
    if not any(aligned):  # loads through registers run only one tile ahead
        config = replace(config, stages=2)
    frame = Frame(key.signature, config.threads, config.block_m, config.block_n)
    code, mma = frame.code, key.signature.target.mma
    code(f"LOCAL_ARRAY uchar memory[{config.local_bytes(key.result)}];")
    begin_piece(frame)
    code(
        f"int lane = THREAD & {WARP - 1}, lane_g = lane >> 2, lane_t = lane & 3, warp = (uint)THREAD / {WARP};"
    )
    code(f"int warp_m = (uint)warp / {config.warps_n}, warp_n = (uint)warp % {config.warps_n};")

    tiles: list[Tile] = []
    loaders: list[Loader] = []
    for side, lines, is_aligned in zip((A, B), (config.block_m, config.block_n), aligned, strict=True):
        # Only `ldmatrix` can read a transposed tile. Otherwise the loader does the turning.
        is_transposed = frame.slots[side.name].dense == side.line_axis
        tile = Tile(
            side, lines, config.block_k, is_transposed and mma is not None, sum(x.size for x in tiles)
        )
        is_aligned &= tile.transposed == is_transposed
        loaders.append((AsyncLoader if is_aligned and mma else Loader)(frame, tile, is_aligned))
        tiles.append(tile)
    a = Share(frame, tiles[0], "warp_m", config.warps_m, "warp_n", config.warps_n)
    b = Share(frame, tiles[1], "warp_n", config.warps_n, "warp_m", config.warps_m)
    step = MmaStep(frame, a, b, mma) if mma else DotStep(frame, a, b)
    output = TileOutput(frame, key, step, config.warps_m * config.warps_n)
    _Pipeline(frame, config, loaders, step).run()
    output.store()
    return frame.source()


class _Pipeline:
    """The main loop. The last tile of K goes first, so that only the prologue meets a partial one."""

    def __init__(self, frame: Frame, config: Tiled, loaders: list[Loader], step: Step):
        self.frame, self.code, self.config, self.loaders, self.step = frame, frame.code, config, loaders, step
        self.chunks = [(loader, chunk) for loader in loaders for chunk in loader.chunks]
        self.is_async = any(isinstance(loader, AsyncLoader) for loader in loaders)

    def run(self) -> None:
        code, config = self.code, self.config
        code(f"int last_k = max(depth - 1, 0) & -{config.block_k};")
        self._advance("last_k")
        for stage in range(config.stages - 1):
            k = str((stage - 1) * config.block_k) if stage else "last_k"
            offset = str(stage * config.stage_bytes)
            for loader, chunk in self.chunks:
                loader.begin(chunk, k, offset, f"{k} < last_k" if stage else "true", is_whole=stage > 0)
            self._commit(offset)
            self._advance(config.block_k if stage else "-last_k")
        self._wait(config.stages - 2)
        code(f"int reading = 0, writing = {(config.stages - 1) * config.stage_bytes};")
        self.step.load(0, "reading", 0)
        if self.is_async and config.block_m >= _OPTIONAL_SUMS_FROM:
            # Only zero points in B need A's sums. A test within the loop would cost more than it saves.
            for header, sums_rows in (f"if ({self.frame['wants_row_sums']})", True), ("else", False):
                with code.block(header):
                    self._loop(sums_rows)
        else:
            self._loop(sums_rows=True)
        self._wait(0)

    def _loop(self, sums_rows: bool) -> None:
        ahead = (self.config.stages - 2) * self.config.block_k
        with self.code.loop("k", ahead, f"last_k + {ahead + 1}", self.config.block_k) as k:
            self._turn(k, sums_rows)

    def _turn(self, k: str, sums_rows: bool) -> None:
        """Multiply one stage, while the tile at `k` is loaded into the stage that was read before."""
        code, config = self.code, self.config
        steps = config.block_k // self.step.depth
        for number in range(steps):
            if number == steps - 1:
                self._commit("writing")
                self._advance(config.block_k)
                self._wait(config.stages - 2)
                code("writing = reading;")
                code(
                    f"reading = reading == {(config.stages - 1) * config.stage_bytes} ? 0 : reading + {config.stage_bytes};"
                )
            self.step.load((number + 1) % 2, "reading", (number + 1) % steps)
            for position, (loader, chunk) in enumerate(self.chunks):
                # Asynchronous copies are spread between the multiplications. Others need all the time there is.
                due = position * (steps - 1) // len(self.chunks) if isinstance(loader, AsyncLoader) else 0
                if due == number:
                    loader.begin(chunk, k, "writing", f"{k} < last_k", is_whole=True)
            self.step.multiply(number % 2, sums_rows)

    def _advance(self, steps: object) -> None:
        for loader in self.loaders:
            loader.advance(steps)

    def _commit(self, stage: str) -> None:
        for loader in self.loaders:
            loader.end(stage)
        if self.is_async:
            self.code.ptx("cp.async.commit_group;", touches_memory=True)

    def _wait(self, pending: int) -> None:
        if self.is_async:
            self.code.ptx(f"cp.async.wait_group {pending};", touches_memory=True)
        self.code("BARRIER;")
