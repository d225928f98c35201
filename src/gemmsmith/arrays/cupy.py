"""CuPy's arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable
from operator import attrgetter

from gemmsmith.arrays.kind import Array, CudaLibrary, Signature
from gemmsmith.backend import Native
from gemmsmith.dtypes import DType


class _CuPy(CudaLibrary):
    address = attrgetter("data.ptr")

    def inspect(self, array: Array, argument: str) -> tuple[Native, Signature]:
        memory, dtype = array.data, array.dtype
        if memory.ptr % dtype.itemsize:
            raise ValueError(f"{argument} starts between two {dtype}s, where a device cannot; copy it")
        return array, (array.shape, array.strides, dtype, self, memory.device_id)

    def alias(self, native: Native) -> Native:
        return native.view()

    def transposed(self, array: Array) -> Array:
        return array.swapaxes(-1, -2)

    def stream_getter(self, index: int) -> Callable[[], int]:
        current = sys.modules["cupy"].cuda.get_current_stream
        return lambda: current(index).ptr

    def allocator(self, shape: tuple[int, ...], dtype: DType, index: int) -> Callable[[], Native]:
        cupy = sys.modules["cupy"]
        ndarray, current_index = cupy.ndarray, cupy.cuda.runtime.getDevice

        def allocate() -> Native:
            if current_index() == index:
                return ndarray(shape, dtype)
            with cupy.cuda.Device(index):
                return ndarray(shape, dtype)

        return allocate


CUPY = _CuPy()
