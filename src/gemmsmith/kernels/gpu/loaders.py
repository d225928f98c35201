"""The two ways in which a group's own threads fill a tile."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from gemmsmith.kernels.gpu.chunks import CHUNK, begin_chunk
from gemmsmith.kernels.gpu.code import operands
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.tiles import SkewedTile, Tile


@dataclass(frozen=True)
class _Chunk:
    """One of a thread's chunks: `further` rows below the one at `row` and `byte`, which `pointer` points to."""

    row: str
    byte: str
    place: str
    pointer: str
    is_owned: str
    further: int = 0
    overhangs: bool = False  # the tile's own bytes, so that the operand may end within it


class Loader:
    """The first `threads` threads fill tiles through registers, from any strides. Bytes past an edge become zeros."""

    def __init__(self, frame: Frame, tile: Tile, aligned: bool, threads: int):
        self.frame, self.code, self.tile, self.aligned = frame, frame.code, tile, aligned
        self.k_stride = frame.stride(tile.side.name, tile.side.k_axis)
        self.row_stride, self.byte_stride = tile.strides(frame)
        self.chunks: list[_Chunk] = []
        self._held: dict[_Chunk, Callable[[], str]] = {}

        rows, across = tile.rows, tile.row_chunks
        is_owned = f"THREAD < {rows * across}" if rows * across < threads else "true"
        # Neighbouring threads read neighbouring bytes.
        goes_down = self.row_stride == "1" and self.byte_stride != "1"
        # Swizzles and skews repeat every 16 rows, so further chunks need no more registers.
        period = rows * across if goes_down else max(16 * across // threads, 1)
        for index in range(max(rows * across // threads, 1)):
            number = f"((uint)THREAD + {index * threads})"
            if index >= period:
                further = (index - index % period) * threads // across
                self.chunks.append(replace(self.chunks[index % period], further=further))
            elif goes_down:
                self.chunks.append(self._chunk(f"{number} % {rows}", f"{number} / {rows}", is_owned))
            else:
                self.chunks.append(self._chunk(f"{number} / {across}", f"{number} % {across}", is_owned))
        if isinstance(tile, SkewedTile):
            last = self._chunk("THREAD", str(across), f"THREAD < {rows}" if rows < threads else "true")
            self.chunks += [replace(last, further=further, overhangs=True) for further in range(0, rows, threads)]

    def _chunk(self, row: str, chunk: str, is_owned: str) -> _Chunk:
        let, tile, name = self.code.let, self.tile, self.tile.side.name
        row = let("int", f"{name}_row", row)
        skew = tile.skew(self.frame, row) if isinstance(tile, SkewedTile) else 0
        byte = let("int", f"{name}_byte", f"(int)({chunk}) * {CHUNK} - {skew}")
        address = f"{name}_corner + {row} * {self.row_stride} + {byte} * {self.byte_stride}"
        pointer = let("GLOBAL const uchar *", f"{name}_next", address)
        return _Chunk(row, byte, let("int", f"{name}_place", tile.place(row, chunk)), pointer, is_owned)

    def advance(self, steps: object) -> None:
        """Move along K."""
        for chunk in self.chunks:
            if not chunk.further:
                self.code(f"{chunk.pointer} += ({steps}) * {self.k_stride};")

    def _extent(self, chunk: _Chunk, k: str | None) -> tuple[str, str]:
        """Whether a chunk's row exists, and how many bytes that has from there on. No `k` means K goes on."""
        lines, depth = self.tile.side.count, f"depth - {k}" if k else self.tile.depth
        rows, bytes_ = (depth, lines) if self.tile.transposed else (lines, depth)
        exists = "true" if self.tile.transposed and not k else f"{chunk.further} < {rows} - {chunk.row}"
        return f"{chunk.is_owned} && {exists}", f"{bytes_} - {chunk.byte}"

    def _address(self, chunk: _Chunk) -> str:
        return f"({chunk.pointer} + {chunk.further} * {self.row_stride})"

    def _place(self, chunk: _Chunk, stage: str) -> str:
        return f"{stage} + {chunk.place} + {chunk.further * self.tile.pitch}"

    def begin(self, chunk: _Chunk, k: str, stage: str, wanted: str, is_whole: bool) -> None:
        """Start on one chunk of the tile at `k`, if `wanted`. `is_whole` says that K does not end within it."""
        exists, remaining = self._extent(chunk, k)
        count, name = f"{wanted} && {exists} ? {remaining} : 0", self.tile.side.name
        self._held[chunk] = begin_chunk(self.frame, name, self._address(chunk), self.byte_stride, count, self.aligned)

    def end(self, stage: str) -> None:
        """Finish what was begun, as late as possible, so that arithmetic hides the wait."""
        for chunk, end in self._held.items():
            self.code(f"if ({chunk.is_owned}) *(LOCAL uint4 *)(memory + {self._place(chunk, stage)}) = {end()};")
        self._held.clear()


class AsyncLoader(Loader):
    """Fills tiles with `cp.async`, from dense rows. Unless the tile is skewed, they start on chunks.

    Lines past the edge keep whatever the tile held, since their results are not stored.
    """

    def advance(self, steps: object) -> None:
        super().advance(steps)
        for chunk in self.chunks:
            if not chunk.further:  # or the compiler would keep a pointer for every chunk
                self.code.ptx("", operands("+l", chunk.pointer))

    def begin(self, chunk: _Chunk, k: str, stage: str, wanted: str, is_whole: bool) -> None:
        is_whole &= self.tile.transposed or not chunk.overhangs
        exists, remaining = self._extent(chunk, None if is_whole else k)
        # The copy fills the rest of a chunk with zeros. Steps past the end of K need them in either layout.
        size, count = str(CHUNK), f"min(max({remaining}, 0), {CHUNK})"
        if self.tile.transposed:
            exists, size = chunk.is_owned, f"{exists} ? {count} : 0"
        elif not is_whole:
            size = count
        place = f"LOCAL_ADDRESS(memory) + {self._place(chunk, stage)}"
        inputs = operands("r", place) + operands("l", self._address(chunk))
        inputs += operands("r", f"(int)({wanted} && {exists})", size)
        copy = f"cp.async.cg.shared.global.L2::128B [%0], [%1], {CHUNK}{'' if size == str(CHUNK) else ', %3'};"
        self.code.ptx(f"{{ .reg .pred p; setp.ne.b32 p, %2, 0; @p {copy} }}", (), inputs, touches_memory=True)
