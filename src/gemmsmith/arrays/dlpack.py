"""Libraries that are known only through DLPack, and our own CUDA arrays, which stand in for theirs on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from gemmsmith.arrays.kind import Array, CudaLibrary, Kind, Signature, alike, misaligned
from gemmsmith.backend import Native
from gemmsmith.dtypes import DType, is_bfloat16

_CUDA_DEVICE_TYPES = (2, 13)  # the second is managed memory


class _Own(CudaLibrary):
    def address_of(self, name: str) -> str:
        return f"{name}.address"

    def likeness(self, name: str, example: Array, constant: Callable[[object], str]) -> list[str]:
        return alike(name, example, constant, "shape", "strides", "dtype", "index", "is_writable")

    def inspect(self, array: Array, argument: str) -> tuple[Native, Signature]:
        return array, (array.shape, array.strides, array.dtype, self, array.index)

    def is_writable(self, native: Native) -> bool:
        return bool(native.is_writable)

    def stream_getter(self, index: int) -> Callable[[], int]:
        from gemmsmith.cuda_runtime.driver import DEFAULT_STREAM

        return lambda: DEFAULT_STREAM

    def allocator(self, shape: tuple[int, ...], dtype: DType, index: int) -> Callable[[], Native]:
        from gemmsmith.cuda_runtime import array

        return partial(array.Array.empty, shape, dtype, index)


OWN_ARRAYS = _Own()


@dataclass(frozen=True)
class _Producer(Kind):
    """Without a `from_dlpack`, results stay as the backend made them."""

    from_dlpack: Callable[[Native], Array] | None
    takes_natives = False

    def export(self, native: Native) -> Array:
        result = self.from_dlpack(native) if self.from_dlpack else native
        if getattr(getattr(result, "dtype", None), "itemsize", native.dtype.itemsize) < native.dtype.itemsize:
            raise TypeError(
                f"the arrays' library narrowed the {native.dtype} result to {result.dtype}; allow it 64 bits"
            )
        return result

    def transposed(self, array: Array) -> Array:
        return self.export(self.inspect(array, "data")[0].mT)


class _HostProducer(_Producer):
    def _host_view(self, array: Array, argument: str) -> Native:
        try:
            return np.from_dlpack(array)
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{argument} cannot be read through DLPack as a host array: {error}") from None

    def export(self, native: Native) -> Array:
        if is_bfloat16(native.dtype):
            raise TypeError("NumPy cannot hand a bfloat16 result back through DLPack; use another out_dtype")
        return super().export(native)


class _CudaProducer(_Producer):
    on_host = False

    def inspect(self, array: Array, argument: str) -> tuple[Native, Signature]:
        from gemmsmith.cuda_runtime.array import Array as OwnArray

        try:
            native = OwnArray.borrowed(array)
        except BufferError as error:
            raise TypeError(f"{argument} cannot be read through DLPack: {error}") from None
        if native.address % native.dtype.itemsize:
            raise misaligned(argument, native.dtype)
        return native, (native.shape, native.strides, native.dtype, self, native.index)

    def is_writable(self, native: Native) -> bool:
        return OWN_ARRAYS.is_writable(native)

    def note_write(self, array: Array) -> None:
        """DLPack has no way to make the producer's streams wait, so the host does."""
        from gemmsmith.cuda_runtime.pool import pool_of

        pool_of(array.__dlpack_device__()[1]).drain()


def producer_kind(array: Array, from_dlpack: Callable[[Native], Array] | None) -> Kind:
    with suppress(AttributeError, BufferError):  # reading it then says what is wrong
        if array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES:
            return _CudaProducer(from_dlpack)
    return _HostProducer(from_dlpack)
