"""Arrays with gaps around their rows and planes, which show a stray read or write."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import gemmsmith as gs

# In elements. Rows keep whatever alignment they would have without it.
_ROW_GAP = 16
# As a float it is finite, so that it differs from whatever is computed from an input's gaps.
_MARK = 0x6B


def marked(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array with the same mark in every byte."""
    return np.full((*shape[:-1], shape[-1] * np.dtype(dtype).itemsize), _MARK, np.uint8).view(dtype)


def _frame(shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[slice, ...]]:
    """The shape of a buffer with gaps, and the window in it that has this shape."""
    # Beyond a rank of 4, batch axes have gaps too. They would otherwise merge into one, and test nothing new.
    margins = [int(len(shape) > 4 or axis == len(shape) - 2) for axis in range(len(shape) - 1)]
    leading = list(zip(shape[:-1], margins, strict=True))
    outer = (*(size + 2 * margin for size, margin in leading), shape[-1] + _ROW_GAP)
    return outer, (*(slice(margin, margin + size) for size, margin in leading), slice(shape[-1]))


def with_gaps(values: np.ndarray, device: gs.Device, transposed: bool = False) -> Any:
    """A view on the device. Around floats lies +inf, which spoils even a product with zero."""
    if transposed:
        stored = with_gaps(values.mT, device)
        *batch, rows, columns = range(values.ndim)
        return stored.mT if hasattr(stored, "mT") else stored.transpose((*batch, columns, rows))
    outer, window = _frame(values.shape)
    buffer = np.full(outer, np.inf, values.dtype) if values.dtype.kind == "f" else marked(outer, values.dtype)
    buffer[window] = values
    held: Any = gs.to_device(buffer, device)
    return held[window]


class Outputs:
    """Several `out` arrays in one buffer, so that the host waits for the device only twice."""

    def __init__(self, count: int, shape: tuple[int, ...], dtype: DTypeLike, device: gs.Device):
        outer, self._window = _frame(shape)
        self._buffer: Any = gs.to_device(marked((count, *outer), dtype), device)

    def __getitem__(self, index: int) -> Any:
        return self._buffer[index, *self._window]

    def read(self) -> list[tuple[np.ndarray, str | None]]:
        """Each one's values, and a complaint if its gaps were written."""
        return [self._separated(buffer) for buffer in np.asarray(gs.to_numpy(self._buffer))]

    def _separated(self, buffer: np.ndarray) -> tuple[np.ndarray, str | None]:
        written = bits(buffer) != bits(marked((1,), buffer.dtype))
        written[self._window] = False
        if not written.any():
            return buffer[self._window], None
        first = tuple(index - (axis.start or 0) for index, axis in zip(first_true(written), self._window, strict=True))
        return buffer[self._window], f"the gaps in out were written: {written.sum()} in all, first at {first}"


def bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")


def first_true(flags: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flags.argmax(), flags.shape)))
