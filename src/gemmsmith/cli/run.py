"""`gemmsmith run`: one product, from .npy files to a .npy file."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
import typer

import gemmsmith as gs
from gemmsmith.cli import npy
from gemmsmith.cli.devices import DeviceOption

# bfloat16 is missing because a .npy file cannot name it.
OutDType: TypeAlias = Literal["int32", "int64", "float32", "float16", "int8", "uint8"]


def _operand_option(text: str) -> Any:
    return typer.Option(metavar="NUMBER|FILE", help=text, rich_help_panel="Operands")


def _transpose_option(flag: str, stored: str) -> Any:
    return typer.Option(flag, help=f"The file holds {stored}.", rich_help_panel="Operands")


def _result_option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Result")


def run(
    a: Annotated[Path, typer.Argument(metavar="A.npy", help="int8 or uint8, shaped (..., M, K).")],
    b: Annotated[Path, typer.Argument(metavar="B.npy", help="int8 or uint8, shaped (..., K, N).")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="C.npy", help="Where the result goes.")],
    a_scale: Annotated[str | None, _operand_option("One for A, or one per row.")] = None,
    a_zero_point: Annotated[str | None, _operand_option("One for A, or one per row.")] = None,
    b_scale: Annotated[str | None, _operand_option("One for B, or one per column.")] = None,
    b_zero_point: Annotated[str | None, _operand_option("One for B, or one per column.")] = None,
    transpose_a: Annotated[bool, _transpose_option("--transpose-a", "(..., K, M)")] = False,
    transpose_b: Annotated[bool, _transpose_option("--transpose-b", "(..., N, K)")] = False,
    bias: Annotated[str | None, _operand_option("Integers are added before scaling, floats after.")] = None,
    activation: Annotated[str | None, _result_option("By name, such as relu or relu6.", "NAME")] = None,
    clamp: Annotated[tuple[float, float] | None, _result_option("Real bounds.", "LOW HIGH")] = None,
    out_dtype: Annotated[
        OutDType | None, _result_option("By default int32; float32 with a scale; A's with --out-scale.")
    ] = None,
    out_scale: Annotated[float | None, _result_option("Requantize to 8 bits with this scale.")] = None,
    out_zero_point: Annotated[int | None, _result_option("With --out-scale; 0 by default.")] = None,
    rounding: Annotated[str | None, _result_option(f"With --out-scale: {', '.join(gs.ROUNDINGS)}.", "NAME")] = None,
    device: DeviceOption = "cpu",
) -> None:
    """Multiply two .npy files."""
    if activation is not None and clamp is not None:
        raise ValueError("give --activation or --clamp, not both")
    npy.check_writable(output)
    left = _operand(a, transpose_a, "row", a_scale, a_zero_point)
    right = _operand(b, transpose_b, "column", b_scale, b_zero_point)

    requantize, plain_dtype = None, None
    if out_scale is not None:
        chosen = {} if rounding is None else {"rounding": rounding}
        requantize = gs.Requantize(out_scale, out_zero_point or 0, out_dtype or left.data.dtype, **chosen)
    elif out_zero_point is not None or rounding is not None or out_dtype in ("int8", "uint8"):
        raise ValueError("--out-zero-point, --rounding and an 8-bit --out-dtype need --out-scale")
    else:
        plain_dtype = out_dtype or ("int32" if a_scale is None and b_scale is None else "float32")
        if plain_dtype.startswith("int") and (activation not in (None, "identity") or clamp is not None):
            raise ValueError("an activation needs a real result; add a scale, --out-scale or a float --out-dtype")

    result = gs.matmul(
        left,
        right,
        bias=None if bias is None else _number_or_array(bias),
        activation=activation if clamp is None else gs.activations.Clamp(*clamp),
        out_dtype=plain_dtype,
        requantize=requantize,
        device=device,
    )
    npy.save(output, result.data if isinstance(result, gs.Quantized) else result)


def _operand(
    path: Path, transpose: bool, per: Literal["row", "column"], scale: str | None, zero_point: str | None
) -> gs.Quantized:
    data = npy.load(path)
    scales = 1.0 if scale is None else _number_or_array(scale)
    zero_points = 0 if zero_point is None else _number_or_array(zero_point)
    has_vector = 1 in (np.ndim(scales), np.ndim(zero_points))
    try:
        return gs.Quantized(data.mT if transpose else data, scales, zero_points, per=per if has_vector else "tensor")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error


def _number_or_array(text: str) -> float | np.ndarray:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    values = npy.load(Path(text))
    return values.reshape(()) if values.shape == (1,) else values  # as models often store a scalar
