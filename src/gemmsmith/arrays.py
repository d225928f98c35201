"""The kinds of array that callers bring, and how each is seen by a backend without a copy.

No array library is imported here: one that the caller has not imported cannot have made the array.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gemmsmith.backend import Native
from gemmsmith.dtypes import INT16, DType, bfloat16, is_bfloat16
from gemmsmith.errors import DeviceError

Array: TypeAlias = Any


class Kind:
    """An array library. This base class is NumPy's."""

    on_host = True

    def _host_view(self, array: Array, argument: str) -> Native:
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{argument} is a masked array, whose mask would be lost; pass {argument}.filled(0)")
        return np.asarray(array)

    def export(self, native: Native) -> Array:
        return native

    def inspect(self, array: Array, argument: str) -> tuple[Native, Signature]:
        native = self._host_view(array, argument)
        return native, (native.shape, native.strides, native.dtype, self, None)

    def transposed(self, array: Array) -> Array:
        return array.mT

    def is_writable(self, native: Native) -> bool:
        return bool(native.flags.writeable)

    def note_write(self, array: Array) -> None:
        """Tell the library that a kernel has changed `array`."""


class _Torch(Kind):
    def _host_view(self, array: Array, argument: str) -> Native:
        torch = sys.modules["torch"]
        if array.requires_grad:
            if torch.is_grad_enabled():
                raise ValueError(
                    f"{argument} requires grad, but gemmsmith computes no gradients; "
                    f"pass {argument}.detach() or call under torch.no_grad()"
                )
            array = array.detach()
        if not array.is_cpu:
            raise DeviceError(f"{argument} is on {array.device}, which has no backend; pass {argument}.cpu()")
        try:
            if array.dtype is torch.bfloat16:
                return array.view(torch.int16).numpy().view(bfloat16())
            return array.numpy()
        except (TypeError, RuntimeError) as error:
            raise TypeError(f"{argument} must be a plain, dense tensor: {error}") from None

    def export(self, native: Native) -> Array:
        torch = sys.modules["torch"]
        if is_bfloat16(native.dtype):
            return torch.from_numpy(native.view(INT16)).view(torch.bfloat16)
        return torch.from_numpy(native)

    def note_write(self, array: Array) -> None:
        # Autograd must learn of it, or a backward pass would silently use the new values.
        if not array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(array)


class _PyOpenCL(Kind):
    on_host = False

    def inspect(self, array: Array, argument: str) -> tuple[Native, Signature]:
        if array.queue is None:
            raise ValueError(f"{argument} has no queue; pass {argument}.with_queue(queue)")
        if array.offset and array.offset % array.dtype.itemsize:
            raise ValueError(f"{argument} starts between two {array.dtype}s, where a device cannot; copy it")
        return array, (array.shape, array.strides, array.dtype, self, array.queue)

    def is_writable(self, native: Native) -> bool:
        return not getattr(native.base_data, "flags", 0) & sys.modules["pyopencl"].mem_flags.READ_ONLY

    def transposed(self, array: Array) -> Array:
        *batch, rows, columns = range(array.ndim)
        return array.transpose((*batch, columns, rows))


@dataclass(frozen=True)
class _DLPack(Kind):
    from_dlpack: Callable[[Native], Array]

    def _host_view(self, array: Array, argument: str) -> Native:
        try:
            return np.from_dlpack(array)
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{argument} cannot be read through DLPack as a host array: {error}") from None

    def export(self, native: Native) -> Array:
        if is_bfloat16(native.dtype):
            raise TypeError("NumPy cannot hand a bfloat16 result back through DLPack; use another out_dtype")
        return self.from_dlpack(native)

    def transposed(self, array: Array) -> Array:
        return self.export(np.from_dlpack(array).mT)


NUMPY = Kind()

# (module, class) -> kind
REGISTRY: dict[tuple[str, str], Kind] = {
    ("numpy", "ndarray"): NUMPY,
    ("numpy", "generic"): NUMPY,
    ("torch", "Tensor"): _Torch(),
    ("pyopencl.array", "Array"): _PyOpenCL(),
}
_kinds_by_type: dict[type, Kind] = {}


def find_kind(array: object) -> Kind | None:
    if kind := _kinds_by_type.get(type(array)):
        return kind
    for (module, name), kind in REGISTRY.items():
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return _kinds_by_type.setdefault(type(array), kind)
    if not hasattr(array, "__dlpack__"):
        return None
    if hasattr(array, "__array_namespace__"):
        return _DLPack(array.__array_namespace__().from_dlpack)
    library = sys.modules.get(type(array).__module__.partition(".")[0])
    return _DLPack(getattr(library, "from_dlpack", np.from_dlpack))


# All that a plan depends on: shape, strides in bytes, dtype, kind and place. A bare tuple is the cheapest key.
Signature: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], DType, Kind, object]


def inspect(array: Array, argument: str) -> tuple[Native, Signature]:
    """A view that a backend can use, and its signature."""
    if type(array) is np.ndarray:
        return array, (array.shape, array.strides, array.dtype, NUMPY, None)
    kind = _kinds_by_type.get(type(array)) or find_kind(array)
    if kind is None:
        raise TypeError(
            f"{argument} is a {type(array).__name__}; "
            "pass a NumPy array, a torch tensor, a PyOpenCL array or a DLPack producer"
        )
    return kind.inspect(array, argument)


def transposed(array: Array) -> Array:
    """A view with the last two axes swapped."""
    return (find_kind(array) or NUMPY).transposed(array)
