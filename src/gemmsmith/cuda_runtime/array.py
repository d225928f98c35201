"""The array that `gs.to_device(x, "cuda")` gives."""

from __future__ import annotations

from math import prod
from operator import index as as_index
from typing import Any

from gemmsmith.cuda_runtime import dlpack
from gemmsmith.cuda_runtime.dlpack import Strided
from gemmsmith.cuda_runtime.driver import DEFAULT_STREAM, follow, on_gpu
from gemmsmith.cuda_runtime.pool import Memory, pool_of
from gemmsmith.dtypes import DType
from gemmsmith.sizes import dense_strides


class Array:
    """Memory on a GPU, which is worked on in the default stream. Any array library takes it through DLPack."""

    def __init__(self, memory: Memory, view: Strided):
        self._memory, self._view, self.index = memory, view, memory.pool.index
        self.address, self.shape, self.strides, self.dtype, self.is_writable = view

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: DType, index: int) -> Array:
        memory = pool_of(index).allocate(prod(shape) * dtype.itemsize)
        return Array(memory, Strided(memory.address, shape, dense_strides(shape, dtype.itemsize), dtype))

    @staticmethod
    def borrowed(producer: Any) -> Array:
        pool = pool_of(producer.__dlpack_device__()[1])
        pool.tidy()
        with on_gpu(pool.index):
            capsule, view = dlpack.borrow(producer)
        return Array(Memory(pool, view.address, loan=capsule), view)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def mT(self) -> Array:
        if self.ndim < 2:
            raise ValueError(f"an array of shape {self.shape} has no two axes to swap")
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (self.shape, self.strides))
        return Array(self._memory, self._view._replace(shape=shape, strides=strides))

    def __getitem__(self, key: Any) -> Array:
        """A view, by integers, slices, None and `...`."""
        items = list(key) if isinstance(key, tuple) else [key]
        whole = [slice(None)] * (self.ndim - sum(item is not None and item is not ... for item in items))
        gap = next((position for position, item in enumerate(items) if item is ...), len(items))
        items[gap : gap + 1] = whole
        if sum(item is not None for item in items) != self.ndim:
            raise IndexError(f"{key!r} has too many indices for an array of shape {self.shape}")
        address, shape, strides, axes = self.address, [], [], zip(self.shape, self.strides, strict=True)
        for item in items:
            size, stride = (1, 0) if item is None else next(axes)
            if item is None or isinstance(item, slice):
                kept = range(size)[item or slice(None)]
                address += kept.start * stride * bool(kept)
                shape.append(len(kept))
                strides.append(kept.step * stride)
            else:
                address += range(size)[as_index(item)] * stride
        return Array(self._memory, self._view._replace(address=address, shape=tuple(shape), strides=tuple(strides)))

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA_DEVICE, self.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array is only shared where it is; copy it with gs.to_numpy")
        if stream is not None and stream > 1:
            with on_gpu(self.index):
                follow(stream, DEFAULT_STREAM)
        self._memory.is_shared = True
        return dlpack.lend(self._view, self.index, self._memory, max_version)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on cuda:{self.index}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("an array on a GPU belongs to its process; store gs.to_numpy of it")
