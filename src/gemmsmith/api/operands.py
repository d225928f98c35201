"""The three forms of an operand: plain, quantized and packed."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gemmsmith.api.quantized import Affine, Quantized, check_unchanged, read_parameters
from gemmsmith.api.sites import device_at, read
from gemmsmith.api.sweeps import copy_into
from gemmsmith.arrays import NUMPY, Kind, Signature, inspect
from gemmsmith.backend import Device, Native
from gemmsmith.dtypes import BYTES, DType, is_float
from gemmsmith.layout import Layout
from gemmsmith.packing import LhsLayout, Packing, RhsLayout
from gemmsmith.parameters import Parameters, Spec

_PLAIN = {dtype: read_parameters((), dtype, 1.0, 0, "tensor") for dtype in BYTES}
OF_FLOATS = Parameters.of({}, reach=1)


class Operand(NamedTuple):
    """What a plan depends on in an operand."""

    signature: Signature
    spec: Spec
    is_quantized: bool
    packed_for: Device | None  # which also keeps an OpenCL queue's device alive
    packing: Packing | None = None  # None for the device's own layout
    packed_as: str = ""  # the argument
    origin: Kind = NUMPY  # of the array that was packed

    @property
    def layout(self) -> Layout:
        return Layout.of(self.signature)

    def check(self, argument: str, takes_any_bits: bool = False) -> None:
        layout = self.layout
        if self.is_quantized:
            check_unchanged(layout, self.spec, argument)
        elif takes_any_bits:
            if layout.dtype.itemsize > 4 or not (layout.dtype.kind in "iu" or is_float(layout.dtype)):
                raise TypeError(f"{argument} is {layout.dtype}; pack integers or floats of 1, 2 or 4 bytes")
        elif layout.dtype not in BYTES and not is_float(layout.dtype):
            mend = "cast values that fit to int8 or uint8" if layout.dtype.kind in "iub" else "convert it to float32"
            raise TypeError(
                f"{argument} is {layout.dtype}, but must be int8, uint8, float32, float16 or bfloat16; "
                f"{mend} with .astype"
            )
        if not layout.shape:
            raise ValueError(f"{argument} is a scalar; a product needs at least one axis")
        if self.packed_as not in ("", argument):
            maker = "pack_rhs" if argument == "a" else "pack_lhs"
            raise TypeError(f"{argument} was made by {maker}, which prepares only {self.packed_as}; pass it unpacked")
        depth_axis = -2 if argument == "b" and len(layout.shape) > 1 else -1
        line = "" if len(layout.shape) == 1 else " or per row" if argument == "a" else " or per column"
        for name, parameter in self.spec.layouts.items():
            if parameter.shape and parameter.shape[depth_axis] != 1:
                raise ValueError(
                    f"{argument}'s {name} has shape {parameter.shape}, so it varies along K, and cannot be taken "
                    f"out of the sum; quantize {argument} per tensor{line}"
                )


def check_pairing(a: Operand, b: Operand) -> None:
    left, right = a.layout.element, b.layout.element
    if is_float(left) == is_float(right):
        if is_float(left) and left != right:
            raise TypeError(f"a is {left} and b is {right}; convert one to the other's dtype")
    elif is_float(right):
        mend = "a.dequantize()" if a.is_quantized else f"a converted to {right}"
        raise TypeError(f"a is {left} and b is {right}, but only b may be the 8-bit one; pass {mend}, or quantize b")
    elif not b.is_quantized:
        raise TypeError(f"a is {left} and b is plain {right}; pass gs.Quantized(b, scale), or convert b to {left}")
    if a.packing and b.packing and a.packing.k0 != b.packing.k0:
        raise ValueError(f"a was packed with k0={a.packing.k0} and b with k0={b.packing.k0}; pack both with one k0")


class Packed(Affine):
    """An operand that was prepared for one device. `data` is the packed buffer."""

    __slots__ = ("_layout", "_operand", "_packer", "_readable")

    def __init__(
        self,
        data: Native,
        readable: Native,
        parameters: Parameters,
        operand: Operand,
        layout: LhsLayout | RhsLayout | None,
        packer: Any,
    ):
        self._data, self._parameters, self._operand, self._layout = data, parameters, operand, layout
        self._packer = packer
        self._readable = readable  # the same elements as products take them

    @property
    def layout(self) -> LhsLayout | RhsLayout | None:
        return self._layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self._operand.layout.shape

    @property
    def dtype(self) -> DType:
        return self._operand.layout.dtype

    @property
    def device(self) -> Device:
        assert self._operand.packed_for is not None
        return self._operand.packed_for

    def _parameter(self, index: int) -> Any:
        if not self._parameters.arrays:
            raise AttributeError(f"a packed {self.dtype} operand has no scale or zero point")
        return super()._parameter(index)

    def _shown(self, parameter: Native) -> Any:
        return super()._shown(snapshot(parameter))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.dtype} and shape {self.shape}, for {self.device}>"

    def __deepcopy__(self, memo: object = None) -> Packed:
        return self  # it never changes

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a packed operand suits only this device and version; store the plain one and pack it again")


class PackedLhs(Packed):
    __slots__ = ()


class PackedRhs(Packed):
    __slots__ = ()


def snapshot(parameter: Native) -> Native:
    """Host parameters are snapshots already."""
    if isinstance(parameter, np.ndarray):
        return parameter
    layout = read(parameter, "parameter")[1]
    device = device_at(layout.place, layout.kind)
    return copy_into(device, device.empty(layout.shape, layout.dtype), parameter)


def read_operand(given: Any, argument: str) -> tuple[Native, Parameters, tuple[Any, ...]]:
    """An operand's data, its parameters, and the fields of its `Operand`."""
    if isinstance(given, Quantized):
        data, parameters = given._data, given._parameters
        if type(data) is np.ndarray:  # spares the usual call a function call
            return (
                data,
                parameters,
                ((data.shape, data.strides, data.dtype, NUMPY, None), parameters.spec, True, None),
            )
        data, signature = inspect(data, argument)
        return data, parameters, (signature, parameters.spec, True, None)
    if isinstance(given, Packed):
        return given._readable, given._parameters, given._operand
    data, signature = inspect(given, argument)
    parameters = _PLAIN.get(signature[2], OF_FLOATS)
    return data, parameters, (signature, parameters.spec, False, None)
