"""The element types that gemmsmith knows."""

from contextlib import suppress
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
UINT16: DType = np.dtype(np.uint16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

BYTES = (INT8, UINT8)
ACCUMULATORS = (INT32, INT64)
FLOATS = (FLOAT32, FLOAT16, BFLOAT16)


def limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer dtype."""
    bits = 8 * dtype.itemsize
    low = 0 if dtype.kind == "u" else -(1 << bits - 1)
    return low, low + (1 << bits) - 1


def as_dtype(given: object, argument: str, allowed: tuple[DType, ...]) -> DType:
    """Read a dtype given as a string or as an array library's own object."""
    # Other libraries' dtypes print as "torch.int8", or carry NumPy's in `.dtype`.
    name = str(getattr(given, "dtype", given)).rpartition(".")[2]
    if isinstance(given, str | type):
        with suppress(TypeError):
            name = str(np.dtype(given))
    for dtype in allowed:
        if name == dtype.name:
            return dtype
    raise TypeError(f"{argument} is {name}; use one of {', '.join(dtype.name for dtype in allowed)}")
