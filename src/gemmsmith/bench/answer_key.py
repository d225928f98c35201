"""The reference's answer to a workload: all of a small one, and sampled rows of a large one."""

from __future__ import annotations

import numpy as np

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.bench.workload import Workload

# What the reference can do in a second or so, and in a few hundred megabytes.
_MOST_MULTIPLICATIONS = 2**30
_MOST_RESULTS = 2**22
_SLAB_ELEMENTS = 2**23
_LEAST_ROWS = 8


class AnswerKey:
    def __init__(self, workload: Workload) -> None:
        shape = workload.shape
        affordable_rows = min(_MOST_MULTIPLICATIONS // shape.k, _MOST_RESULTS) // shape.n
        self._rows = _sample(shape.m, max(_LEAST_ROWS, affordable_rows // shape.batch))
        self._matrices = _sample(shape.batch, max(2, affordable_rows // len(self._rows)))
        self._result_shape = (*workload.a.shape[:-1], shape.n)

        rows_of_a = gs.Quantized(self._pick_rows(workload.a.data), workload.a.scale, workload.a.zero_point)
        width = max(1, _SLAB_ELEMENTS // (len(self._matrices) * shape.k))
        slabs = (slice(start, start + width) for start in range(0, shape.n, width))
        self._expected = np.concatenate([self._solve(workload, rows_of_a, slab) for slab in slabs], axis=-1)

    @property
    def size(self) -> int:
        """How many values are compared."""
        return self._expected.size

    def fault(self, result: np.ndarray, tolerance: int = 0) -> str | None:
        """What is wrong with a result, if anything is."""
        if (result.shape, result.dtype) != (self._result_shape, self._expected.dtype):
            return f"gave {result.dtype} {result.shape} for {self._expected.dtype} {self._result_shape}"
        distance = np.abs(self._pick_rows(result).astype(np.int16) - self._expected)
        if misses := np.count_nonzero(distance > tolerance):
            return f"{misses:,} of the {self.size:,} values checked differ, by up to {distance.max()}"
        return None

    def _pick_rows(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(_batched(array)[np.ix_(self._matrices, self._rows)])

    def _solve(self, workload: Workload, rows_of_a: gs.Quantized, columns: slice) -> np.ndarray:
        scales = np.broadcast_to(np.ravel(workload.b.scale), workload.shape.n)
        data = _batched(workload.b.data)[self._matrices, :, columns]
        b = gs.Quantized(data, scales[columns], workload.b.zero_point, per="column")
        bias = None if workload.bias is None else workload.bias[columns]
        return reference.matmul(rows_of_a, b, bias=bias, requantize=workload.requantize)


def _batched(array: np.ndarray) -> np.ndarray:
    return array[np.newaxis] if array.ndim == 2 else array


def _sample(length: int, count: int) -> np.ndarray:
    """Up to `count` indices: both ends, and the rest at random so that no tile size lines up with them."""
    if count >= length:
        return np.arange(length)
    inner = 1 + np.random.default_rng(0).choice(length - 2, count - 2, replace=False)
    return np.array([0, *np.sort(inner), length - 1])
