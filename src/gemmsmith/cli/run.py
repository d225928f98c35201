"""`gemmsmith run`: one product, from .npy files to a .npy file."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

import gemmsmith as gs
from gemmsmith import files
from gemmsmith.activations import NAMES, Activation, Clamp, Elu, LeakyRelu, Linear, Swish, Tanh
from gemmsmith.cli import npy
from gemmsmith.cli.devices import DeviceOption

# bfloat16 is missing because a .npy file cannot name it.
# Given a `type` statement, Typer leaves the wrong value out of its error.
OutDType = Literal["int32", "int64", "float32", "float16", "int8", "uint8"]

_WITH_PARAMETERS: dict[str, Callable[..., Activation]] = {
    "leaky_relu": LeakyRelu,
    "elu": Elu,
    "silu": Swish,
    "tanh": Tanh,
    "linear": Linear,
}
_ACTIVATIONS_HELP = f"{', '.join(NAMES)}; or with numbers, as in leaky_relu:0.2 and linear:2,-1."


def _operand_option(text: str) -> Any:
    return typer.Option(metavar="NUMBER|FILE", help=text, rich_help_panel="Operands")


def _transpose_option(flag: str, stored: str) -> Any:
    return typer.Option(flag, help=f"The file holds {stored}.", rich_help_panel="Operands")


def _result_option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Result")


def run(
    a: Annotated[Path, typer.Argument(metavar="A.npy", help="float32, float16, int8 or uint8; (..., M, K).")],
    b: Annotated[Path, typer.Argument(metavar="B.npy", help="A's float dtype, int8 or uint8; (..., K, N).")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="C.npy", help="Where the result goes.")],
    a_scale: Annotated[str | None, _operand_option("One for A, or one per row.")] = None,
    a_zero_point: Annotated[str | None, _operand_option("One for A, or one per row.")] = None,
    b_scale: Annotated[str | None, _operand_option("One for B, or one per column.")] = None,
    b_zero_point: Annotated[str | None, _operand_option("One for B, or one per column.")] = None,
    transpose_a: Annotated[bool, _transpose_option("--transpose-a", "(..., K, M)")] = False,
    transpose_b: Annotated[bool, _transpose_option("--transpose-b", "(..., N, K)")] = False,
    bias: Annotated[str | None, _operand_option("With an 8-bit A, integers are added before scaling.")] = None,
    alpha: Annotated[float, _result_option("With a float A: multiplies the product.")] = 1.0,
    beta: Annotated[float, _result_option("With a float A: multiplies the bias.")] = 1.0,
    accumulator: Annotated[Literal["float32", "float16"] | None, _result_option("With a float A.")] = None,
    activation: Annotated[str | None, _result_option(_ACTIVATIONS_HELP, "NAME")] = None,
    clamp: Annotated[tuple[float, float] | None, _result_option("Real bounds.", "LOW HIGH")] = None,
    out_dtype: Annotated[
        OutDType | None,
        _result_option("By default A's; for bytes without --out-scale, int32, or float32 with a scale."),
    ] = None,
    out_scale: Annotated[float | None, _result_option("Requantize to 8 bits with this scale.")] = None,
    out_zero_point: Annotated[int | None, _result_option("With --out-scale; 0 by default.")] = None,
    rounding: Annotated[str | None, _result_option(f"With --out-scale: {', '.join(gs.ROUNDINGS)}.", "NAME")] = None,
    device: DeviceOption = "cpu",
) -> None:
    """Multiply two .npy files."""
    if activation is not None and clamp is not None:
        raise ValueError("give --activation or --clamp, not both")
    files.check_writable(output)
    left = _operand(a, transpose_a, "row", a_scale, a_zero_point)
    right = _operand(b, transpose_b, "column", b_scale, b_zero_point)

    requantize, plain_dtype = None, None
    if not isinstance(left, gs.Quantized):
        if (out_scale, out_zero_point, rounding) != (None, None, None):
            raise ValueError(f"--out-scale, --out-zero-point and --rounding need an 8-bit A, but {a} is {left.dtype}")
        if isinstance(right, gs.Quantized) and b_scale is None:
            raise ValueError(f"{b} is {right.data.dtype}, beside a float A; give its --b-scale")
        plain_dtype = out_dtype
    elif out_scale is not None:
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
        alpha=alpha,
        beta=beta,
        activation=_activation(activation) if clamp is None else Clamp(*clamp),
        out_dtype=plain_dtype,
        requantize=requantize,
        accumulator=accumulator,
        device=device,
    )
    npy.save(output, result.data if isinstance(result, gs.Quantized) else result)


def _operand(
    path: Path, transpose: bool, per: Literal["row", "column"], scale: str | None, zero_point: str | None
) -> gs.Quantized | np.ndarray:
    data = npy.load(path)
    scales = 1.0 if scale is None else _number_or_array(scale)
    zero_points = 0 if zero_point is None else _number_or_array(zero_point)
    has_vector = 1 in (np.ndim(scales), np.ndim(zero_points))
    try:
        data = data.mT if transpose else data
        if data.dtype.kind == "f" and scale is zero_point is None:
            return data
        return gs.Quantized(data, scales, zero_points, per=per if has_vector else "tensor")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error


def _activation(text: str | None) -> str | Activation | None:
    name, colon, numbers = (text or "").partition(":")
    if not colon and name != "linear":
        return text
    if name not in _WITH_PARAMETERS:
        raise ValueError(f"--activation is {text!r}, but only {', '.join(_WITH_PARAMETERS)} take numbers")
    try:
        return _WITH_PARAMETERS[name](*map(float, numbers.split(",")))
    except (TypeError, ValueError):
        wanted = ",".join(signature(_WITH_PARAMETERS[name]).parameters).upper()
        raise ValueError(f"--activation is {text!r}; write {name}:{wanted}, with finite numbers") from None


def _number_or_array(text: str) -> float | np.ndarray:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    values = npy.load(Path(text))
    return values.reshape(()) if values.shape == (1,) else values  # as models often store a scalar
