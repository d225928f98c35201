"""What the package needs from an array library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from gemmsmith.backend import Native
from gemmsmith.dtypes import DType

type Array = Any


class Kind:
    """An array library, on the host or on one sort of device. This base class is NumPy's."""

    on_host = True
    takes_natives = True  # so that `export` changes nothing

    def _host_view(self, array: Array, argument: str) -> Native:
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{argument} is a masked array, whose mask would be lost; pass {argument}.filled(0)")
        return np.asarray(array)

    def export(self, native: Native) -> Array:
        return native

    def inspect(self, array: Array, argument: str) -> tuple[Native, Signature]:
        native = self._host_view(array, argument)
        return native, (native.shape, native.strides, native.dtype, self, None)

    def alias(self, native: Native) -> Native:
        """A view that keeps its memory, shape and dtype, whatever the caller does to the original."""
        return native

    def transposed(self, array: Array) -> Array:
        return array.mT

    def is_writable(self, native: Native) -> bool:
        return bool(native.flags.writeable)

    def note_write(self, array: Array) -> None:
        """Tell the library that a kernel has changed `array`."""


# All that a plan depends on: shape, strides in bytes, dtype, kind and place. A bare tuple is the cheapest key.
type Signature = tuple[tuple[int, ...], tuple[int, ...], DType, Kind, object]

NUMPY = Kind()


class CudaLibrary(Kind, ABC):
    """A library with a current stream and an allocator. Its arrays are natives as they are, placed by GPU number."""

    on_host = False

    @cached_property
    def address(self) -> Callable[[Native], int]:
        getter: Callable[[Native], int] = eval(f"lambda array: {self.address_of('array')}")
        return getter

    @abstractmethod
    def address_of(self, name: str) -> str:
        """Python for the address of an array's first element."""

    @abstractmethod
    def likeness(self, name: str, example: Array, constant: Callable[[object], str]) -> list[str]:
        """Python conditions under which `inspect` takes an array of the example's type as it takes the example."""

    def all_alike(self, examples: Mapping[str, Array], constant: Callable[[object], str]) -> str:
        """One condition for several arrays, their types included."""
        return " and ".join(
            condition
            for name, example in examples.items()
            for condition in (f"type({name}) is {constant(type(example))}", *self.likeness(name, example, constant))
        )

    def after_write(self, name: str, constant: Callable[[object], str]) -> list[str]:
        """Python for `note_write`."""
        return []

    @abstractmethod
    def stream_getter(self, index: int) -> Callable[[], int]: ...

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], dtype: DType, index: int) -> Callable[[], Native]:
        """Makes C-contiguous arrays, for use on the current stream."""

    def is_writable(self, native: Native) -> bool:
        return True


def misaligned(argument: str, dtype: DType) -> ValueError:
    return ValueError(f"{argument} starts between two {dtype}s, where a device cannot; copy it")


def alike(name: str, example: Array, constant: Callable[[object], str], *attributes: str) -> list[str]:
    return [f"{name}.{each} == {constant(attrgetter(each)(example))}" for each in attributes]
