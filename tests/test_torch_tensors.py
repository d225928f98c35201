"""CPU tensors in, CPU tensors out."""

import numpy as np
import pytest
from support import (
    assert_same_bits,
    every_layout,
    operands,
    quantized_operands,
    random_bias,
    requantize_for,
    require,
)

import gemmsmith as gs
from gemmsmith import reference

torch = require("torch")


def as_tensors(q):
    return gs.Quantized(*(torch.tensor(part) for part in (q.data, q.scale, q.zero_point)))


def assert_tensor_equals(tensor, expected):
    assert isinstance(tensor, torch.Tensor)
    assert tensor.dtype == getattr(torch, expected.dtype.name)
    assert_same_bits(tensor.contiguous().view(torch.uint8).numpy().view(expected.dtype), expected)


@every_layout
def test_layouts(layout):
    a, b = operands(19, 37, 21, layout=layout, batch=(2,))
    assert_tensor_equals(gs.matmul(torch.from_numpy(a), torch.from_numpy(b)), reference.matmul(a, b))


def test_views():
    a, b = (torch.from_numpy(x) for x in operands(19, 37, 42))
    a, b = a[3:, 1:].expand(2, 16, 36), b[1:, ::2]
    assert_tensor_equals(gs.matmul(a, b), reference.matmul(a.numpy(), b.numpy()))


@pytest.mark.parametrize("dtype", ["int64", "float32", "float16", "bfloat16"])
def test_tensor_parameters_and_torch_dtypes(dtype):
    a, b = quantized_operands(19, 37, 21, per=("row", "column"))
    bias = random_bias(21)
    result = gs.matmul(as_tensors(a), as_tensors(b), bias=torch.tensor(bias), out_dtype=getattr(torch, dtype))
    assert_tensor_equals(result, reference.matmul(a, b, bias=bias, out_dtype=dtype))


def test_requantized_into_out():
    a, b = quantized_operands(19, 37, 21)
    requantize = gs.Requantize(requantize_for(37).scale, 3, torch.int8)
    out = torch.zeros(21, 19, dtype=torch.int8).T
    assert gs.matmul(as_tensors(a), as_tensors(b), requantize=requantize, out=out).data is out
    assert_tensor_equals(out, reference.matmul(a, b, requantize=requantize))


def test_a_plan_reads_the_tensor_afresh():
    a, b = operands(19, 37, 21)
    tensor, packed = torch.from_numpy(a), gs.pack_rhs(torch.from_numpy(b))
    plan = gs.Plan(tensor, packed)
    for _ in range(2):
        assert_tensor_equals(plan(tensor, packed), reference.matmul(a, b))
        tensor.add_(1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_quantize_and_dequantize(dtype):
    x = torch.tensor(random_bias((19, 37), "float32")).to(getattr(torch, dtype))
    data, scale, zero_point = reference.quantize(x.float().numpy(), "int8", per="row")
    q = gs.quantize(x, torch.int8, per="row")
    assert_tensor_equals(q.data, data)
    assert_tensor_equals(q.dequantize(), reference.dequantize(gs.Quantized(data, scale, zero_point)))


def test_finish_and_to_numpy():
    acc = random_bias((19, 21))
    result = gs.finish(torch.tensor(acc), scale=0.3)
    assert_tensor_equals(result, reference.finish(acc, scale=0.3))
    assert isinstance(gs.to_numpy(result), np.ndarray)
    assert_same_bits(gs.to_numpy(result), result.numpy())


@pytest.mark.parametrize(
    "use",
    [
        lambda x, a, b: gs.quantize(x).data,
        lambda x, a, b: gs.matmul(a, b, bias=x, out_dtype="float32"),
        lambda x, a, b: gs.matmul(a, gs.Quantized(b, x, per="column")),
    ],
    ids=["input", "bias", "scale"],
)
def test_a_tensor_that_requires_grad(use):
    a, b = (torch.from_numpy(x) for x in operands(19, 37, 21))
    x = torch.nn.Parameter(torch.linspace(1, 2, 21))
    expected = use(x.detach(), a, b)
    with pytest.raises((TypeError, ValueError), match="grad"):
        use(x, a, b)
    with torch.no_grad():
        assert torch.equal(use(x, a, b), expected)


def test_a_tensor_without_memory_is_refused():
    a, b = (torch.from_numpy(x).to("meta") for x in operands(19, 37, 21))
    with pytest.raises((TypeError, ValueError, gs.DeviceError), match="meta"):
        gs.matmul(a, b)
