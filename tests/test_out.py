"""Results written into the caller's array."""

import numpy as np
import pytest
from support import check, operands, quantized, quantized_operands, random_bias, random_bytes, requantize_for

import gemmsmith as gs

# Each cuts a (2, 19, 21) view from a (6, 70, 70) array.
WINDOWS = {
    "padded": lambda x: x[1:3, 2:21, 3:24],
    "transposed": lambda x: x.mT[1:3, 2:21, 3:24],
    "strided": lambda x: x[::3, :38:2, :63:3],
    "reversed": lambda x: x[2:0:-1, 19:0:-1, 21:0:-1],
    "batch innermost": lambda x: x.reshape(70, 70, 6).T[:2, :19, :21],
}
RESULTS = {
    "int32": {"out_dtype": "int32"},
    "float32": {},
    "int8": {"requantize": requantize_for(37)},
}


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize("dtype", RESULTS)
def test_only_the_view_is_written(device, window, dtype):
    whole = np.full((6, 70, 70), 99, dtype)
    out = window(whole)
    check(*quantized_operands(19, 37, 21, batch=(2,)), device, out=out, **RESULTS[dtype])
    out[...] = 99
    assert np.all(whole == 99)


def test_unaligned_out(device):
    out = np.frombuffer(bytearray(1 + 19 * 21 * 4), np.int32, offset=1).reshape(19, 21)
    check(*operands(19, 37, 21), device, out=out)


def test_byte_swapped_out(device):
    a, b = operands(19, 37, 21)
    out = np.zeros((19, 21), np.dtype(np.int32).newbyteorder())
    assert gs.matmul(a, b, out=out, device=device) is out
    assert np.array_equal(out, check(a, b, device))


def test_out_for_vectors(device):
    a, b = operands(19, 37, 21)
    check(a[0], b, device, out=np.zeros(42, np.int32)[::2])
    check(a, b[:, 0], device, out=np.zeros(19, np.int32)[::-1])
    check(a[0], b[:, 0], device, out=np.zeros((), np.int32))
    check(a[:0], b, device, out=np.zeros((0, 21), np.int32))


@pytest.mark.parametrize("size", [5, 300])
@pytest.mark.parametrize("overlapped", ["a", "b", "a transposed", "a and b"])
def test_out_is_an_operand(device, overlapped, size):
    a, b = quantized_operands(size, size, size, dtypes=("int8", "int8"))
    out = {"a": a.data, "b": b.data, "a transposed": a.data.mT, "a and b": a.data}[overlapped]
    check(a, a if overlapped == "a and b" else b, device, requantize=requantize_for(size), out=out)


def test_out_covers_the_next_matrix_of_a_batch(device):
    stack = random_bytes((9, 40, 40), "int8")
    b = quantized(random_bytes((8, 40, 40), "int8"))
    check(quantized(stack[:-1]), b, device, requantize=requantize_for(40), out=stack[1:])


def test_a_wider_out_covers_both_operands(device):
    memory = random_bytes((4, 200, 200))
    check(memory[1], memory[3].view(np.int8), device, out=memory.reshape(200, 800).view(np.int32))


@pytest.mark.parametrize(
    "bias_from",
    [lambda out: out, lambda out: out[0], lambda out: out[:, :1], lambda out: out.T, lambda out: out[::-1]],
    ids=["itself", "first row", "first column", "transposed", "reversed"],
)
def test_out_overlaps_the_bias(device, bias_from):
    out = random_bias((150, 150))
    check(*operands(150, 1100, 150), device, bias=bias_from(out), out=out)
