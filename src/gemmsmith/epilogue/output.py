"""The chain of stages between a product of raw bytes and the stored result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gemmsmith.dtypes import ACCUMULATORS, BYTES, FLOAT32, INT32, INT64, DType, limits
from gemmsmith.epilogue import activations
from gemmsmith.epilogue.activations import ActivationStage
from gemmsmith.epilogue.elementary import QUICK, REPRODUCIBLE
from gemmsmith.epilogue.formats import stored, usable_scale
from gemmsmith.epilogue.quantize_down import OutputStage
from gemmsmith.epilogue.quantizers import quantize
from gemmsmith.epilogue.rounding import ROUNDINGS, SATURATED, Scales
from gemmsmith.epilogue.values import Value, Varies, clamp, constant, fma, maximum, minimum, named, select, total

Parameters = Mapping[str, Value]

# However its bytes are signed or shifted, a sum of this many raw products fits in INT32.
EXACT_DEPTH = 1 << 15


def at_most_clamps(activation: ActivationStage | None) -> bool:
    return activation in (None, activations.clamp)


@dataclass(frozen=True)
class Epilogue:
    """Which stages follow an 8-bit product, and in which types.

    A product kernel supplies the inputs `raw`, `row_sums`, `column_sums` and `depth`, all of `product_dtype`.
    With INT32 the corrected product is known to fit, so these may have wrapped. With INT64 they must be exact,
    which takes summing `raw` in pieces of at most EXACT_DEPTH.

    The other inputs are parameters: `a_scale`, `a_zero_point`, `b_scale`, `b_zero_point`, and where they apply
    `bias`, `out_scale`, `out_zero_point` and the activation's or the output stage's own.
    """

    product_dtype: DType
    biased_dtype: DType  # holds the product plus an integer bias
    out_dtype: DType
    rounding: str | None = None  # for an 8-bit result
    activation: ActivationStage | None = None
    stage: OutputStage | None = None  # takes the place of the scales and all that follows them

    @property
    def raw(self) -> Value:
        return named("raw", self.product_dtype, Varies.BY_ELEMENT)

    @property
    def row_sums(self) -> Value:
        return named("row_sums", self.product_dtype, Varies.BY_ROW)

    @property
    def column_sums(self) -> Value:
        return named("column_sums", self.product_dtype, Varies.BY_COLUMN)

    @property
    def depth(self) -> Value:
        return named("depth", self.product_dtype, Varies.NEVER)

    def apply(self, parameters: Parameters, a_shift: int, b_shift: int) -> Value:
        """All stages, for a kernel that multiplied and summed `a + a_shift` and `b + b_shift`."""
        za = (parameters["a_zero_point"] + a_shift).to(self.product_dtype)
        zb = (parameters["b_zero_point"] + b_shift).to(self.product_dtype)
        terms = [self.raw, -zb * self.row_sums, za * (zb * self.depth - self.column_sums)]
        return stored(self.finish(terms, parameters), self.out_dtype)

    def finish(self, terms: list[Value], parameters: Parameters) -> Value:
        """The stages after the zero points, for an accumulator that is the sum of `terms`."""
        bias = parameters.get("bias")
        if bias is not None and bias.dtype != FLOAT32:
            acc, bias = self._add_integer_bias(terms, bias), None
        else:
            acc = total(terms)
        if self.out_dtype in ACCUMULATORS:
            return acc
        if self.stage is not None:
            return self.stage(acc, parameters, self.out_dtype)
        a_scale, b_scale = usable_scale(parameters["a_scale"]), usable_scale(parameters["b_scale"])
        if self.out_dtype in BYTES and bias is None and at_most_clamps(self.activation):
            scales = Scales(a_scale, b_scale, parameters["out_scale"])
            return self._requantize(acc, scales, parameters)
        real = acc.to(FLOAT32) * (a_scale * b_scale)
        if bias is not None:
            real += bias
        if self.activation is not None:
            real = self.activation(real, parameters, REPRODUCIBLE) + 0  # devices differ over the sign of a zero
        if self.out_dtype in BYTES:
            real = quantize(real, parameters["out_scale"], parameters["out_zero_point"], self.out_dtype)
        return real

    def unfinished(self) -> Epilogue:
        """For one piece of a split K. It reads only zero points, and `finish` takes the sum of its results."""
        return type(self)(self.product_dtype, self.product_dtype, self.product_dtype)

    def _add_integer_bias(self, terms: list[Value], bias: Value) -> Value:
        if self.biased_dtype == self.product_dtype:
            return total([*terms, bias.to(self.biased_dtype)])
        return total(terms).to(self.biased_dtype) + bias.to(self.biased_dtype)

    def _requantize(self, acc: Value, scales: Scales, parameters: Parameters) -> Value:
        assert self.rounding is not None
        rounding, zero_point = ROUNDINGS[self.rounding], parameters["out_zero_point"]
        least, greatest = limits(self.out_dtype)

        def bound(limit: str, default: int) -> Value:
            if self.activation is None:
                return constant(default, INT32) - zero_point
            steps = clamp(parameters[limit] / scales.out, -SATURATED, SATURATED)
            placed = clamp(rounding.place_bound(steps, zero_point), least, greatest)
            return select(scales.usable, placed, default) - zero_point  # NaN passes through a clamp

        return rounding.scale(acc, scales, bound("low", least), bound("high", greatest)) + zero_point


class FloatEpilogue(Epilogue):
    """`activation(alpha * raw + beta * bias)`, where `raw` is FLOAT32.

    With 8-bit weights, the kernel takes their zero points out before it multiplies, and `b_scale` joins `alpha`.
    """

    def apply(self, parameters: Parameters, a_shift: int, b_shift: int) -> Value:
        return stored(self.finish([self.raw], parameters), self.out_dtype)

    def finish(self, terms: list[Value], parameters: Parameters) -> Value:
        (real,) = terms
        if (factor := parameters.get("alpha")) is None:  # a piece of K
            return real
        if "b_scale" in parameters:
            factor *= usable_scale(parameters["b_scale"])
        if "bias" in parameters:
            real = fma(real, factor, parameters["beta"] * parameters["bias"].to(FLOAT32))
        else:
            real *= factor
        return real if self.activation is None else self.activation(real, parameters, QUICK)


def saturating_sum(acc: Value, bias: Value) -> Value:
    """For a caller's own INT64 accumulators, which no bound keeps from the ends of the range."""
    (least, greatest), bias = limits(INT64), bias.to(INT64)
    return clamp(acc, least - minimum(bias, 0), greatest - maximum(bias, 0)) + bias


def overflows(acc: Value, bias: Value, dtype: DType) -> Value:
    """1 where the exact `acc + bias` does not fit in `dtype`, else 0."""
    acc = acc.to(INT64)
    result = saturating_sum(acc, bias)
    fits = (result - bias.to(INT64)).equals(acc) & result.to(dtype).to(INT64).equals(result)
    return select(fits, constant(0, INT32), 1)
