"""Reading a fragment of a tile, 16 lines by 32 steps of K, into a warp's registers for its tensor cores.

Thread `4 * g + t` gets member g of each half of the lines, and of those, steps 4t to 4t + 3 of each half of the depth.
"""

from __future__ import annotations

from gemmsmith.kernels.gpu.chunks import CHUNK, straddling
from gemmsmith.kernels.gpu.code import Code, operands, word_of
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.product import A
from gemmsmith.kernels.gpu.tiles import SkewedTile, Tile

WARP = 32
FRAGMENT = 16
FRAGMENT_DEPTH = 32

LANES = f"int lane = THREAD & {WARP - 1}, lane_g = lane >> 2, lane_t = lane & 3;"


def line_within(tile: Tile, half: int, member: str) -> str:
    """A line's place in its fragment. A transposing load deals lines to the two halves in turn."""
    return f"(2 * ({member}) + {half})" if tile.transposed else f"({8 * half} + {member})"


def load_fragment(frame: Frame, tile: Tile, start: str, stage: str, step: int, words: list[list[str]]) -> None:
    """Fill `words[half of the lines][half of the depth]` from the line `start` on."""
    if isinstance(tile, SkewedTile):
        (_gather_transposed if tile.transposed else _gather_lines)(frame, tile, start, stage, step, words)
    else:
        (_load_transposed if tile.transposed else _load_lines)(frame.code, tile, start, stage, step, *words)


def _gather_lines(frame: Frame, tile: SkewedTile, start: str, stage: str, step: int, words: list[list[str]]) -> None:
    for half, pair in enumerate(words):
        line = line_within(tile, half, "lane_g")
        skew = tile.skew(frame, line)
        own = f"({tile.place(line, '0')} + ({skew} & -4) + 4 * lane_t + {start} * {tile.pitch})"
        for chunk, word in enumerate(pair, 2 * step):
            low, high = (f"*(LOCAL uint *)(memory + {stage} + {own} + {chunk * CHUNK + byte})" for byte in (0, 4))
            frame.code(f"{word} = {straddling(low, high, skew)};")


def _gather_transposed(
    frame: Frame, tile: SkewedTile, start: str, stage: str, step: int, words: list[list[str]]
) -> None:
    rows = [f"4 * lane_t + {index}" for index in range(4)]
    places = [f"({tile.place(row, '0')} + {tile.skew(frame, row)} + 2 * lane_g + {start})" for row in rows]
    for half, pair in enumerate(words):
        for sixteens, word in enumerate(pair, 2 * step):
            further = 16 * sixteens * tile.pitch + half
            frame.code(f"{word} = {word_of([f'*(memory + {stage} + {place} + {further})' for place in places])};")


def _load_lines(code: Code, tile: Tile, start: str, stage: str, step: int, low: list[str], high: list[str]) -> None:
    # Each operand of a matrix instruction must lie in neighbouring registers, so A and B are read in different orders.
    if tile.side is A:
        row, chunk, words = "(lane & 15)", "(lane >> 4)", [low[0], high[0], low[1], high[1]]
    else:
        row, chunk, words = "((lane & 7) | (lane >> 1 & 8))", "(lane >> 3 & 1)", [*low, *high]
    _ldmatrix(code, "", words, f"{stage} + {tile.place(row, f'{2 * step} + {chunk}')} + {start} * {tile.pitch}")


def _load_transposed(
    code: Code, tile: Tile, start: str, stage: str, step: int, low: list[str], high: list[str]
) -> None:
    """`ldmatrix` transposes pairs of bytes, so each word holds two steps of two lines, which are then sorted.

    One matrix would be steps 0, 1, 4, 5, 8, 9, 12 and 13, which share banks. So it trades its last four with the next.
    """
    row = "((lane & 17) | (lane & 6) << 1 | (lane >> 2 ^ lane >> 1) & 2)"
    place = tile.place(row, f"(uint){start} / {CHUNK}")
    mixed = [code.let("uint", "mixed", 0) for _ in range(4)]
    _ldmatrix(code, ".trans", mixed, f"{stage} + {place} + {step * FRAGMENT_DEPTH * tile.pitch}")
    for words, selector in (low, "lane_t < 2 ? 0x6420 : 0x2064"), (high, "lane_t < 2 ? 0x7531 : 0x3175"):
        for word, first, second in zip(words, mixed[::2], mixed[1::2], strict=True):
            # Not through `Code.ptx`, which would keep the compiler from placing it where there is room.
            inputs = ", ".join(operands("r", first, second, selector))
            code(f'__asm__("prmt.b32 %0, %1, %2, %3;" : "=r"({word}) : {inputs});')


def _ldmatrix(code: Code, modifier: str, words: list[str], offset: str) -> None:
    text = f"ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
    code.ptx(text, operands("=r", *words), operands("r", f"LOCAL_ADDRESS(memory) + {offset}"), touches_memory=True)


def meet_warp(code: Code) -> None:
    code.ptx("bar.warp.sync -1;", touches_memory=True)


def join_line_sum(code: Code, total: str) -> None:
    """The four threads that share a line have each summed a quarter of its bytes."""
    for distance in 1, 2:
        other = code.let("uint", "other", 0)
        code.ptx(f"shfl.sync.bfly.b32 %0, %1, {distance}, 31, -1;", operands("=r", other), operands("r", total))
        code(f"{total} += {other};")
