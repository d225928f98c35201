"""The package and its reference against ONNX Runtime and `onnx.reference` themselves."""

import numpy as np
import pytest
from support import (
    BYTE_DTYPES,
    assert_same_bits,
    check,
    every_pairing,
    quantized,
    quantized_operands,
    random_bias,
    random_bytes,
    requantize_for,
    require,
)
from ties import SCALES, quantizer_ties, tie_operands

import gemmsmith as gs
from gemmsmith import reference

onnx = require("onnx")
onnx_reference = require("onnx.reference")
onnxruntime = require("onnxruntime")

CONTRIB_OPERATORS = ("QGemm", "MatMulIntegerToFloat")
# Each runtime has the name of the rounding that reproduces it.
both_runtimes = pytest.mark.parametrize("runtime", ["onnxruntime", "onnx-reference"])
each_dtype = pytest.mark.parametrize("dtype", BYTE_DTYPES)


def run(runtime, operator, inputs, output_count=1, **attributes):
    """The outputs of a model of one operator."""
    helper = onnx.helper
    feeds = {f"in{i}": np.asarray(value) for i, value in enumerate(inputs)}
    outputs = [f"out{i}" for i in range(output_count)]
    domain = "com.microsoft" if operator in CONTRIB_OPERATORS else ""
    graph = helper.make_graph(
        [helper.make_node(operator, list(feeds), outputs, domain=domain, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    if runtime == "onnx-reference":
        results = onnx_reference.ReferenceEvaluator(model).run(None, feeds)
    else:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        results = session.run(None, feeds)
    return np.asarray(results[0]) if output_count == 1 else [np.asarray(result) for result in results]


def unsigned(q):
    """The same reals as uint8 data, scale and zero point: without VNNI, ONNX Runtime saturates on int8."""
    shift = 128 if q.data.dtype == np.int8 else 0
    data, zero_point = (np.asarray(x + np.int32(shift)).astype(np.uint8) for x in (q.data, q.zero_point))
    return data, np.squeeze(q.scale), np.squeeze(zero_point)


def output_parameters(requantize):
    return np.float32(requantize.scale), np.uint8(requantize.zero_point)


@both_runtimes
@pytest.mark.parametrize("scales", SCALES, ids=str)
def test_qlinear_matmul_on_ties(device, runtime, scales):
    a, b = tie_operands(scales)
    # An odd zero point shows whether it is added before or after rounding to even.
    requantize = gs.Requantize(scales[2], 127, "uint8", runtime)
    expected = run(runtime, "QLinearMatMul", [*unsigned(a), *unsigned(b), *output_parameters(requantize)])
    assert_same_bits(check(a, b, device, requantize=requantize), expected)


@both_runtimes
def test_qlinear_matmul_on_a_batch_with_column_parameters(device, runtime):
    a, b = quantized(random_bytes((3, 37, 90))), quantized(random_bytes((90, 45), "int8"), "column")
    requantize = requantize_for(90, "uint8", runtime)
    expected = run(runtime, "QLinearMatMul", [*unsigned(a), *unsigned(b), *output_parameters(requantize)])
    assert_same_bits(check(a, b, device, requantize=requantize), expected)


def test_qgemm_with_a_bias(device):
    a, b = quantized_operands(37, 90, 45, per=("tensor", "column"))
    bias, requantize = random_bias(45), requantize_for(90, "uint8")
    expected = run("onnxruntime", "QGemm", [*unsigned(a), *unsigned(b), bias, *output_parameters(requantize)])
    assert_same_bits(check(a, b, device, bias=bias, requantize=requantize), expected)


@both_runtimes
@every_pairing
def test_matmul_integer(device, runtime, dtypes):
    a, b = quantized_operands(37, 90, 45, dtypes=dtypes)
    (data_a, _, zero_a), (data_b, _, zero_b) = unsigned(a), unsigned(b)
    expected = run(runtime, "MatMulInteger", [data_a, data_b, zero_a, zero_b])
    assert_same_bits(check(a, b, device, out_dtype="int32"), expected)


def test_matmul_integer_with_row_zero_points(device):
    a, b = quantized_operands(37, 90, 45, per=("row", "column"))
    zero_points = [q.zero_point.astype(q.data.dtype) for q in (a, b)]
    expected = run("onnx-reference", "MatMulInteger", [a.data, b.data, *zero_points])
    assert_same_bits(check(a, b, device, out_dtype="int32"), expected)


@pytest.mark.parametrize("per", ["tensor", "column"])
def test_float_result_with_a_bias(device, per):
    a, b = quantized_operands(37, 90, 45, per=("tensor", per))
    bias = random_bias(45, "float32")
    (data_a, scale_a, zero_a), (data_b, scale_b, zero_b) = unsigned(a), unsigned(b)
    inputs = [data_a, data_b, scale_a, scale_b, zero_a, zero_b, bias]
    assert_same_bits(check(a, b, device, bias=bias), run("onnxruntime", "MatMulIntegerToFloat", inputs))


@both_runtimes
@each_dtype
def test_quantize_linear_on_ties(device, runtime, dtype):
    for scale in np.float32([0.25, 0.1, 0.0371, 3.0]):
        x = quantizer_ties(scale)
        expected = run(runtime, "QuantizeLinear", [x, scale, np.array(7, dtype)])
        assert_same_bits(reference.quantize(x, dtype, scale=scale, zero_point=7)[0], expected)
        assert_same_bits(gs.quantize(gs.to_device(x, device), dtype, scale=scale, zero_point=7), expected)


@both_runtimes
def test_dynamic_quantize_linear(device, runtime):
    normal = np.random.default_rng(0).normal(size=(61, 67)).astype(np.float32)
    # With a range of 255 the scale is 1, so that the halves and the zero point are all ties.
    halves = np.arange(-100.5, 155, dtype=np.float32).reshape(16, 16)
    for x in (normal, np.abs(normal), -np.abs(normal), normal * 1e-12, normal * 1e20 + 1e20, halves):
        expected = run(runtime, "DynamicQuantizeLinear", [x], output_count=3)
        q = gs.to_numpy(gs.quantize(gs.to_device(x, device)))
        for data, scale, zero_point in (reference.quantize(x), (q.data, q.scale, q.zero_point)):
            assert_same_bits(data, expected[0])
            assert (scale.item(), zero_point.item()) == (expected[1].item(), expected[2].item())


@both_runtimes
@each_dtype
def test_dequantize_linear(device, runtime, dtype):
    q = quantized(random_bytes((37, 45), dtype), "column")
    inputs = [q.data, q.scale.ravel(), q.zero_point.ravel().astype(dtype)]
    expected = run(runtime, "DequantizeLinear", inputs, axis=1)
    assert_same_bits(reference.dequantize(q), expected)
    assert_same_bits(gs.to_device(q, device).dequantize(), expected)
