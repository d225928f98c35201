"""The activations, as stages. NaN passes through each, and an infinity gives the function's limit."""

import math
from collections.abc import Mapping
from typing import Protocol

from gemmsmith.epilogue.elementary import Elementary, polynomial
from gemmsmith.epilogue.values import Value, at_least, at_most, fma, select

type Numbers = Mapping[str, Value]


class ActivationStage(Protocol):
    def __call__(self, x: Value, numbers: Numbers, using: Elementary, /) -> Value: ...


_LOG2_E = 1 / math.log(2)

# expm1(x) / x from here to 0, and log1p(x) / x from 0 to 1, within 4e-8 relatively.
_EXPM1_REACH = -0.75
_EXPM1 = (1, 0.49999905, 0.16664894, 0.041558295, 0.008039331, 0.0010146492)
_LOG1P = (1, -0.49999648, 0.3332133, -0.24857216, 0.19153835, -0.13754143, 0.07920812, -0.030067762, 0.005365264)

# log2 of the normal distribution's tail beyond x, which gives that tail within 1.2e-7. By the end it underflows.
_LOG2_TAIL = (-1, -1.1511168, -0.45908278, -0.052926652, 0.0077239727, -0.0006477317, 1.7751694e-05)
_TAIL_END = 16


def _expm1(x: Value, using: Elementary) -> Value:
    """Of no positive number."""
    return select(x < _EXPM1_REACH, using.exp2(x * _LOG2_E) - 1, x * polynomial(x, _EXPM1))


def _logistic(log2_odds_against: Value, using: Elementary) -> Value:
    return using.reciprocal(using.exp2(log2_odds_against) + 1)


def _gated(x: Value, gate: Value) -> Value:
    """A closed gate also stops an infinity."""
    return select(gate.equals(0), 0, x * gate)


def clamp(x: Value, numbers: Numbers, _: Elementary) -> Value:
    return at_most(at_least(x, numbers["low"]), numbers["high"])


def leaky_relu(x: Value, numbers: Numbers, _: Elementary) -> Value:
    return select(x < 0, x * numbers["slope"], x)


def linear(x: Value, numbers: Numbers, _: Elementary) -> Value:
    return fma(x, numbers["slope"], numbers["offset"])


def absolute(x: Value, numbers: Numbers, _: Elementary) -> Value:
    return abs(x)


def square(x: Value, numbers: Numbers, _: Elementary) -> Value:
    return x * x


def sqrt(x: Value, numbers: Numbers, using: Elementary) -> Value:
    return using.sqrt(x)


def sigmoid(x: Value, numbers: Numbers, using: Elementary) -> Value:
    return _logistic(x * -_LOG2_E, using)


def tanh(x: Value, numbers: Numbers, using: Elementary) -> Value:
    x *= numbers["sharpness"]
    fall = _expm1(abs(x) * -2, using)
    return select(x < 0, fall, -fall) * using.reciprocal(fall + 2) * numbers["height"]


def softplus(x: Value, numbers: Numbers, using: Elementary) -> Value:
    decay = using.exp2(abs(x) * -_LOG2_E)
    return fma(decay, polynomial(decay, _LOG1P), at_least(x, 0))


def elu(x: Value, numbers: Numbers, using: Elementary) -> Value:
    return select(x < 0, _expm1(x, using) * numbers["height"], x)


def hard_swish(x: Value, numbers: Numbers, _: Elementary) -> Value:
    return at_least(x, -3) * at_most(at_least(fma(x, 1 / 6, 0.5), 0), 1)


def swish(x: Value, numbers: Numbers, using: Elementary) -> Value:
    return _gated(x, _logistic(x * (numbers["sharpness"] * -_LOG2_E), using))


def gelu(x: Value, numbers: Numbers, using: Elementary) -> Value:
    """`max(x, 0) - |x| * tail(|x|)`"""
    distance = at_most(abs(x), _TAIL_END)
    return fma(-distance, using.exp2(polynomial(distance, _LOG2_TAIL)), at_least(x, 0))


def gelu_tanh(x: Value, numbers: Numbers, using: Elementary) -> Value:
    """`(1 + tanh(y)) / 2` is the sigmoid of `2 * y`."""
    slope = -math.sqrt(8 / math.pi) * _LOG2_E
    return _gated(x, _logistic(x * fma(x * x, 0.044715 * slope, slope), using))
