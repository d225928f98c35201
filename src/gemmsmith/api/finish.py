"""The epilogue alone, on accumulators that the caller already has."""

from __future__ import annotations

import numpy as np

from gemmsmith.activations import Activation
from gemmsmith.api.quantized import Quantized, Requantize, assemble
from gemmsmith.api.results import ResultKeywords, read_keywords
from gemmsmith.api.sites import locate, read, to_host
from gemmsmith.api.sweeps import Inputs, computed_like, copy_into, maxima
from gemmsmith.arrays import Array
from gemmsmith.backend import Device, Native
from gemmsmith.dtypes import ACCUMULATORS, FLOAT32, INT32, INT64, DType
from gemmsmith.epilogue.output import Epilogue, overflows, saturating_sum
from gemmsmith.epilogue.values import Value, constant
from gemmsmith.layout import broadcasts
from gemmsmith.parameters import Parameters, read_scale
from gemmsmith.stages import Stage


def finish(
    acc: Array,
    *,
    scale: Array = 1.0,
    b_scale: Array = 1.0,
    bias: Array = None,
    activation: str | Activation | None = None,
    out_dtype: object = None,
    requantize: Requantize | Stage | None = None,
) -> Array | Quantized:
    """What `matmul` does after the product.

    `scale * b_scale` stands for `sa * sb`, and each broadcasts as the bias does. The `litert-*` roundings do not
    round that product to float32, so they give `matmul`'s bits only from the two factors.
    """
    native, layout = read(acc, "acc")
    if layout.element not in ACCUMULATORS:
        raise TypeError(f"acc is {layout.dtype}; convert it to int32 or int64")
    fields, *others = read_keywords(bias, activation, out_dtype, requantize)
    keywords = ResultKeywords(*fields)
    dtype = keywords.checked_dtype(layout.shape, FLOAT32)
    keywords.check_columns(layout.shape[-1] if layout.shape else 1)
    scales = {"scale": read_scale(scale, "scale"), "b_scale": read_scale(b_scale, "b_scale")}
    for name, given in scales.items():
        if not broadcasts(given.shape, layout.shape):
            raise ValueError(f"{name} has shape {given.shape}, which does not broadcast to acc's {layout.shape}")
        if dtype in ACCUMULATORS and not _is_one(given):
            raise ValueError(f"an {dtype} result cannot take a {name}; leave it out, or ask for a float result")
        if keywords.stage is not None and not _is_one(given):
            raise ValueError(f"a stage of gs.stages cannot take a {name}; leave it out, or put it in the multiplier")

    scaling = Parameters.of(scales)
    layouts = scaling.spec.layouts | keywords.layouts
    site = locate(None, {"acc": layout}, layouts)
    arrays = (array for each in (scaling, *others) for array in each.on(site.device))
    inputs = {"acc": site.fetch(native, layout), **dict(zip(layouts, arrays, strict=True))}
    if dtype in ACCUMULATORS and ("bias" in inputs or dtype.itemsize < layout.dtype.itemsize):
        _check_fit(site.device, layout.shape, inputs, dtype)
    epilogue = keywords.epilogue(layout.element, INT64, dtype)
    result = site.kind.export(computed_like(site, layout, dtype, inputs, _finished, epilogue))
    return assemble(result, requantize.parameters) if isinstance(requantize, Requantize) else result


def _is_one(scale: Native) -> bool:
    return isinstance(scale, np.ndarray) and bool((scale == 1).all())


def narrow(device: Device, wide: Native, target: Native) -> Native:
    """Copy integers to an INT32 array, or raise and leave it as it was."""
    _check_fit(device, wide.shape, {"acc": wide}, INT32)
    return copy_into(device, target, wide)


def _mend(dtype: DType) -> str:
    return 'pass out_dtype="int64"' if dtype == INT32 else "pass a float out_dtype"


def require_waiting(device: Device, dtype: DType) -> None:
    if not device.can_wait():
        raise OverflowError(f"the result might not fit in {dtype}, which a captured graph cannot check; {_mend(dtype)}")


def _check_fit(device: Device, shape: tuple[int, ...], inputs: dict[str, Native], dtype: DType) -> None:
    """Raise unless each `acc + bias` fits in `dtype`. This waits for the device."""
    require_waiting(device, dtype)
    (flag,) = maxima(device, shape, (), 1, inputs, _overflows, dtype)
    if not device.download(flag):
        return
    terms = np.broadcast_arrays(*(to_host(inputs[name]) for name in ("acc", "bias") if name in inputs))
    furthest = np.abs(np.sum(terms, axis=0, dtype=np.float64) + 0.5).argmax()
    worst = sum(int(term.flat[furthest]) for term in terms)
    raise OverflowError(f"the result holds {worst}, which does not fit in {dtype}; {_mend(dtype)}")


def _overflows(inputs: Inputs, dtype: DType) -> tuple[Value, ...]:
    return (overflows(inputs["acc"], inputs.get("bias", constant(0, INT32)), dtype),)


def _finished(inputs: Inputs, epilogue: Epilogue) -> tuple[Value, ...]:
    parameters = {**inputs, "a_scale": inputs["scale"]}
    acc = parameters.pop("acc")
    if acc.dtype == INT64 and "bias" in parameters and parameters["bias"].dtype == INT32:
        acc = saturating_sum(acc, parameters.pop("bias"))
    return (epilogue.finish([acc], parameters),)
