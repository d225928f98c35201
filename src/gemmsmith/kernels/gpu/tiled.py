"""The tiled product: a group pipelines tiles of A and B through local memory, and its warps multiply them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from gemmsmith.epilogue.values import Value
from gemmsmith.kernels.gpu.fragments import FRAGMENT, LANES, WARP
from gemmsmith.kernels.gpu.frame import Frame, Source
from gemmsmith.kernels.gpu.grid import enter_block
from gemmsmith.kernels.gpu.pipeline import Pipeline
from gemmsmith.kernels.gpu.product import A, B, ProductKey, begin_piece
from gemmsmith.kernels.gpu.staging import AsyncLoader, Loader, Tile
from gemmsmith.kernels.gpu.tile_output import TileOutput, output_bytes
from gemmsmith.kernels.gpu.warps import DotStep, MmaStep, Share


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
    frame = Frame(key.signature, config.threads)
    code, mma = frame.code, key.signature.target.mma
    frame.declare_memory(config.local_bytes(key.result))
    enter_block(frame, block_m=config.block_m, block_n=config.block_n)
    begin_piece(frame)
    code(LANES)
    code(
        f"int warp = (uint)THREAD / {WARP}, warp_m = (uint)warp / {config.warps_n}, warp_n = (uint)warp % {config.warps_n};"
    )

    tiles: list[Tile] = []
    loaders: list[Loader] = []
    for side, lines, is_aligned in zip((A, B), (config.block_m, config.block_n), aligned, strict=True):
        # Only `ldmatrix` can read a transposed tile. Otherwise the loader does the turning.
        is_transposed = frame.slots[side.name].dense == side.line_axis
        tile = Tile(side, lines, config.block_k, is_transposed and mma is not None, sum(x.size for x in tiles))
        is_aligned &= tile.transposed == is_transposed
        loaders.append((AsyncLoader if is_aligned and mma else Loader)(frame, tile, is_aligned, config.threads))
        tiles.append(tile)
    a = Share(frame, tiles[0], "warp_m", config.warps_m, "warp_n", config.warps_n)
    b = Share(frame, tiles[1], "warp_n", config.warps_n, "warp_m", config.warps_m)
    step = MmaStep(frame, a, b, mma) if mma else DotStep(frame, a, b)
    output = TileOutput(frame, key, step, config.warps_m * config.warps_n)
    Pipeline(frame, loaders, config.stages).run(step)
    output.store()
    return frame.source()
