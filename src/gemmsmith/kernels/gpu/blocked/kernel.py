"""The register-blocked product. It is ACL's native, reshaped and reshaped-only-RHS kernels, by its operands' forms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from gemmsmith.epilogue.values import Value
from gemmsmith.kernels.gpu.arithmetic import Arithmetic
from gemmsmith.kernels.gpu.blocked.items import enter_own_block
from gemmsmith.kernels.gpu.blocked.storage import Block, Form, storage_of
from gemmsmith.kernels.gpu.blocked.vectors import words_of
from gemmsmith.kernels.gpu.frame import Frame, Source
from gemmsmith.kernels.gpu.product import A, B, ProductKey, Side, begin_piece, exact, hoist_uniform
from gemmsmith.kernels.gpu.reals import Reals, add_product, plain_sum_type


class _Lines:
    """One work-item's lines of an operand.

    A plain operand has no padding, so its last block is moved back inside it, and repeats some of the one before.
    """

    def __init__(self, frame: Frame, arithmetic: Arithmetic, side: Side, form: Form):
        code, self.own = frame.code, f"own_{side.line_axis}"
        self.frame, self.side = frame, side
        moved = f"min({self.own}, {side.count} - {form.lines})"
        self.first = self.own if form.is_packed else code.let("int", f"{side.name}_first", moved)
        self.storage = storage_of(frame, side.name, form, side, self.first)
        self.indices = [f"{self.first} + {line}" for line in range(form.lines)]
        self.reals = Reals(frame, side, arithmetic, self.indices) if arithmetic.is_float else None
        self.sums = [] if self.reals else [code.let("uint", f"{side.name}_sum", 0) for _ in self.indices]

    def read_step(self, k: str, step: str) -> Block:
        return [[self.storage.read_element(line, k, step)] for line in range(len(self.indices))]

    def factors(self, block: Block) -> list[list[str]]:
        """For each line, floats or words of four bytes."""
        if self.reals:
            return [[self.reals(x, index) for x in line] for index, line in zip(self.indices, block, strict=True)]
        return [words_of(self.frame.code, line) for line in block]

    def add_to_sums(self, words: list[list[str]]) -> None:
        with self.frame.code.block(f"if ({self.frame[f'wants_{self.side.line_axis}_sums']})"):
            for total, own in zip(self.sums, words, strict=True):
                for word in own:
                    self.frame.code.add_bytes(total, word, self.side.is_signed(self.frame))

    def is_own(self, index: str) -> str:
        return f"{index} >= {self.own} && {index} < {self.side.count}"


@cache
def blocked_kernel(key: ProductKey, of_a: Form, of_b: Form, threads: int) -> Source:
    frame = Frame(key.signature, threads)
    code, arithmetic, k0 = frame.code, key.arithmetic, of_a.k0
    enter_own_block(frame, of_a.lines, of_b.lines)
    begin_piece(frame)
    a, b = _Lines(frame, arithmetic, A, of_a), _Lines(frame, arithmetic, B, of_b)
    accumulators = [[code.let(plain_sum_type(code, arithmetic), "acc", 0) for _ in b.indices] for _ in a.indices]

    def multiply(a_block: Block, b_block: Block) -> None:
        rows, columns = a.factors(a_block), b.factors(b_block)
        for step in range(len(rows[0])):
            for own, row in zip(accumulators, rows, strict=True):
                for acc, column in zip(own, columns, strict=True):
                    add_product(code, arithmetic, acc, row[step], column[step])
        if not arithmetic.is_float:
            a.add_to_sums(rows)
            b.add_to_sums(columns)

    has_tail = k0 > 1 and not (of_a.is_packed and of_b.is_packed)  # padding changes neither products nor sums
    whole = code.let("int", "whole", f"depth - depth % {k0}" if has_tail else "depth")
    with code.loop("k", 0, whole, k0) as k:
        multiply(a.storage.read_block(k), b.storage.read_block(k))
    if has_tail:
        with code.loop("step", 0, f"depth - {whole}") as step:
            multiply(a.read_step(whole, step), b.read_step(whole, step))
    _finish(frame, key, a, b, accumulators)
    return frame.source()


def _finish(frame: Frame, key: ProductKey, a: _Lines, b: _Lines, accumulators: list[list[str]]) -> None:
    """The rows pass through the first one's registers in turn, so that the epilogue is compiled only once for all."""
    code, uniform = frame.code, hoist_uniform(frame, key)

    def hoisted(lines: _Lines, index: str, sums: Sequence[str]) -> dict[Value, str]:
        known = {**uniform, **lines.side.summed(key, sums[0] if sums else None)}
        return frame.hoist([key.result], lines.side.varies, index, known)

    by_column = [hoisted(b, column, b.sums[line:]) for line, column in enumerate(b.indices)]
    with code.loop("row", a.first, f"{a.first} + {len(a.indices)}") as row:
        of_row = hoisted(a, row, a.sums)
        for column, of_column, acc in zip(b.indices, by_column, accumulators[0], strict=True):
            with code.block(f"if ({a.is_own(row)} && {b.is_own(column)})"):
                known = {**uniform, **of_row, **of_column, key.epilogue.raw: exact(key, acc)}
                code(f"*{frame.in_block('out', row, column)} = {frame.printer(row, column, known)(key.result)};")
        for registers in (a.sums, *zip(*accumulators, strict=True)):
            for upper, lower in pairwise(registers):
                code(f"{upper} = {lower};")
