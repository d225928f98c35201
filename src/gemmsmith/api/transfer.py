"""Moving arrays between the host and devices."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gemmsmith.api.quantized import Quantized, affine_parameters, assemble
from gemmsmith.api.sites import device_at, find_device, read, to_host
from gemmsmith.arrays import Array
from gemmsmith.dtypes import FLOAT32
from gemmsmith.layout import laid_out
from gemmsmith.parameters import read_zero_point


def to_numpy(x: Array | Quantized) -> Array | Quantized:
    """`x` in NumPy arrays. What is in host memory already is not copied."""
    return _moved(x, to_host, None)


def to_device(x: Array | Quantized, device: object) -> Array | Quantized:
    """`x` on a device, transposed in memory if it was. What is there already is not copied."""
    place = read(x.data if isinstance(x, Quantized) else x, "x")[1].place
    is_on_cuda = isinstance(device, str) and device == "cuda" and isinstance(place, int)
    target = device_at(place) if is_on_cuda else find_device(device)

    def move(array: Array) -> Array:
        if read(array, "x")[1].place == target.place:
            return array
        host, layout = read(to_host(array), "x")
        if host.dtype.hasobject:
            raise TypeError("x holds Python objects, which a device cannot; convert it to numbers")
        return target.upload(laid_out(host, layout.densified()))

    return _moved(x, move, target.place)


def _moved(x: Array | Quantized, move: Callable[[Array], Array], place: object) -> Array | Quantized:
    if not isinstance(x, Quantized):
        return move(x)
    data, parameters = move(x.data), x._parameters
    if all(layout.place in (None, place) for layout in parameters.spec.layouts.values()):
        return assemble(data, parameters)
    # Parameters that cannot stay on their device become host parameters. A bad scale goes on giving NaN.
    scale, zero_point = map(to_host, parameters.arrays)
    dtype = read(data, "x")[1].dtype
    bounded = read_zero_point(zero_point, "zero_point", dtype)
    return assemble(data, affine_parameters(dtype, np.array(scale, FLOAT32, order="C"), *bounded))
