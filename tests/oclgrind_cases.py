"""A program for Oclgrind to run: `python oclgrind_cases.py CASE`. Every buffer has its exact size."""

import sys
from dataclasses import replace

import numpy as np
import pyopencl as cl
from floats import check_floats
from gpu_floats import PAIRINGS, padded, paired
from pyopencl import array as cl_array
from support import (
    LAYOUTS,
    assert_same_bits,
    check,
    on_device,
    quantized_operands,
    random_bias,
    requantize_for,
)

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.kernels.gpu import choosing
from gemmsmith.kernels.gpu.choosing import ways
from gemmsmith.kernels.gpu.operands import Copy
from gemmsmith.opencl import FewRows, Tiled
from gemmsmith.opencl.memory import Memory

SMALL = Tiled(32, 32, 64, 2, 2)


def products(device, config):
    for layout in LAYOUTS:
        for m, k, n in (33, 67, 19), (16, 80, 48):
            a, b = quantized_operands(m, k, n, layout=layout, batch=(2,), per=("row", "column"))
            check(a, b, device, bias=random_bias(n), requantize=requantize_for(k), config=config)


def blocks(device):
    products(device, gs.Blocks(3, 4, 8))
    check(*quantized_operands(3, 5, 3, batch=(37,)), device)


def layouts(device):
    a, b = quantized_operands(7, 23, 13, batch=(2, 2), per=("row", "tensor"))
    b = gs.Quantized(b.data[:, :1], b.scale, b.zero_point)
    for transpose in False, True:
        lhs = gs.pack_lhs(a, gs.LhsLayout(3, 4, 2, True, transpose, as_3d=True), device)
        rhs = gs.pack_rhs(b, gs.RhsLayout(4, 4, 3, False, transpose, image=transpose), device)
        for left in lhs, a:
            assert_same_bits(gs.matmul(left, rhs), reference.matmul(a, b))
        assert_same_bits(gs.unpack(lhs), a.data)
        assert_same_bits(gs.unpack(rhs), b.data)
    a, b = on_device(device, *quantized_operands(16, 48, 32, layout="TN"))
    for reshape in "neither", "both":
        check(a.data[:14], b.data, device, config=gs.Blocks(4, 4, 16, reshape=reshape))


def tiles(device):
    products(device, SMALL)
    a, b = on_device(device, *quantized_operands(19, 2 * 35, 21))
    check(a.data[::-1, ::2], b.data[::-2], device, bias=random_bias((19, 21)), out_dtype="int64", config=SMALL)


def floats(device):
    for dtypes, layout in zip(PAIRINGS[:3], ("NN", "TT", "NN"), strict=True):
        a, b = paired(17, 67, 19, dtypes, layout, batch=(1,))
        for config in Tiled(16, 32, 64, 1, 2), FewRows(2, 32, 8, 2):
            check_floats(a, b, device, config=config)
            check_floats(padded(a, device), padded(b, device), device, config=config)
        check_floats(a, b, device, packed=True, config=gs.Blocks(2, 2, 2))


def helpers(device):
    """Packing, aligning, and the sum over pieces of K."""
    choosing.cycles = lambda problem, gpu, operands, choice: 1e6 * choice.copies.count(Copy.NONE) + 1e3 * choice.piece_k
    ways._LEAST_PART, ways._LEAST_READS = 256, 0
    device.gpu = replace(device.gpu, units=8)
    for layout in "NT", "TN":
        a, b = quantized_operands(5, 531, 7, layout=layout)
        check(a, b, device, config=SMALL)
        check(a, b, device, packed=True, config=SMALL)


def sweeps(device):
    x = np.random.default_rng(0).normal(size=(2, 37, 45)).astype(np.float32)
    for per in "tensor", "row", "column":
        quantized = gs.quantize(gs.to_device(x, device), per=per)
        assert_same_bits(quantized, reference.quantize(x, per=per)[0])
        assert_same_bits(quantized.dequantize(), reference.dequantize(gs.to_numpy(quantized)))
    acc = np.arange(70, dtype=np.int64).reshape(7, 10)
    assert_same_bits(gs.finish(gs.to_device(acc, device), out_dtype="int32"), acc.astype(np.int32))


def overrun(device):
    """An array that claims one more byte than it has, which Oclgrind must notice."""
    short = cl.Buffer(device.place.context, cl.mem_flags.READ_ONLY, 11)
    a = cl_array.Array(device.place, (3, 4), np.uint8, data=short)
    gs.to_numpy(gs.matmul(a, a.T))


if __name__ == "__main__":
    # The pool rounds sizes up, which would hide an overrun.
    Memory.allocate = lambda self, size: cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, size)
    simulator = gs.device("opencl")
    assert "Oclgrind" in simulator.description
    globals()[sys.argv[1]](simulator)
