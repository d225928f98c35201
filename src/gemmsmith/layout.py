"""Reasoning about shapes and strides."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from gemmsmith.arrays import Kind, Signature
from gemmsmith.dtypes import DType


class Layout(NamedTuple):
    """An `arrays.Signature`, with names."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    kind: Kind
    place: object

    @staticmethod
    def of(signature: Signature) -> Layout:
        """PyOpenCL keeps the NumPy integers that it is given as sizes, and arithmetic on those would wrap."""
        shape, strides, dtype, kind, place = signature
        return Layout(tuple(map(int, shape)), tuple(map(int, strides)), dtype, kind, place)

    @property
    def element(self) -> DType:
        """The dtype in native byte order."""
        return self.dtype if self.dtype.isnative else self.dtype.newbyteorder()

    @property
    def is_addressable(self) -> bool:
        """Whether a kernel can walk it in place."""
        return self.dtype.isnative and not any(stride % self.dtype.itemsize for stride in self.strides)

    @property
    def is_transposed(self) -> bool:
        return min(self.shape[-2:], default=0) > 1 and 0 < abs(self.strides[-2:][0]) < abs(self.strides[-1])

    def steps(self, rank: int) -> tuple[int, ...]:
        """Strides in elements, after broadcasting to `rank` axes."""
        axes = zip(self.shape, self.strides, strict=True)
        steps = tuple(stride // self.dtype.itemsize if size > 1 else 0 for size, stride in axes)
        return (0,) * (rank - len(steps)) + steps

    def without_repeats(self) -> Layout:
        """With each broadcast axis cut to size 1."""
        axes = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(size if stride else min(size, 1) for size, stride in axes))

    def densified(self) -> Layout:
        """That of a copy with no gaps, which stays transposed if this is."""
        order = list(range(len(self.shape)))
        if self.is_transposed:
            order[-2:] = order[:-3:-1]
        sizes = [max(self.shape[axis], 1) for axis in order]
        strides = tuple(self.dtype.itemsize * prod(sizes[position + 1 :]) for position in order)
        return self._replace(strides=strides, dtype=self.element)

    def may_repeat_elements(self) -> bool:
        """False only if all indices certainly have distinct addresses."""
        extent = self.dtype.itemsize
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride < extent:
                return 0 not in self.shape
            extent += stride * max(size - 1, 0)
        return False


def broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, full) for size, full in pairs)


def laid_out(host: np.ndarray, layout: Layout) -> np.ndarray:
    """The leading `layout.shape` of `host` in a dense layout, copied only if it must be."""
    if host.shape != layout.shape:
        host = host[tuple(map(slice, layout.shape))]
    if (host.strides, host.dtype) == (layout.strides, layout.dtype):
        return host
    copy = np.ndarray(layout.shape, layout.dtype, strides=layout.strides)
    copy[...] = host
    return copy
