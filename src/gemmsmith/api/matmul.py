"""The product, as a function and as a plan."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from gemmsmith.activations import Activation
from gemmsmith.api import shortcuts
from gemmsmith.api.operands import OF_FLOATS, PackedLhs, PackedRhs, read_operand
from gemmsmith.api.quantized import Quantized, Requantize, assemble
from gemmsmith.api.results import read_keywords
from gemmsmith.api.route import UNTUNED, Route, find_route
from gemmsmith.api.shortcut_source import ONE, Call, Shortcut
from gemmsmith.api.sites import find_device
from gemmsmith.arrays import Array, inspect
from gemmsmith.backend import Device, Native
from gemmsmith.dtypes import SCALAR_TYPES
from gemmsmith.parameters import Parameters, read_factors
from gemmsmith.problem import Product
from gemmsmith.stages import Stage

_NAMES = (str, type(None), Device)  # the ways to give a device that mean the same on every call


def _bind(
    a: Array | Quantized | PackedLhs,
    b: Array | Quantized | PackedRhs,
    bias: Array = None,
    alpha: float = ONE,
    beta: float = ONE,
    activation: str | Activation | None = None,
    out_dtype: object = None,
    requantize: Requantize | Stage | None = None,
    accumulator: object = None,
    out: Array = None,
    device: object = None,
    config: object = None,
) -> tuple[Route, Native, Native, Native, tuple[Parameters, ...]]:
    """Check a call. Returns its route, the data of a, b and out, and the parameters in the route's order."""
    a, a_parameters, a_fields = read_operand(a, "a")
    b, b_parameters, b_fields = read_operand(b, "b")
    if a_parameters is OF_FLOATS:
        a_parameters = read_factors(alpha, beta)
        if beta == 0:
            bias = None
        elif bias is None and beta != 1:
            raise ValueError(f"beta is {beta}, but there is no bias to scale; pass one, such as bias=out")
    elif not (isinstance(alpha, SCALAR_TYPES) and isinstance(beta, SCALAR_TYPES) and alpha == beta == 1):
        raise ValueError(f"alpha is {alpha} and beta is {beta}, but 8-bit products take neither; use the scales")
    fields, added, scaling, activating = read_keywords(bias, activation, out_dtype, requantize)
    out_signature = None
    if out is not None:
        if isinstance(out, Quantized | np.generic):
            raise TypeError(f"out is a {type(out).__name__}; pass an array, such as a Quantized's .data")
        out, out_signature = inspect(out, "out")
        if not out_signature[3].is_writable(out):
            raise ValueError("out is read-only; pass a writable array")
    if device is not None and not isinstance(device, _NAMES):
        device = find_device(device)
    try:
        route = find_route(a_fields, b_fields, fields, out_signature, device, config, accumulator)
    except TypeError:
        for name, given in {"out_dtype": out_dtype, "config": config, "accumulator": accumulator}.items():
            if not isinstance(given, Hashable):
                raise TypeError(f"{name} is {given!r}; pass a single name or record") from None
        raise
    return route, a, b, out, (a_parameters, b_parameters, added, scaling, activating)


def matmul(
    a: Array | Quantized | PackedLhs,
    b: Array | Quantized | PackedRhs,
    *,
    bias: Array = None,
    alpha: float = ONE,
    beta: float = ONE,
    activation: str | Activation | None = None,
    out_dtype: object = None,
    requantize: Requantize | Stage | None = None,
    accumulator: object = None,
    out: Array = None,
    device: object = None,
    config: object = None,
) -> Any:
    """The product of float or 8-bit operands, shaped as by `numpy.matmul`, with a fused epilogue.

    Floats give `activation(alpha * a @ b + beta * bias)` in their own dtype, also when `b` is `Quantized`.
    8-bit operands are multiplied exactly: plain ones give int32 and `Quantized` ones float32, unless `out_dtype`
    says otherwise. With a `Requantize` the result is a `Quantized`, and `out` is its data. A stage of `gs.stages`
    gives a plain array, and reads the operands' zero points but not their scales.
    """
    if shortcuts.known:
        for shortcut in shortcuts.find(a, b, (out_dtype, device, config, accumulator)):
            if (result := shortcut(a, b, bias, out, activation, requantize, alpha, beta)) is not None:
                return result
    route, left, right, target, parameters = _bind(
        a, b, bias, alpha, beta, activation, out_dtype, requantize, accumulator, out, device, config
    )
    of_a, of_b, added, scaling, activating = parameters
    on = route.device
    if on.place is None:
        arrays = (left, right, *of_a.arrays, *of_b.arrays, *added.arrays, *scaling.arrays, *activating.arrays)
    else:
        arrays = (left, right, *of_a.on(on), *of_b.on(on), *added.on(on), *scaling.on(on), *activating.arrays)
    result = route.run(arrays, of_a.reach * of_b.reach, added.reach, target)
    if route.may_have_shortcut and isinstance(device, _NAMES) and (beta or bias is None):
        shortcuts.add(route, Call(a, b, bias, out, parameters), (out_dtype, device, config, accumulator))
    if route.out is None:
        out = result if route.delivers_as_is else route.site.deliver(result)
    else:
        if result is not target:
            target[...] = on.download(result)
        route.out.kind.note_write(out)
    return assemble(out, scaling) if isinstance(requantize, Requantize) else out


def _check_keywords(keywords: dict[str, Any]) -> None:
    if unknown := keywords.keys() - (matmul.__kwdefaults__ or {}).keys():
        raise TypeError(f"matmul has no keyword {min(unknown)!r}")


def validate(a: Array | Quantized | PackedLhs, b: Array | Quantized | PackedRhs, **keywords: Any) -> None:
    """Raise what `matmul`'s checks would, without compiling or running anything."""
    _check_keywords(keywords)
    _bind(a, b, **keywords)


def route_of(a: Array | Quantized, b: Array | Quantized, **keywords: Any) -> Route:
    return _bind(a, b, **keywords)[0]


def problem_of(a: Array | Quantized | PackedLhs, b: Array | Quantized | PackedRhs, **keywords: Any) -> Product:
    """What the device is asked for by such a call."""
    route, _, _, _, (of_a, of_b, added, _, _) = _bind(a, b, config=UNTUNED, **keywords)
    route.prepare(of_a.reach * of_b.reach, added.reach, route.writes_out)
    return route.prepared_problems()[-1]


class Plan:
    """A `matmul` call that is checked and compiled ahead. It takes `matmul`'s keywords and keeps no array."""

    def __init__(self, a: Array | Quantized | PackedLhs, b: Array | Quantized | PackedRhs, **keywords: Any):
        _check_keywords(keywords)
        route, _, _, _, parameters = _bind(a, b, **keywords)
        of_a, of_b, added, _, _ = parameters
        route.prepare(of_a.reach * of_b.reach, added.reach, route.writes_out)
        self._needs_bias = keywords.get("bias") is not None
        self._keywords = {name: value for name, value in keywords.items() if name not in ("bias", "out")}
        self._activation, self._requantize = keywords.get("activation"), keywords.get("requantize")
        self._key = tuple(map(keywords.get, ("out_dtype", "device", "config", "accumulator")))
        self._alpha, self._beta = keywords.get("alpha", ONE), keywords.get("beta", ONE)
        self._shortcut: Shortcut | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shortcut": None}

    def __call__(
        self, a: Array | Quantized | PackedLhs, b: Array | Quantized | PackedRhs, bias: Array = None, out: Array = None
    ) -> Any:
        """Read the operands afresh, and plan again if their shapes, strides or dtypes have changed."""
        if self._shortcut:
            result = self._shortcut(a, b, bias, out, self._activation, self._requantize, self._alpha, self._beta)
            if result is not None:
                return result
        if bias is None and self._needs_bias:
            raise ValueError("this plan was made with a bias, and does not keep it; pass bias= on each call")
        for shortcut in shortcuts.find(a, b, self._key) if shortcuts.known else ():
            result = shortcut(a, b, bias, out, self._activation, self._requantize, self._alpha, self._beta)
            if result is not None:
                self._shortcut = shortcut
                shortcuts.plans.add(self)
                return result
        return matmul(a, b, bias=bias, out=out, **self._keywords)
