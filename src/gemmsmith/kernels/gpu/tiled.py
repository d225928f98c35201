"""The tiled product: a group pipelines tiles of A and B through local memory, and its warps multiply them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from gemmsmith.kernels.gpu.arithmetic import suits_tensor_cores
from gemmsmith.kernels.gpu.config import KernelConfig
from gemmsmith.kernels.gpu.fragments import FRAGMENT, LANES, WARP
from gemmsmith.kernels.gpu.frame import Frame, Source
from gemmsmith.kernels.gpu.grid import enter_block
from gemmsmith.kernels.gpu.loaders import AsyncLoader, Loader, SkewedLoader
from gemmsmith.kernels.gpu.mma_steps import MmaStep, PartsStep
from gemmsmith.kernels.gpu.pipeline import Pipeline
from gemmsmith.kernels.gpu.plain_steps import DotStep, FloatStep
from gemmsmith.kernels.gpu.product import A, B, ProductKey, begin_piece, product_key
from gemmsmith.kernels.gpu.target import Target
from gemmsmith.kernels.gpu.tile_output import TileOutput, output_bytes
from gemmsmith.kernels.gpu.tiles import PlainTile, SkewedTile, Tile
from gemmsmith.kernels.gpu.warps import Share, WholeStep
from gemmsmith.problem import Product


@dataclass(frozen=True)
class Tiled(KernelConfig):
    """As `config=`, forces the tiled kernel.

    A group computes block_m × block_n results with warps_m × warps_n warps of 32 threads, and holds `stages`
    tiles in local memory, each block_k bytes deep in the narrower operand. `portable` leaves out the device's own
    instructions.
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
        if type(self.stages) is not int or not 2 <= self.stages <= 32:
            raise ValueError(f"Tiled's stages is {self.stages!r}; use 2 to 32")

    @property
    def threads(self) -> int:
        return WARP * self.warps_m * self.warps_n


def _tiles(key: ProductKey, config: Tiled, aligned: tuple[bool, bool]) -> list[Tile]:
    tiles: list[Tile] = []
    has_mma, is_float, depth = key.signature.target.mma, key.arithmetic.is_float, key.arithmetic.depth(config.block_k)
    sides = zip((A, B), key.signature.slots[1:], (config.block_m, config.block_n), aligned, strict=False)
    for side, slot, lines, is_aligned in sides:
        # Only the matrix instruction's loads can straighten a tile, or turn bytes. Otherwise the loader does that.
        is_skewed = has_mma and slot.dense is not None and not is_aligned
        kind = SkewedTile if is_skewed else PlainTile if is_float and not has_mma else Tile
        is_transposed = bool(has_mma or is_float) and slot.dense == side.line_axis
        tiles.append(kind(side, lines, depth, slot.dtype.itemsize, is_transposed, sum(tile.size for tile in tiles)))
    return tiles


def local_bytes(key: ProductKey, config: Tiled, aligned: tuple[bool, bool]) -> int:
    """The epilogue reuses the stages."""
    epilogue = output_bytes(key.result, config.block_m, config.block_n, config.warps_m, config.warps_n)
    return max(config.stages * sum(tile.size for tile in _tiles(key, config, aligned)), epilogue)


@cache
def tiled_kernel(key: ProductKey, config: Tiled, aligned: tuple[bool, bool]) -> Source:
    """`aligned` says of each operand whether its dense axis can be read in whole, aligned chunks."""
    mma, dense = key.signature.target.mma, [slot.dense for slot in key.signature.slots[1:3]]
    if not (mma and any(dense)):
        config = replace(config, stages=2)  # loads through registers run only one tile ahead
    frame = Frame(key.signature, config.threads)
    code = frame.code
    frame.declare_memory(local_bytes(key, config, aligned))
    enter_block(frame, block_m=config.block_m, block_n=config.block_n)
    begin_piece(frame)
    code(LANES)
    code(f"int warp = (uint)THREAD / {WARP};")
    code(f"int warp_m = (uint)warp / {config.warps_n}, warp_n = (uint)warp % {config.warps_n};")

    tiles = _tiles(key, config, aligned)
    loaders: list[Loader] = []
    for tile, axis, is_aligned in zip(tiles, dense, aligned, strict=True):
        tile.side.corner(frame)
        if isinstance(tile, SkewedTile):
            loaders.append(SkewedLoader(frame, tile, config.threads))
        elif mma and axis:
            loaders.append(AsyncLoader(frame, tile, config.threads))
        else:
            loaders.append(Loader(frame, tile, config.threads, is_aligned and tile.strides(frame)[1] == "1"))
    step = _step(frame, key, config, *tiles)
    output = TileOutput(frame, key, step, config.warps_m * config.warps_n)
    Pipeline(frame, loaders, config.stages).run(step)
    output.store()
    return frame.source()


def _step(frame: Frame, key: ProductKey, config: Tiled, of_a: Tile, of_b: Tile) -> WholeStep | MmaStep:
    arithmetic = key.arithmetic
    summers_of_a, summers_of_b = (1, 1) if arithmetic.is_float else (config.warps_n, config.warps_m)
    a = Share(frame, of_a, "warp_m", config.warps_m, "warp_n", summers_of_a)
    b = Share(frame, of_b, "warp_n", config.warps_n, "warp_m", summers_of_b)
    if key.signature.target.mma:
        return (PartsStep if arithmetic.has_parts else MmaStep)(frame, arithmetic, a, b)
    return (FloatStep if arithmetic.is_float else DotStep)(frame, arithmetic, a, b)


def _target(problem: Product, target: Target, config: Tiled) -> Target:
    return target.portable if config.portable or not suits_tensor_cores(problem) else target


def uses_tensor_cores(problem: Product, target: Target, config: Tiled) -> bool:
    return _target(problem, target, config).mma is not None


def tiled_key(problem: Product, target: Target, config: Tiled) -> ProductKey:
    return product_key(problem, _target(problem, target, config))
