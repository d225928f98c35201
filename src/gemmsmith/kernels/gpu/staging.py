"""An operand's tiles in local memory, and the two ways to fill them.

A tile is rows of 16-byte chunks. Each row is a line of the operand, or, in a `transposed` tile, one step of K
across all the lines. Chunks are swizzled, so that the same chunk of eight neighbouring rows covers all banks.
"""

from __future__ import annotations

from dataclasses import dataclass

from gemmsmith.kernels.gpu.chunks import CHUNK, read_chunk
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.product import Side


@dataclass(frozen=True)
class Tile:
    side: Side
    lines: int
    depth: int
    transposed: bool
    offset: int  # in a stage

    @property
    def size(self) -> int:
        return self.lines * self.depth

    @property
    def row_bytes(self) -> int:
        return self.lines if self.transposed else self.depth

    @property
    def row_chunks(self) -> int:
        return self.row_bytes // CHUNK

    def place(self, row: str, chunk: str) -> str:
        """A chunk's offset in the stage."""
        rows_per_sweep, mask = max(8 // self.row_chunks, 1), min(self.row_chunks, 8) - 1
        swizzled = f"(({chunk}) ^ ((uint)({row}) / {rows_per_sweep} & {mask}))"
        return f"({self.offset} + ({row}) * {self.row_bytes} + {swizzled} * {CHUNK})"

    def source_row(self, row: str) -> str:
        """Which line or step of K a row holds.

        A transposing `ldmatrix` hands a thread rows 2t, 2t + 1, 2t + 8 and 2t + 9, where `mma` wants steps
        4t to 4t + 3. So each 16 steps are stored in the order that makes those the same.
        """
        return f"(({row} & ~14) | ({row} & 6) << 1 | ({row} & 8) >> 2)" if self.transposed else row


class Loader:
    """Fills tiles through registers, from any strides. Bytes past the operand's edges become zeros."""

    def __init__(self, frame: Frame, tile: Tile, aligned: bool):
        self.frame, self.code, self.tile, self.aligned = frame, frame.code, tile, aligned
        side, code, name = tile.side, frame.code, tile.side.name
        self.corner = side.corner(frame)
        self.k_stride = frame.stride(name, side.k_axis)
        strides = frame.stride(name, side.line_axis), self.k_stride
        self.row_stride, self.byte_stride = reversed(strides) if tile.transposed else strides

        rows, chunks = tile.size // tile.row_bytes, tile.size // CHUNK
        self.count = max(chunks // frame.threads, 1)
        self.is_busy = f"THREAD < {chunks}" if chunks < frame.threads else "true"
        # Neighbouring threads read neighbouring bytes.
        goes_down = self.row_stride == "1" and self.byte_stride != "1"
        self.rows, self.bytes, self.places = [], [], []
        for index in range(self.count):
            number = f"((uint)THREAD + {index * frame.threads})"
            row, chunk = (
                (f"{number} % {rows}", f"{number} / {rows}")
                if goes_down
                else (f"{number} / {tile.row_chunks}", f"{number} % {tile.row_chunks}")
            )
            row, chunk = code.let("int", f"{name}_row", row), code.let("int", f"{name}_chunk", chunk)
            self.rows.append(tile.source_row(row))
            self.bytes.append(f"{chunk} * {CHUNK}")
            self.places.append(code.let("int", f"{name}_place", tile.place(row, chunk)))
        self._held: dict[int, str] = {}

    def _remaining(self, index: int, k: str) -> str:
        """How many bytes of the operand there are from the start of a chunk on."""
        rows, bytes_ = self.tile.side.count, f"depth - {k}"
        if self.tile.transposed:
            rows, bytes_ = bytes_, rows
        return f"({self.rows[index]} < {rows} ? {bytes_} - {self.bytes[index]} : 0)"

    def _address(self, index: int, k: str) -> str:
        within = f"{self.rows[index]} * {self.row_stride} + {self.bytes[index]} * {self.byte_stride}"
        return f"({self.corner} + {k} * {self.k_stride} + {within})"

    def begin(self, index: int, k: str, stage: str, wanted: str, is_whole: bool) -> None:
        """Start on one chunk of the tile at `k`, if `wanted`. `is_whole` says that K does not end within it."""
        code, address = self.code, self._address(index, k)
        count = code.let("int", "count", f"{wanted} && {self.is_busy} ? {self._remaining(index, k)} : 0")
        position = self.bytes[index] if self.tile.transposed else f"{k} + {self.bytes[index]}"
        chunk = read_chunk(code, address, self.byte_stride, count, position)
        if self.aligned:
            chunk = f"{count} >= {CHUNK} ? *(GLOBAL const uint4 *){address} : {chunk}"
        self._held[index] = code.let("uint4", "held", chunk)

    def end(self, stage: str) -> None:
        """Finish what was begun, as late as possible, so that arithmetic hides the wait."""
        for index, held in self._held.items():
            self.code(
                f"if ({self.is_busy}) *(LOCAL uint4 *)(memory + {stage} + {self.places[index]}) = {held};"
            )
        self._held.clear()


class AsyncLoader(Loader):
    """Fills tiles with `cp.async`, from rows that start on chunks and that are whole chunks across the lines."""

    def __init__(self, frame: Frame, tile: Tile):
        super().__init__(frame, tile, aligned=True)
        # Lines past the edge repeat the last, so that whole tiles need no test. Their results are not stored.
        last, self._offsets = f"({tile.side.count} - 1)", []
        for row, byte in zip(self.rows, self.bytes, strict=True):
            row, byte = (
                (row, f"min({byte}, {last} & -{CHUNK})") if tile.transposed else (f"min({row}, {last})", byte)
            )
            self._offsets.append(self.code.let("uint", "offset", f"{row} * (uint){self.row_stride} + {byte}"))

    def begin(self, index: int, k: str, stage: str, wanted: str, is_whole: bool) -> None:
        operands = [
            f'"r"(LOCAL_ADDRESS(memory) + {stage} + {self.places[index]})',
            f'"l"({self.corner} + {k} * {self.k_stride} + {self._offsets[index]})',
            f'"r"((int)({wanted} && {self.is_busy}))',
        ]
        if not is_whole:
            count = f"{self.rows[index]} < depth - {k} ? {CHUNK} : 0"
            if not self.tile.transposed:
                count = f"min(max(depth - {k} - {self.bytes[index]}, 0), {CHUNK})"
            operands.append(f'"r"({count})')  # the rest of the chunk is filled with zeros
        copy = f"cp.async.cg.shared.global.L2::128B [%0], [%1], {CHUNK}{'' if is_whole else ', %3'};"
        self.code.ptx(
            f"{{ .reg .pred p; setp.ne.b32 p, %2, 0; @p {copy} }}", (), operands, touches_memory=True
        )
