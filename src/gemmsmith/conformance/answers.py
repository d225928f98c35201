"""Comparing a result with the reference's."""

from __future__ import annotations

import numpy as np

from gemmsmith.conformance.buffers import first_true
from gemmsmith.reference import Expected


def fault(found: np.ndarray, expected: np.ndarray | Expected, what: str = "the result") -> str | None:
    """Integers must be equal, and each float within its own bounds."""
    model = expected.low if isinstance(expected, Expected) else expected
    if (found.dtype, found.shape) != (model.dtype, model.shape):
        return f"{what} is {found.dtype} of shape {found.shape}, not {model.dtype} of shape {model.shape}"
    wrong = ~expected.admits(found) if isinstance(expected, Expected) else found != expected
    if not wrong.any():
        return None
    first = first_true(wrong)
    right = f"from {model[first]} to {expected.high[first]}" if isinstance(expected, Expected) else model[first]
    return f"{wrong.sum()} of {wrong.size} values of {what} are wrong; at {first} is {found[first]}, not {right}"
