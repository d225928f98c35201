"""Reading 16 bytes from anywhere, and the kernel that copies an operand into aligned rows that way."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import pairwise

from gemmsmith.kernels.gpu.code import word_of
from gemmsmith.kernels.gpu.frame import Frame, Signature, Source

CHUNK = 16

# Chunks that each thread of the copying kernel has in flight.
COPIED_CHUNKS = 4

_BYTE_BY_BYTE = """\
FUNCTION uint4 byte_by_byte(GLOBAL const uchar *from, long stride, int count) {
  ulong low = 0, high = 0;
  #pragma unroll 1
  for (int index = 0; index < min(count, 16); ++index) {
    ulong placed = (ulong)from[index * stride] << 8 * (index & 7);
    if (index < 8) low |= placed; else high |= placed;
  }
  return WORDS((uint)low, (uint)(low >> 32), (uint)high, (uint)(high >> 32));
}"""
_KEEP = "FUNCTION uint keep(uint word, int bytes) { return word & (uint)((1ul << 8 * min(max(bytes, 0), 4)) - 1); }"


def begin_chunk(frame: Frame, name: str, address: str, stride: str, count: str, aligned: bool) -> Callable[[], str]:
    """Start to read `count` bytes of an array. The function returned gives them as a uint4, padded with zeros.

    Nothing here branches or waits, so that many reads can be in flight. Whole words are read, past the bytes that
    are wanted but never past the array's end.
    """
    code = frame.code
    code.functions |= {"byte_by_byte": _BYTE_BY_BYTE, "keep": _KEEP}
    address, count = code.let("GLOBAL const uchar *", "from", address), code.let("int", "count", count)
    is_inside = f"{count} > 0 && {address} + {CHUNK + 4 * (not aligned)} <= {frame.end(name)}"
    is_quick = code.let("bool", "is_quick", is_inside if stride == "1" else f"{count} >= {CHUNK}")
    if aligned:
        held = code.let("uint4", "held", f"{is_quick} ? *(GLOBAL const uint4 *){address} : WORDS(0, 0, 0, 0)")
        words = [f"{held}.{part}" for part in "xyzw"]
    elif stride == "1":
        skew = f"((int)(size_t){address} & 3)"
        loads = (f"{is_quick} ? ((GLOBAL const uint *)({address} - {skew}))[{index}] : 0" for index in range(5))
        covering = pairwise([code.let("uint", "held", load) for load in loads])
        words = [f"(uint)(((ulong){high} << 32 | {low}) >> 8 * {skew})" for low, high in covering]
    else:
        loads = (f"{is_quick} ? {address}[{index} * {stride}] : 0" for index in range(CHUNK))
        held_bytes = [code.let("uchar", "held", load) for load in loads]
        words = [code.let("uint", "held", word_of(held_bytes[first : first + 4])) for first in range(0, CHUNK, 4)]

    def end() -> str:
        chunk = code.let("uint4", "chunk", f"WORDS({', '.join(words)})")
        kept = (f"keep({chunk}.{part}, {count} - {4 * index})" for index, part in enumerate("xyzw"))
        code(f"if ({count} > 0 && !{is_quick}) {chunk} = byte_by_byte({address}, {stride}, {count});")
        code(f"else if ({count} < {CHUNK}) {chunk} = WORDS({', '.join(kept)});")
        return chunk

    return end


@cache
def align_kernel(signature: Signature, threads: int) -> Source:
    """Copies `source` to `out`, whose rows start on chunks and are padded with zeros."""
    frame = Frame(signature, threads)
    code = frame.code
    code(f"int across = {frame['threads_across']}, down = {threads} / across;")
    # Neighbouring threads read neighbouring bytes.
    if frame.slots["source"].dense == "row":
        code(f"int row = THREAD % down, column = THREAD / down * {CHUNK};")
    else:
        code(f"int row = THREAD / across, column = THREAD % across * {CHUNK};")
    pending = {}
    for row in (f"row + {index} * down" for index in range(COPIED_CHUNKS)):
        address, count = frame.in_block("source", row, "column"), f"{row} < rows ? columns - column : 0"
        pending[row] = begin_chunk(frame, "source", address, frame.stride("source", "column"), count, aligned=False)
    for row, end in pending.items():
        with code.block(f"if ({row} < rows && column < columns)"):
            code(f"*(GLOBAL uint4 *){frame.in_block('out', row, 'column')} = {end()};")
    return frame.source()
