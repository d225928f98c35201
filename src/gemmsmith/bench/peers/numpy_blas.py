"""NumPy's fastest exact route. Its integer `matmul` is a plain loop, so this goes through float32 BLAS."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from gemmsmith.bench.contender import Contender, Entry
from gemmsmith.bench.workload import Workload

_LARGEST_EXACT_FLOAT32 = 2**24


def _prepare(workload: Workload) -> Contender:
    a, b, k = workload.a, workload.b, workload.shape.k
    largest_term = _reach(a.zero_point) * _reach(b.zero_point)
    depth = _LARGEST_EXACT_FLOAT32 // largest_term
    slices = [slice(start, start + depth) for start in range(0, k, depth)]
    sum_dtype = np.int32 if k * largest_term <= np.iinfo(np.int32).max else np.int64
    a_zero, b_zero, out_zero = map(np.float32, (a.zero_point, b.zero_point, workload.requantize.zero_point))
    multiplier = workload.multiplier

    def parts_of_b() -> Iterator[np.ndarray]:
        return (b.data[..., rows, :] - b_zero for rows in slices)

    prepared_b = list(parts_of_b()) if workload.shape.constant_b else None

    def product() -> np.ndarray:
        parts_of_a = (a.data[..., columns] - a_zero for columns in slices)
        partial_sums = map(np.matmul, parts_of_a, prepared_b or parts_of_b())
        result = next(partial_sums) if len(slices) == 1 else _exact_total(partial_sums, sum_dtype)
        result *= multiplier
        np.rint(result, out=result)
        result += out_zero
        return np.asarray(result.clip(0, 255, out=result), np.uint8)

    return Contender([product])


def _reach(zero_point: np.integer) -> int:
    """The greatest distance of a uint8 from a zero point."""
    return int(max(zero_point, 255 - zero_point))


def _exact_total(partial_sums: Iterable[np.ndarray], dtype: type[np.integer]) -> np.ndarray:
    return np.asarray(sum(partial.astype(dtype) for partial in partial_sums), np.float32)


ENTRY = Entry(
    "NumPy",
    _prepare,
    f"{np.__version__}, float32 BLAS over slices of K short enough to be exact, conversions included",
)
