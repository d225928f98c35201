"""Reading 16 bytes from anywhere, and the kernel that copies an operand into aligned rows that way."""

from __future__ import annotations

from functools import cache

from gemmsmith.kernels.gpu.code import Code, word_of
from gemmsmith.kernels.gpu.frame import Frame, Signature, Source

CHUNK = 16


_EDGE = """\
FUNCTION uint4 edge(GLOBAL const uchar *from, long stride, int count) {
  ulong low = 0, high = 0;
  #pragma unroll 1
  for (int index = min(count, 16) - 1; index >= 0; --index) {
    high = high << 8 | low >> 56;
    low = low << 8 | from[index * stride];
  }
  return WORDS((uint)low, (uint)(low >> 32), (uint)high, (uint)(high >> 32));
}"""

_REALIGN = """\
#define JOINED(low, high) (uint)(((ulong)(high) << 32 | (low)) >> 8 * skew)
FUNCTION uint4 realign(GLOBAL const uchar *from, int skew) {
  GLOBAL const uint *words = (GLOBAL const uint *)(from - skew);
  uint w0 = words[0], w1 = words[1], w2 = words[2], w3 = words[3], w4 = skew ? words[4] : 0;
  return WORDS(JOINED(w0, w1), JOINED(w1, w2), JOINED(w2, w3), JOINED(w3, w4));
}"""


def read_chunk(
    code: Code, address: str, stride: str, count: str, position: str, aligned: bool = False
) -> str:
    """A uint4 of the bytes from `position` of a run that has `count` more, and then zeros."""
    code.functions["edge"] = _EDGE
    address, is_inside = code.let("GLOBAL const uchar *", "from", address), f"{count} >= {CHUNK}"
    if aligned:
        whole = f"*(GLOBAL const uint4 *){address}"
    elif stride == "1":
        # The aligned words that cover the chunk, provided that they lie within the run.
        code.functions["realign"] = _REALIGN
        skew = code.let("int", "skew", f"(int)((size_t){address} & 3)")
        whole = f"realign({address}, {skew})"
        is_inside = f"({skew} ? {count} >= {CHUNK + 4} - {skew} && {position} > 0 : {is_inside})"
    else:
        steps = [f"{address}[{index} * {stride}]" for index in range(CHUNK)]
        whole = f"WORDS({', '.join(word_of(steps[first : first + 4]) for first in range(0, CHUNK, 4))})"
    return f"{is_inside} ? {whole} : edge({address}, {stride}, {count})"


@cache
def align_kernel(signature: Signature, threads: int) -> Source:
    """Copies `source` to `out`, whose rows start on chunks and are padded with zeros. A thread moves a chunk."""
    frame = Frame(signature, threads)
    code = frame.code
    across = code.let("int", "across", frame["threads_across"])
    down = f"({threads} / {across})"
    # Neighbouring threads read neighbouring bytes.
    if frame.slots["source"].dense == "row":
        code(f"int row = THREAD % {down}, column = THREAD / {down} * {CHUNK};")
    else:
        code(f"int row = THREAD / {across}, column = THREAD % {across} * {CHUNK};")
    with code.block("if (row < rows && column < columns)"):
        address = f"(GLOBAL const uchar *){frame.in_block('source', 'row', 'column')}"
        count = f"(int)min({frame['n']} - first_column - column, {2 * CHUNK}l)"
        chunk = read_chunk(code, address, frame.stride("source", "column"), count, "first_column + column")
        code(f"*(GLOBAL uint4 *){frame.in_block('out', 'row', 'column')} = {chunk};")
    return frame.source()
