"""From a block's number to its place in the batch, in the result and along K.

Blocks are numbered along one axis, which has no small limit. They run across a strip of lines before they move
along it, so that those running together share their operands in L2.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.sizes import ceil_div

_SIZE = {"row": "m", "column": "n"}
_OTHER = {"row": "column", "column": "row"}
_USUAL_STRIP = 8


def require_countable(blocks: int) -> None:
    if blocks >= 1 << 31:
        raise ValueError(f"this has {blocks} blocks of work, and a launch takes fewer than 2**31; split the batch")


def grid_numbers(batch: tuple[int, ...], numbers: Mapping[str, int], strips_of: str = "row") -> dict[str, int]:
    """`numbers`, which has m, n, block_m and block_n, with all else that `locate_block` reads."""
    known = {"pieces": 1, "blocks_per_group": 1, "strip": _USUAL_STRIP, **numbers}
    counts = {axis: ceil_div(known[size], known[f"block_{size}"]) for axis, size in _SIZE.items()}
    strip, in_matrix = min(known["strip"], counts[strips_of]), prod(counts.values())
    blocks = prod(batch) * known["pieces"] * in_matrix
    require_countable(blocks)
    return known | {
        "blocks": blocks,
        "in_matrix": in_matrix,
        "strip": strip,
        "in_strip": strip * counts[_OTHER[strips_of]],
        "whole_strips": counts[strips_of] // strip,
        "last_strip": counts[strips_of] % strip or 1,
    }


def shared_block(frame: Frame) -> str:
    """The number of this thread's block, in a kernel without barriers that gives each group `blocks_per_group`.

    Declares `worker`, the thread's number within that block.
    """
    code = frame.code
    code(f"int sharers = {frame['blocks_per_group']}, workers = {frame.threads} / sharers, worker = THREAD % workers;")
    number = code.let("uint", "block_number", "GROUP * sharers + THREAD / workers")
    code(f"if ({number} >= {frame['blocks']}) return;")
    return number


def enter_block(frame: Frame, number: str = "GROUP", block_m: object = None, block_n: object = None) -> None:
    """Locate the block, after which its arrays may be touched."""
    locate_block(frame, number, block_m, block_n, strips_of="row")
    frame.code("AWAIT_INPUTS;")


def locate_block(frame: Frame, number: str, block_m: object, block_n: object, strips_of: str) -> None:
    """Declare `first_row`, `first_column`, the block's `rows` and `columns`, its `piece` of K, and its matrices."""
    code = frame.code
    item, block = frame.divided(number, "in_matrix")
    strip, in_strip = frame.divided(block, "in_strip")
    along, across = frame.divided(in_strip, "strip", unless=(f"{strip} == (uint){frame['whole_strips']}", "last_strip"))
    indices = {strips_of: f"{strip} * (uint){frame['strip']} + {across}", _OTHER[strips_of]: along}
    for axis, given in ("row", block_m), ("column", block_n):
        size = given or frame[f"block_{_SIZE[axis]}"]
        code(f"long first_{axis} = (long)({indices[axis]}) * {size};")
        code(f"int {axis}s = (int)min({frame[_SIZE[axis]]} - first_{axis}, (long){size});")
    code(f"uint matrix_number = {item};")
    item, piece = frame.divided(item, "pieces")
    code(f"uint piece = {piece};")
    for level in range(frame.signature.batch_rank - 1, 0, -1):
        item, index = frame.divided(item, f"batch{level}")
        code(f"uint index{level} = {index};")
    code(f"uint index0 = {item};")
    frame.declare_arrays()
