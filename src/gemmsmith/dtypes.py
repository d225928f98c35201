"""The element types that gemmsmith knows."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

type DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
UINT16: DType = np.dtype(np.uint16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

SCALAR_TYPES = (float, int, np.number)

BYTES = (INT8, UINT8)
ACCUMULATORS = (INT32, INT64)
FLOAT_NAMES = ("float32", "float16", "bfloat16")


def bfloat16() -> DType:
    import ml_dtypes  # on demand, because it takes several times as long to import as NumPy

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: DType) -> bool:
    """Whether kernels can load and store it as a real number."""
    return dtype.type.__name__ in FLOAT_NAMES


def limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer dtype."""
    bits = 8 * dtype.itemsize
    low = 0 if dtype.kind == "u" else -(1 << bits - 1)
    return low, low + (1 << bits) - 1


@lru_cache(maxsize=256)  # NumPy is slow to name a dtype
def as_dtype(given: object, argument: str, allowed: tuple[DType | str, ...]) -> DType:
    """Read a dtype given as a string or as an array library's own object."""
    # Other libraries' dtypes print as "torch.int8", or carry NumPy's in `.dtype`.
    name = str(getattr(given, "dtype", given)).rpartition(".")[2]
    if isinstance(given, str | type):
        with suppress(TypeError):
            name = str(np.dtype(given))
    if name not in map(str, allowed):
        raise TypeError(f"{argument} is {name}; use one of {', '.join(map(str, allowed))}")
    return bfloat16() if name == "bfloat16" else np.dtype(name)
