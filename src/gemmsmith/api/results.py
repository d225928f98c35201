"""The keywords that shape a result, which `matmul` and `finish` share."""

from __future__ import annotations

from typing import Any, NamedTuple

from gemmsmith import activations
from gemmsmith.api.quantized import Requantize
from gemmsmith.arrays import Array
from gemmsmith.dtypes import ACCUMULATORS, BYTES, FLOAT32, FLOAT_NAMES, INT16, DType, as_dtype, is_float
from gemmsmith.epilogue.activations import ActivationStage
from gemmsmith.epilogue.output import Epilogue, FloatEpilogue, at_most_clamps
from gemmsmith.epilogue.quantize_down import OutputStage
from gemmsmith.epilogue.rounding import DEFAULT_ROUNDING
from gemmsmith.layout import Layout, broadcasts
from gemmsmith.parameters import NO_PARAMETERS, Parameters, Spec, read_bias
from gemmsmith.stages import Stage


def prefixed(prefix: str, spec: Spec) -> dict[str, Layout]:
    return {prefix + name: layout for name, layout in spec.layouts.items()}


class ResultKeywords(NamedTuple):
    """What a plan depends on in those keywords."""

    bias_shape: tuple[int, ...] | None
    bias: Spec
    requantize: Spec
    activation_parameters: Spec
    activation: ActivationStage | None
    out_dtype: object
    requantized_dtype: DType | None
    rounding: str | None
    stage: OutputStage | None

    @property
    def layouts(self) -> dict[str, Layout]:
        """Those of the parameters, under the epilogue's names and in the order of `read_keywords`."""
        return self.bias.layouts | prefixed("out_", self.requantize) | self.activation_parameters.layouts

    @property
    def has_float_bias(self) -> bool:
        return any(is_float(layout.dtype) for layout in self.bias.layouts.values())

    def checked_dtype(self, shape: tuple[int, ...], default: DType) -> DType:
        """The dtype of a result of `shape`, once the keywords are seen to agree with it and each other."""
        if self.bias_shape is not None and not broadcasts(self.bias_shape, shape):
            raise ValueError(
                f"bias has shape {self.bias_shape}, which does not broadcast to the result's {shape}; "
                f"one value per column has shape {shape[-1:]}"
            )
        dtype = default if self.requantized_dtype is None else self.requantized_dtype
        if self.out_dtype is not None:
            narrow = BYTES if self.stage is None else (*BYTES, INT16)
            dtype = as_dtype(self.out_dtype, "out_dtype", (*ACCUMULATORS, *FLOAT_NAMES, *narrow))
        if self.requantized_dtype is None and dtype in BYTES:
            raise ValueError(f"out_dtype is {dtype}, which needs a scale; pass requantize=gs.Requantize(...)")
        if self.requantized_dtype is not None and dtype != self.requantized_dtype:
            raise ValueError(f"out_dtype is {dtype}, but requantize gives {self.requantized_dtype}; leave it out")
        if self.stage is not None and self.has_float_bias:
            raise ValueError("a stage of gs.stages knows no scale, so it cannot take a float bias; pass an int32 one")
        if self.stage is not None and self.activation is not None:
            raise ValueError(
                "a stage of gs.stages knows no scale, so it cannot take an activation; clamp with its low and high"
            )
        is_real = self.has_float_bias or not at_most_clamps(self.activation)
        if dtype in ACCUMULATORS and (is_real or self.activation is not None):
            cause = "a float bias" if self.has_float_bias else "an activation"
            raise ValueError(f"an {dtype} result cannot take {cause}; pass out_dtype='float32' or requantize=")
        if is_real and self.rounding not in (None, DEFAULT_ROUNDING):
            raise ValueError(
                f"rounding is {self.rounding!r}, which needs an integer bias and at most a clamp; "
                f"pass an int32 bias, or use {DEFAULT_ROUNDING!r}"
            )
        return dtype

    def check_columns(self, columns: int) -> None:
        for layout in self.requantize.layouts.values():
            if layout.shape not in ((), (columns,)):
                raise ValueError(
                    f"requantize has multipliers or shifts for {layout.shape[0]} columns, but the result has "
                    f"{columns}; pass scalars, or one value per column"
                )

    def checked_float_dtype(self, shape: tuple[int, ...], operands: DType) -> DType:
        if self.requantized_dtype is not None:
            raise ValueError(f"requantize needs 8-bit operands, but a is {operands}; pass the result to gs.quantize")
        if self.out_dtype is not None:
            as_dtype(self.out_dtype, f"out_dtype, for {operands} operands,", FLOAT_NAMES)
        return self.checked_dtype(shape, operands)

    def epilogue(self, product_dtype: DType, biased_dtype: DType, out_dtype: DType) -> Epilogue:
        kind = FloatEpilogue if product_dtype == FLOAT32 else Epilogue
        return kind(product_dtype, biased_dtype, out_dtype, self.rounding, self.activation, self.stage)


def read_keywords(
    bias: Array,
    activation: str | activations.Activation | None,
    out_dtype: object,
    requantize: Requantize | Stage | None,
) -> tuple[tuple[Any, ...], Parameters, Parameters, Parameters]:
    """The fields of a `ResultKeywords`, then the parameters of the bias, of `requantize` and of the activation."""
    shape, added = (None, NO_PARAMETERS) if bias is None else read_bias(bias)
    activation = activations.resolve(activation)
    if requantize is None:
        scaling, dtype, rounding, stage = NO_PARAMETERS, None, None, None
    elif isinstance(requantize, Requantize):
        scaling, dtype, rounding, stage = requantize.parameters, requantize.dtype, requantize.rounding, None
    elif isinstance(requantize, Stage):
        scaling, rounding, stage = requantize.parameters, None, type(requantize).formula
        dtype = scaling.spec.data_dtype
    else:
        raise TypeError(
            f"requantize is {requantize!r}; pass gs.Requantize(scale, zero_point, dtype), or one of gs.stages"
        )
    own = activation.parameters
    return (
        (shape, added.spec, scaling.spec, own.spec, activation.stage, out_dtype, dtype, rounding, stage),
        added,
        scaling,
        own,
    )
