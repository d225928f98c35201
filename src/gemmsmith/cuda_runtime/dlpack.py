"""Reading and making DLPack capsules for memory on a GPU."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gemmsmith.dtypes import UINT16, DType, bfloat16, is_bfloat16
from gemmsmith.sizes import dense_strides

CUDA_DEVICE = 2
_DEFAULT_STREAM = 1
_BFLOAT = 4
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_READ_ONLY = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Strided(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    is_writable: bool = True


def _opened(capsule: object) -> tuple[_Tensor, bool]:
    """A capsule without a version cannot say that it is read-only, so it counts as that."""
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_address_in(capsule, name)), False
    versioned = _Versioned.from_address(_address_in(capsule, b"dltensor_versioned"))
    return versioned.tensor, not versioned.flags & _READ_ONLY


def _capsule_of(producer: Any) -> object:
    with suppress(TypeError):  # the standard's way to tell a producer from before version 1
        return producer.__dlpack__(stream=_DEFAULT_STREAM, max_version=(1, 0))
    return producer.__dlpack__(stream=_DEFAULT_STREAM)


def borrow(producer: Any) -> tuple[object, Strided]:
    """A capsule that keeps the producer's memory until it is dropped, and that memory, ready on the default stream."""
    capsule = _capsule_of(producer)
    tensor, is_writable = _opened(capsule)
    if tensor.lanes != 1 or tensor.bits % 8 or tensor.code not in (*_KINDS, _BFLOAT):
        raise BufferError(f"its elements have type code {tensor.code} and {tensor.bits} bits")
    dtype = bfloat16() if tensor.code == _BFLOAT else np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = dense_strides(shape, dtype.itemsize)
    if tensor.strides:
        strides = tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim])
    return capsule, Strided((tensor.data or 0) + tensor.byte_offset, shape, strides, dtype, is_writable)


def _array_interface(array: Strided) -> dict[str, Any]:
    address, shape, strides, dtype, is_writable = array
    return {"data": (address, not is_writable), "shape": shape, "strides": strides, "typestr": dtype.str, "version": 3}


def lend(array: Strided, index: int, owner: object, max_version: tuple[int, int] | None) -> object:
    """NumPy makes the capsule, since its deleter may run on any thread. It never reads the memory."""
    plain = array._replace(dtype=UINT16) if is_bfloat16(array.dtype) else array
    if max_version is None:  # such a consumer cannot be told, and is handed only what came from its own library
        plain = plain._replace(is_writable=True)
    described = SimpleNamespace(__array_interface__=_array_interface(plain), owner=owner)
    capsule = np.asarray(described).__dlpack__(max_version=max_version)
    tensor, _ = _opened(capsule)
    tensor.device_type, tensor.device_id = CUDA_DEVICE, index
    if is_bfloat16(array.dtype):
        tensor.code = _BFLOAT
    return capsule
