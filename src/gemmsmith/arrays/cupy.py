"""CuPy's arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable

from gemmsmith.arrays.kind import Array, CudaLibrary, Signature, alike, misaligned
from gemmsmith.backend import Native
from gemmsmith.dtypes import DType


class _CuPy(CudaLibrary):
    def address_of(self, name: str) -> str:
        return f"{name}.data.ptr"

    def likeness(self, name: str, example: Array, constant: Callable[[object], str]) -> list[str]:
        same = alike(name, example, constant, "shape", "strides", "dtype", "data.device_id")
        return [*same, f"not {name}.data.ptr % {constant(example.itemsize)}"]

    def inspect(self, array: Array, argument: str) -> tuple[Native, Signature]:
        memory, dtype = array.data, array.dtype
        if memory.ptr % dtype.itemsize:
            raise misaligned(argument, dtype)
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
