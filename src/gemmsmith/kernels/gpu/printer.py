"""Spells epilogue values in C."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from gemmsmith import dtypes
from gemmsmith.dtypes import FLOAT32, FLOAT64, DType
from gemmsmith.epilogue.formats import NARROWINGS, long_division, spelled_out, storage
from gemmsmith.epilogue.values import Printer, Value
from gemmsmith.kernels.gpu.code import Code

_TYPES = {
    dtypes.BOOL: "uchar",
    dtypes.INT8: "signed char",
    dtypes.UINT8: "uchar",
    dtypes.INT16: "short",
    dtypes.UINT16: "ushort",
    dtypes.INT32: "int",
    dtypes.INT64: "long",
    FLOAT32: "float",
    FLOAT64: "double",
}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}
_OPERATORS = _WRAPPING | {"div": "/", "and": "&", "or": "|", "xor": "^", "shr": ">>", "lt": "<", "le": "<=", "eq": "=="}


def type_of(dtype: DType) -> str:
    return _TYPES[storage(dtype)]


class CPrinter(Printer[str]):
    def __init__(self, code: Code, load: Callable[[Value], str], known: Mapping[Value, str] | None = None):
        super().__init__(load, known)
        self.code = code

    def spell(self, value: Value, *operands: str) -> str:
        self.code.needs_float64 |= value.dtype == FLOAT64
        if value.operation == "constant":
            return _literal(value)
        if value.operation == "div" and value.dtype == FLOAT32 and not self.code.target.rounds_division:
            return self(long_division(*value.operands))
        if value.operation in NARROWINGS:
            return self._narrowed(value, *operands) if self.code.target.mma else self(spelled_out(value))
        return self.code.let(type_of(value.dtype), "v", _expression(value, operands))

    def _narrowed(self, value: Value, real: str) -> str:
        bits, format_name = self.code.let("ushort", "v", 0), value.operation.replace("float", "f")
        self.code(f'__asm__("cvt.rn.{format_name}.f32 %0, %1;" : "=h"({bits}) : "f"({real}));')
        return bits


def _literal(value: Value) -> str:
    """By its bits, which spells infinities and the least integers too."""
    size = value.dtype.itemsize
    bits = f"{int(value.number.view(f'u{size}')):#x}{'ul' if size == 8 else 'u'}"
    return f"BITCAST({type_of(value.dtype)}, {bits})" if value.dtype.kind == "f" else f"({type_of(value.dtype)}){bits}"


def _expression(value: Value, operands: tuple[str, ...]) -> str:
    operation, type_, is_float = value.operation, type_of(value.dtype), value.dtype.kind == "f"
    if operation == "convert":
        return f"({type_}){operands[0]}"
    if operation == "bitcast":
        return f"BITCAST({type_}, {operands[0]})"
    if operation == "select":
        return "{} ? {} : {}".format(*operands)
    left, right = operands
    if operation in ("min", "max"):
        return f"{'f' * is_float}{operation}({left}, {right})"
    if operation in _WRAPPING and not is_float:
        # Signed overflow is undefined in C.
        return f"({type_})((u{type_}){left} {_OPERATORS[operation]} (u{type_}){right})"
    return f"{left} {_OPERATORS[operation]} {right}"
