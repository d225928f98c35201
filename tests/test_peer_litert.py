"""The package and its reference against LiteRT's three sets of kernels themselves."""

import numpy as np
import pytest
from support import assert_same_bits, check, quantized, random_bias, random_bytes, requantize_for, require
from ties import SCALES, tie_operands

import gemmsmith as gs

litert = require("ai_edge_litert.interpreter")
schema = require("ai_edge_litert.schema_py_generated")
flatbuffers = require("flatbuffers")

RESOLVERS = {
    "reference": litert.OpResolverType.BUILTIN_REF,
    "built-in": litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": litert.OpResolverType.AUTO,
}
ACTIVATIONS = {
    "NONE": None,
    "RELU": "relu",
    "RELU6": "relu6",
    "RELU_N1_TO_1": gs.activations.Clamp(-1, 1),
}

fully_connected_kernels = pytest.mark.parametrize(
    ("kernels", "rounding"),
    [("reference", "litert-fc-reference"), ("built-in", "litert-fc"), ("xnnpack", "onnxruntime")],
)
tie_scales = pytest.mark.parametrize("scales", SCALES, ids=str)


def tensor(data, scale, zero_point=0, buffer=0):
    scales = np.ravel(scale).tolist()
    return schema.TensorT(
        shape=list(data.shape),
        type=getattr(schema.TensorType, data.dtype.name.upper()),
        buffer=buffer,
        quantization=schema.QuantizationParametersT(scale=scales, zeroPoint=[int(zero_point)] * len(scales)),
    )


def run(kernels, operator, options, a, constants, columns, requantize):
    """The output of a model of one operator. `constants` are (data, scale, zero point), and follow `a`."""
    result = np.empty((*a.shape[:-1], columns), np.int8)
    tensors = [
        tensor(a.data, a.scale, a.zero_point),
        *(tensor(*constant, buffer=i) for i, constant in enumerate(constants, 1)),
        tensor(result, requantize.scale, requantize.zero_point),
    ]
    last = len(tensors) - 1
    node = schema.OperatorT(
        inputs=list(range(last)),
        outputs=[last],
        builtinOptionsType=getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T")),
        builtinOptions=options,
    )
    code = getattr(schema.BuiltinOperator, operator)
    buffers = [schema.BufferT(data=np.frombuffer(data.tobytes(), np.uint8)) for data, _, _ in constants]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=4)],
        subgraphs=[schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[last], operators=[node])],
        buffers=[schema.BufferT(), *buffers],  # buffer 0 means "not constant"
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    interpreter = litert.Interpreter(
        model_content=bytes(builder.Output()), experimental_op_resolver_type=RESOLVERS[kernels], num_threads=1
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, a.data)
    interpreter.invoke()
    return interpreter.get_tensor(last)


def check_fully_connected(device, kernels, a, b, bias, requantize, activation="NONE"):
    options = schema.FullyConnectedOptionsT(getattr(schema.ActivationFunctionType, activation))
    constants = [(b.data.T, b.scale, 0), (bias, a.scale * b.scale, 0)]
    expected = run(kernels, "FULLY_CONNECTED", options, a, constants, b.shape[-1], requantize)
    result = check(a, b, device, bias=bias, activation=ACTIVATIONS[activation], requantize=requantize)
    assert_same_bits(result, expected)


def check_batch_matmul(device, kernels, a, b, requantize):
    constants = [(b.data, b.scale, b.zero_point)]
    expected = run(kernels, "BATCH_MATMUL", schema.BatchMatMulOptionsT(), a, constants, b.shape[-1], requantize)
    assert_same_bits(check(a, b, device, requantize=requantize), expected)


@fully_connected_kernels
@tie_scales
def test_fully_connected_on_ties(device, kernels, rounding, scales):
    requantize = gs.Requantize(scales[2], -1, "int8", rounding)
    check_fully_connected(device, kernels, *tie_operands(scales), np.int32([0, 3, -3]), requantize)


@fully_connected_kernels
def test_fully_connected_with_column_scales(device, kernels, rounding):
    a = quantized(random_bytes((37, 90), "int8"))
    # LiteRT's weights are symmetric: no zero point, and no -128.
    b = gs.Quantized(random_bytes((90, 45), "int8").clip(-127), np.linspace(0.005, 0.02, 45), per="column")
    check_fully_connected(device, kernels, a, b, random_bias(45), requantize_for(90, "int8", rounding))


@fully_connected_kernels
@pytest.mark.parametrize("activation", ["RELU", "RELU6", "RELU_N1_TO_1"])
def test_activation_bounds_on_ties(device, kernels, rounding, activation):
    # These scales put 6 or 1 half-way between two steps; the zero point's parity then moves XNNPACK's bound.
    for scale_y in (4.0, 2.0, 0.4, 12 / 13, 0.07):
        a, b = tie_operands((0.5, 0.5, scale_y))
        for zero_point in (-1, 4):
            requantize = gs.Requantize(scale_y, zero_point, "int8", rounding)
            check_fully_connected(device, kernels, a, b, np.int32([0, 3, -3]), requantize, activation)


@pytest.mark.parametrize("kernels", ["reference", "built-in"])
@tie_scales
def test_batch_matmul_on_ties(device, kernels, scales):
    requantize = gs.Requantize(scales[2], -1, "int8", "litert-bmm")
    check_batch_matmul(device, kernels, *tie_operands(scales), requantize)


@pytest.mark.parametrize("kernels", ["reference", "built-in"])
def test_batch_matmul_with_zero_points(device, kernels):
    a, b = (quantized(random_bytes(shape, "int8")) for shape in ((3, 37, 90), (3, 90, 45)))
    check_batch_matmul(device, kernels, a, b, requantize_for(90, "int8", "litert-bmm"))
