"""The reference's answer to a workload: all of a small one, and a sample of a large one."""

from __future__ import annotations

import numpy as np

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.bench.workload import Workload

# What the reference can do in a second or so, and in a few hundred megabytes.
_MOST_MULTIPLICATIONS = 2**30
_MOST_RESULTS = 2**22
_MOST_ELEMENTS_OF_B = 2**26
_SLAB_ELEMENTS = 2**23
_LEAST_ROWS = 8
_LEAST_COLUMNS = 256


class AnswerKey:
    def __init__(self, workload: Workload) -> None:
        shape = workload.shape
        self._columns = _sample(shape.n, max(_LEAST_COLUMNS, _MOST_ELEMENTS_OF_B // shape.k))
        affordable_rows = min(_MOST_MULTIPLICATIONS // shape.k, _MOST_RESULTS) // len(self._columns)
        self._rows = _sample(shape.m, max(_LEAST_ROWS, affordable_rows // shape.batch))
        self._matrices = _sample(shape.batch, max(2, affordable_rows // len(self._rows)))
        self._result_shape = (*workload.a.shape[:-1], shape.n)

        rows_of_a = gs.Quantized(self._pick_rows(workload.a.data), workload.a.scale, workload.a.zero_point)
        width = max(1, _SLAB_ELEMENTS // (len(self._matrices) * shape.k))
        slabs = (self._columns[start : start + width] for start in range(0, len(self._columns), width))
        self._expected = np.concatenate([self._solve(workload, rows_of_a, slab) for slab in slabs], axis=-1)

    @property
    def size(self) -> int:
        """How many values are compared."""
        return self._expected.size

    def fault(self, result: np.ndarray, tolerance: int = 0) -> str | None:
        """What is wrong with a result, if anything is."""
        if result.shape != self._result_shape:
            return f"gave shape {result.shape} for {self._result_shape}"
        return difference(self._pick_rows(result)[..., self._columns], self._expected, tolerance)

    def _pick_rows(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(_batched(array)[np.ix_(self._matrices, self._rows)])

    def _solve(self, workload: Workload, rows_of_a: gs.Quantized, columns: np.ndarray) -> np.ndarray:
        scales = np.broadcast_to(np.ravel(workload.b.scale), workload.shape.n)
        data = _batched(workload.b.data).mT[np.ix_(self._matrices, columns)].mT
        b = gs.Quantized(data, scales[columns], workload.b.zero_point, per="column")
        bias = None if workload.bias is None else workload.bias[columns]
        return reference.matmul(rows_of_a, b, bias=bias, requantize=workload.requantize)


def difference(result: np.ndarray, expected: np.ndarray, tolerance: int = 0) -> str | None:
    """How `result` differs from what is expected, if it does."""
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return f"gave {result.dtype} {result.shape} for {expected.dtype} {expected.shape}"
    distance = np.abs(result.astype(np.float64) - expected)
    if misses := expected.size - np.count_nonzero(distance <= tolerance):
        return f"{misses:,} of the {expected.size:,} values checked differ, by up to {distance.max():g}"
    return None


def _batched(array: np.ndarray) -> np.ndarray:
    return array[np.newaxis] if array.ndim == 2 else array


def _sample(length: int, count: int) -> np.ndarray:
    """Up to `count` indices: both ends, and the rest at random so that no tile size lines up with them."""
    if count >= length:
        return np.arange(length)
    inner = 1 + np.random.default_rng(0).choice(length - 2, count - 2, replace=False)
    return np.array([0, *np.sort(inner), length - 1])
