"""The kernel that packs an operand's lines into one of ACL's layouts, or unpacks them."""

from __future__ import annotations

from functools import cache

from gemmsmith.kernels.gpu.blocked.items import enter_own_block
from gemmsmith.kernels.gpu.blocked.storage import Form, storage_of
from gemmsmith.kernels.gpu.code import UNSIGNED
from gemmsmith.kernels.gpu.frame import Frame, Signature, Source
from gemmsmith.kernels.gpu.product import A


@cache
def reshape_kernel(signature: Signature, of_out: Form, of_source: Form, threads: int) -> Source:
    """Rows are the lines and columns are K. The grid covers the padding too, and the plain side has `lines` × `k`."""
    frame, plain = Frame(signature, threads), of_source if of_out.is_packed else of_out
    code = frame.code
    enter_own_block(frame, plain.lines, plain.k0, neighbours_go_down=not plain.along_k)
    code("long first_k = first_column + own_column;")
    code(f"long lines_left = {frame['lines']} - first_row - own_row, steps_left = {frame['k']} - first_k;")
    out, source = storage_of(frame, "out", of_out, A, "own_row"), storage_of(frame, "source", of_source, A, "own_row")
    with code.block(f"if (lines_left >= {plain.lines} && steps_left >= {plain.k0})"):
        out.write_block("0", source.read_block("0"))
    with code.block("else"), code.loop("line", 0, plain.lines) as line, code.loop("step", 0, plain.k0) as step:
        target = f"*(GLOBAL {UNSIGNED[out.size]} *)({out.address(line, '0', step)})"
        with code.block(f"if ({line} < lines_left && {step} < steps_left)"):
            code(f"{target} = {source.read_element(line, '0', step).bits};")
        if of_out.is_packed:
            code(f"else {target} = 0;")
    return frame.source()
