"""Accumulators on which the roundings disagree. On random data they differ in two values of a million."""

import numpy as np

import gemmsmith as gs

# (sa, sb, sy)
SCALES = (
    (1.0, 1.0, 4.0),  # exact ties
    (0.5, 1.0, 1.0),  # exact ties, and a fixed-point shift of zero
    (1.0, 0.1, 1.0),  # ties in float32 that are none in float64
    (0.3, 0.7, 0.14),  # a multiplier above one
    (0.02, 0.013, 0.11),
    (2.0**-10, 2.0**-9, 1.0),  # exact ties past 2**24, where float32 drops the accumulator's low bits
    (0.0013, 0.0007, 0.37),  # near ties past 2**24, where float32 and float64 multipliers part
    (0.0031, 0.00023, 0.29),
)

_DEPTH = 4300  # enough for sums of 2**26


def near_ties(scales):
    """The five accumulators nearest to each half-way point of the int8 range."""
    scale_a, scale_b, scale_y = np.float32(scales).astype(np.float64)
    halves = np.arange(-129, 129) + 0.5
    nearest = np.rint(halves * scale_y / (scale_a * scale_b)).astype(np.int64)
    return (nearest[:, None] + np.arange(-2, 3)).ravel()


def tie_operands(scales):
    """Quantized int8 A and B, each column of whose product is `near_ties(scales)`."""
    acc = near_ties(scales)
    # B is 127 but for a last row of ones, so a row of A spreads acc // 127 and ends with the remainder.
    quotient, remainder = np.divmod(acc, 127)
    share, extra = np.divmod(quotient, _DEPTH - 1)
    a = share.astype(np.int8)[:, None] + (np.arange(_DEPTH) < extra[:, None])
    a[:, -1] = remainder
    b = np.full((_DEPTH, 3), 127, np.int8)
    b[-1] = 1
    return gs.Quantized(a, scales[0]), gs.Quantized(b, scales[1])


def quantizer_ties(scale):
    """Floats at, just below and just above each half-way point, past both ends of the 8-bit range."""
    halves = (np.arange(-300, 300, dtype=np.float32) + 0.5) * np.float32(scale)
    return np.stack([np.nextafter(halves, -np.inf), halves, np.nextafter(halves, np.inf)])
