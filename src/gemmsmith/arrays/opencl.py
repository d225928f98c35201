"""PyOpenCL's arrays."""

from __future__ import annotations

import sys

from gemmsmith.arrays.kind import Array, Kind, Signature, misaligned
from gemmsmith.backend import Native


class _PyOpenCL(Kind):
    on_host = False

    def inspect(self, array: Array, argument: str) -> tuple[Native, Signature]:
        if array.queue is None:
            raise ValueError(f"{argument} has no queue; pass {argument}.with_queue(queue)")
        if array.offset and array.offset % array.dtype.itemsize:
            raise misaligned(argument, array.dtype)
        return array, (array.shape, array.strides, array.dtype, self, array.queue)

    def is_writable(self, native: Native) -> bool:
        return not getattr(native.base_data, "flags", 0) & sys.modules["pyopencl"].mem_flags.READ_ONLY

    def transposed(self, array: Array) -> Array:
        *batch, rows, columns = range(array.ndim)
        return array.transpose((*batch, columns, rows))


PYOPENCL = _PyOpenCL()
