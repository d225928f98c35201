"""The kinds of array that callers bring, and how each is seen by a backend without a copy.

No array library is imported here: one that the caller has not imported cannot have made the array.
"""

from __future__ import annotations

import sys

import numpy as np

from gemmsmith.arrays.cupy import CUPY
from gemmsmith.arrays.dlpack import OWN_ARRAYS, producer_kind
from gemmsmith.arrays.kind import NUMPY, Array, Kind, Signature
from gemmsmith.arrays.opencl import PYOPENCL
from gemmsmith.arrays.pytorch import TENSORS
from gemmsmith.backend import Native

__all__ = ["NUMPY", "REGISTRY", "Array", "Kind", "Signature", "find_kind", "inspect", "is_instance", "transposed"]

# (module, class) -> kind
REGISTRY: dict[tuple[str, str], Kind] = {
    ("numpy", "ndarray"): NUMPY,
    ("numpy", "generic"): NUMPY,
    ("torch", "Tensor"): TENSORS,
    ("cupy", "ndarray"): CUPY,
    ("pyopencl.array", "Array"): PYOPENCL,
    ("gemmsmith.cuda_runtime.array", "Array"): OWN_ARRAYS,
}
_kinds_by_type: dict[type, Kind] = {}


def is_instance(given: object, module: str, name: str) -> bool:
    return isinstance(given, getattr(sys.modules.get(module), name, ()))


def find_kind(array: object) -> Kind | None:
    if kind := _kinds_by_type.get(type(array)):
        return kind
    for (module, name), kind in REGISTRY.items():
        if is_instance(array, module, name):
            return _kinds_by_type.setdefault(type(array), kind)
    if not hasattr(array, "__dlpack__"):
        return None
    if hasattr(array, "__array_namespace__"):
        return producer_kind(array, array.__array_namespace__().from_dlpack)
    library = sys.modules.get(type(array).__module__.partition(".")[0])
    return producer_kind(array, getattr(library, "from_dlpack", None))


def inspect(array: Array, argument: str) -> tuple[Native, Signature]:
    """A view that a backend can use, and its signature."""
    if type(array) is np.ndarray:
        return array, (array.shape, array.strides, array.dtype, NUMPY, None)
    kind = _kinds_by_type.get(type(array)) or find_kind(array)
    if kind is None:
        raise TypeError(
            f"{argument} is a {type(array).__name__}; "
            "pass a NumPy, CuPy or PyOpenCL array, a torch tensor or a DLPack producer"
        )
    return kind.inspect(array, argument)


def transposed(array: Array) -> Array:
    """A view with the last two axes swapped."""
    return (find_kind(array) or NUMPY).transposed(array)
