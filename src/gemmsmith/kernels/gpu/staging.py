"""An operand's tiles in local memory, and the two ways to fill them.

A tile is rows of 16-byte chunks. Each row is a line of the operand, or, in a `transposed` tile, one step of K
across all the lines. Rows longer than 128 bytes are cut into panels, which lie one after another. Chunks are swizzled
as Hopper's copy engine does it, so that the same chunk of eight neighbouring rows covers all banks.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from gemmsmith.kernels.gpu.chunks import CHUNK, begin_chunk
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.product import Side

_PANEL = 128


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

    @property
    def rows(self) -> int:
        return self.size // self.row_bytes

    @property
    def pitch(self) -> int:
        """The bytes of a row within a panel."""
        return min(self.row_bytes, _PANEL)

    def place(self, row: str, chunk: str) -> str:
        """A chunk's offset in the stage."""
        across = self.pitch // CHUNK
        panel = f"(uint)({chunk}) / {across} * {self.rows * self.pitch} + " * (self.row_bytes > self.pitch)
        swizzled = f"((({chunk}) ^ (uint)({row}) / {8 // across}) & {across - 1})"
        return f"({self.offset} + {panel}({row}) * {self.pitch} + {swizzled} * {CHUNK})"


@dataclass(frozen=True)
class _Chunk:
    """One of a thread's chunks: `further` rows below the one at `row` and `byte`, which `pointer` points to."""

    row: str
    byte: str
    place: str
    pointer: str
    further: int = 0


class Loader:
    """The first `threads` threads fill tiles through registers, from any strides. Bytes past an edge become zeros."""

    def __init__(self, frame: Frame, tile: Tile, aligned: bool, threads: int):
        self.frame, self.code, self.tile, self.aligned = frame, frame.code, tile, aligned
        side, code, name = tile.side, frame.code, tile.side.name
        corner, self.k_stride = side.corner(frame), frame.stride(name, side.k_axis)
        strides = frame.stride(name, side.line_axis), self.k_stride
        self.row_stride, self.byte_stride = reversed(strides) if tile.transposed else strides

        rows, count = tile.rows, tile.size // CHUNK
        self.is_busy = f"THREAD < {count}" if count < threads else "true"
        # Neighbouring threads read neighbouring bytes.
        goes_down = self.row_stride == "1" and self.byte_stride != "1"
        # The swizzle repeats every 8 rows, and the skew of unaligned rows every 16, so further chunks share registers.
        period = count if goes_down else max(16 * tile.row_chunks // threads, 1)
        self.chunks: list[_Chunk] = []
        for index in range(max(count // threads, 1)):
            if index >= period:
                further = (index - index % period) * threads // tile.row_chunks
                self.chunks.append(replace(self.chunks[index % period], further=further))
                continue
            number = f"((uint)THREAD + {index * threads})"
            row = code.let("int", f"{name}_row", f"{number} % {rows}" if goes_down else f"{number} / {tile.row_chunks}")
            chunk = f"{number} / {rows}" if goes_down else f"{number} % {tile.row_chunks}"
            place = code.let("int", f"{name}_place", tile.place(row, chunk))
            byte = code.let("int", f"{name}_byte", f"{chunk} * {CHUNK}")
            address = f"{corner} + {row} * {self.row_stride} + {byte} * {self.byte_stride}"
            self.chunks.append(_Chunk(row, byte, place, code.let("GLOBAL const uchar *", f"{name}_next", address)))
        self._held: dict[_Chunk, Callable[[], str]] = {}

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
        return f"{self.is_busy} && {exists}", f"{bytes_} - {chunk.byte}"

    def _address(self, chunk: _Chunk) -> str:
        return f"({chunk.pointer} + {chunk.further} * {self.row_stride})"

    def _place(self, chunk: _Chunk, stage: str) -> str:
        return f"{stage} + {chunk.place} + {chunk.further * self.tile.pitch}"

    def begin(self, chunk: _Chunk, k: str, stage: str, wanted: str, is_whole: bool) -> None:
        """Start on one chunk of the tile at `k`, if `wanted`. `is_whole` says that K does not end within it."""
        exists, remaining = self._extent(chunk, k)
        count, name = f"{wanted} && {exists} ? {remaining} : 0", self.tile.side.name
        self._held[chunk] = begin_chunk(self.frame, name, self._address(chunk), self.byte_stride, count, self.aligned)

    def prefetch(self, k: str, ahead: int) -> None:
        """Ask L2 for the tile that is `ahead` steps after the one at `k`."""
        for chunk in self.chunks:
            exists, remaining = self._extent(chunk, f"({k} + {ahead})")
            with self.code.block(f"if ({exists} && {remaining} > 0)"):
                address = f"{self._address(chunk)} + {ahead} * {self.k_stride}"
                self.code.ptx("prefetch.global.L2 [%0];", (), [f'"l"({address})'])

    def end(self, stage: str) -> None:
        """Finish what was begun, as late as possible, so that arithmetic hides the wait."""
        for chunk, end in self._held.items():
            self.code(f"if ({self.is_busy}) *(LOCAL uint4 *)(memory + {self._place(chunk, stage)}) = {end()};")
        self._held.clear()


class AsyncLoader(Loader):
    """Fills tiles with `cp.async`, from rows that start on chunks.

    Lines past the edge keep whatever the tile held, since their results are not stored.
    """

    def advance(self, steps: object) -> None:
        super().advance(steps)
        for chunk in self.chunks:
            if not chunk.further:  # or the compiler would keep a pointer for every chunk
                self.code.ptx("", [f'"+l"({chunk.pointer})'])

    def begin(self, chunk: _Chunk, k: str, stage: str, wanted: str, is_whole: bool) -> None:
        exists, remaining = self._extent(chunk, None if is_whole else k)
        # The copy fills the rest of a chunk with zeros. Steps past the end of K need them in either layout.
        size, count = str(CHUNK), f"min(max({remaining}, 0), {CHUNK})"
        if self.tile.transposed:
            exists, size = self.is_busy, f"{exists} ? {count} : 0"
        elif not is_whole:
            size = count
        operands = [
            f'"r"(LOCAL_ADDRESS(memory) + {self._place(chunk, stage)})',
            f'"l"({self._address(chunk)})',
            f'"r"((int)({wanted} && {exists}))',
            f'"r"({size})',
        ]
        copy = f"cp.async.cg.shared.global.L2::128B [%0], [%1], {CHUNK}{'' if size == str(CHUNK) else ', %3'};"
        self.code.ptx(f"{{ .reg .pred p; setp.ne.b32 p, %2, 0; @p {copy} }}", (), operands, touches_memory=True)
