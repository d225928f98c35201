"""Reading 16 bytes from anywhere, and the kernel that copies an operand into aligned rows that way."""

from __future__ import annotations

from functools import cache

from gemmsmith.kernels.gpu.code import Code, word_of
from gemmsmith.kernels.gpu.frame import Frame, Signature, Source

CHUNK = 16


def _define_gather(code: Code) -> None:
    def word(first: int) -> str:
        return word_of([f"count > {index} ? from[{index} * stride] : 0" for index in range(first, first + 4)])

    def whole(first: int) -> str:
        return word_of([f"from[{index} * stride]" for index in range(first, first + 4)])

    code.functions["gather"] = "\n".join(
        [
            "FUNCTION uint4 gather(GLOBAL const uchar *from, long stride, int count) {",
            f"  if (count >= {CHUNK}) return WORDS({', '.join(map(whole, range(0, CHUNK, 4)))});",
            f"  return WORDS({', '.join(map(word, range(0, CHUNK, 4)))});",
            "}",
        ]
    )


def _define_realign(code: Code) -> None:
    shifted = (f"(uint)(((ulong)w{index + 1} << 32 | w{index}) >> 8 * skew)" for index in range(4))
    code.functions["realign"] = "\n".join(
        [
            "FUNCTION uint4 realign(GLOBAL const uchar *from, int count, bool has_bytes_before) {",
            "  int skew = (int)((size_t)from & 3);",
            "  if (skew ? count < 20 - skew || !has_bytes_before : count < 16) return gather(from, 1, count);",
            "  GLOBAL const uint *words = (GLOBAL const uint *)(from - skew);",
            "  uint w0 = words[0], w1 = words[1], w2 = words[2], w3 = words[3], w4 = skew ? words[4] : 0;",
            f"  return WORDS({', '.join(shifted)});",
            "}",
        ]
    )


def read_chunk(code: Code, address: str, stride: str, count: str, position: str) -> str:
    """A uint4 of the bytes from `position` of a run that has `count` more, and then zeros.

    Aligned words are read in place of bytes wherever they lie within the run.
    """
    _define_gather(code)
    if stride != "1":
        return f"gather({address}, {stride}, {count})"
    _define_realign(code)
    return f"realign({address}, {count}, {position} > 0)"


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
