"""From floats to a `Quantized`."""

from __future__ import annotations

from gemmsmith.api.quantized import Quantized, affine_parameters, assemble, parameter_shape, read_parameters
from gemmsmith.api.sites import locate, read
from gemmsmith.api.sweeps import Inputs, computed_like, maxima, sweep
from gemmsmith.arrays import Array
from gemmsmith.backend import Device, Native
from gemmsmith.dtypes import BYTES, FLOAT32, INT32, DType, as_dtype, is_float, limits
from gemmsmith.epilogue import quantizers
from gemmsmith.epilogue.values import Value
from gemmsmith.parameters import Parameters, read_zero_point


def quantize(
    x: Array,
    dtype: object = "uint8",
    *,
    per: str = "tensor",
    symmetric: bool = False,
    scale: Array = None,
    zero_point: Array = None,
) -> Quantized:
    """Quantize floats with the given parameters, or else with ones that cover each tensor, row or column."""
    native, layout = read(x, "x")
    if not is_float(layout.dtype):
        raise TypeError(f"x is {layout.dtype}; convert it to float32, float16 or bfloat16 first")
    dtype = as_dtype(dtype, "dtype", BYTES)
    if zero_point is not None and (symmetric or scale is None):
        reason = "symmetric=True fixes it" if symmetric else "no scale is"
        raise ValueError(f"zero_point is given, but {reason}; pass scale and zero_point together, or scale alone")
    middle = limits(dtype)[0] + 128 if symmetric else 0
    parameters = None
    if scale is not None:
        parameters = read_parameters(layout.shape, dtype, scale, middle if zero_point is None else zero_point, per)
    site = locate(None, {"x": layout}, parameters.spec.layouts if parameters else {})
    native = site.fetch(native, layout)
    if parameters is None:
        parameters = _covering(site.device, native, layout.shape, dtype, per, middle if symmetric else None)
    scale, zero_point = parameters.on(site.device)
    inputs = {"x": native, "scale": scale, "zero_point": zero_point}
    return assemble(site.kind.export(computed_like(site, layout, dtype, inputs, _quantized, dtype)), parameters)


def _covering(
    device: Device, x: Native, shape: tuple[int, ...], dtype: DType, per: str, middle: int | None
) -> Parameters:
    """Dynamic parameters, which stay on the device. A `middle` is the fixed zero point of symmetric ones."""
    kept = parameter_shape(shape, per)
    below, above = maxima(device, shape, kept, 2, {"x": x}, _extents)
    scale = device.empty(kept, FLOAT32)
    zero_point = device.empty(kept, INT32 if device.place is None else dtype)
    sweep(device, kept, (scale, zero_point), {"below": below, "above": above}, _dynamic, dtype, middle is not None)
    bounded = read_zero_point(zero_point if middle is None else middle, "zero_point", dtype)
    return affine_parameters(dtype, scale, *bounded)


def _extents(inputs: Inputs) -> tuple[Value, ...]:
    return quantizers.extents(inputs["x"])


def _dynamic(inputs: Inputs, dtype: DType, symmetric: bool) -> tuple[Value, ...]:
    return quantizers.dynamic_parameters(inputs["below"], inputs["above"], dtype, symmetric)


def _quantized(inputs: Inputs, dtype: DType) -> tuple[Value, ...]:
    return (quantizers.quantize(inputs["x"], inputs["scale"], inputs["zero_point"], dtype),)
