"""Ragged products through each CUDA kernel, for compute-sanitizer to watch. Run as a script."""

import sys
from dataclasses import replace

import numpy as np
from floats import check_floats
from gpu_floats import PAIRINGS, check_tile_edges, paired
from support import assert_same_bits, check, quantized_operands, random_bias, requantize_for, with_aligned_rows

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.cuda import Array, FewRows, Hopper, Tiled

SMALL = Hopper(64, 32, 128, consumers=1, stages=2, residents=2, swapped=True)


def products(device, config, shapes=((67, 301, 71), (3, 5, 2))):
    for layout in "NT", "TN":
        for m, k, n in shapes:
            a, b = quantized_operands(m, k, n, layout=layout, batch=(2,), per=("row", "column"))
            stages = {"bias": gs.to_device(random_bias(n), device), "config": config}
            check(a, b, device, requantize=requantize_for(k), **stages)
            check(with_aligned_rows(a, device), with_aligned_rows(b, device), device, out_dtype="float16", **stages)


def shared(device):
    for config in Tiled(32, 32, 64, 1, 2, 3), Tiled(16, 32, 64, 1, 2, portable=True), gs.Blocks(3, 4, 8):
        products(device, config)
    products(device, gs.Blocks(4, 4, 16, reshape="both"))
    check(*quantized_operands(5, 40_001, 7), device, packed=True)
    x = random_bias((2, 37, 45), "float32")
    for per in "row", "column":
        assert_same_bits(gs.quantize(gs.to_device(x, device), per=per), reference.quantize(x, per=per)[0])


def hopper(device):
    # So few units that each group takes several blocks.
    device.gpu = replace(device.gpu, units=2)
    for config in SMALL, replace(SMALL, swapped=False):
        products(device, config)
    products(device, Hopper(128, 96, 64, consumers=2, stages=4, swapped=True), shapes=[(201, 333, 271)])


def clusters(device):
    device.gpu = replace(device.gpu, units=2)
    products(device, replace(SMALL, split=4))
    products(device, Hopper(128, 64, 64, consumers=2, stages=4, multicast=2), shapes=[(301, 333, 71)])


def floats(device):
    for dtypes, layout in zip(PAIRINGS[:3], ("TN", "NN", "NT"), strict=True):
        check_tile_edges(device, Tiled(32, 16, 64, 2, 1), dtypes, layout, 32, 16)
        check_tile_edges(device, FewRows(2, 32, 8, 2), dtypes, layout, 2, 32, k=128)


def hopper_floats(device):
    device.gpu = replace(device.gpu, units=2)
    for dtypes, layout in zip(PAIRINGS[:3], ("TN", "NN", "NT"), strict=True):
        check_tile_edges(device, SMALL, dtypes, layout, 32, 64)
    for dtype in "float32", "float16":
        a, b = paired(200, 456, 136, (dtype, dtype))
        a[199, 455] = np.inf
        check_floats(a, b, device, config=Hopper(128, 64, 128, consumers=2))


def overrun(device):
    """An array that claims a row more than it has."""
    short = gs.to_device(np.ones((63, 1008), np.int8), device)
    gs.to_numpy(gs.matmul(Array(short._memory, short._view._replace(shape=(64, 1008))), short.mT, config=Tiled()))


if __name__ == "__main__":
    globals()[sys.argv[1]](gs.device("cuda"))
