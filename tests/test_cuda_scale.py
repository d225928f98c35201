"""Sizes past what 16 or 32 bits count, and shapes that tiles serve badly."""

import numpy as np
import pytest
from cuda_libraries import library_named
from support import assert_same_bits, check, every_layout, on_host, quantized_operands, random_bias, requantize_for

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.tiled import Tiled

HOPPER = Hopper(64, 16, 128, consumers=1, stages=3, residents=2)
every_kernel = pytest.mark.parametrize(
    "config", [None, Tiled(64, 16, 64, 4, 1), HOPPER], ids=["chosen", "mma", "wgmma"]
)


def skip_unless_it_can_run(device, config):
    if isinstance(config, Hopper) and not device.gpu.has_warpgroups:
        pytest.skip("this GPU is not a Hopper")


@every_layout
@pytest.mark.parametrize(
    ("batch", "m", "k", "n"),
    [
        ((), 1, 4096, 3000),
        ((), 33, 4099, 1025),
        ((), 2500, 1000, 3),
        ((), 24, 150_001, 40),
        ((), 1025, 1111, 1203),
        ((), 1280, 1040, 2304),
        ((7, 3), 130, 63, 257),
        ((3000,), 23, 77, 11),
        ((2, 3, 2, 3), 70, 64, 70),
    ],
)
def test_what_the_cost_model_chooses(cuda_device, batch, m, k, n, layout):
    a, b = quantized_operands(m, k, n, layout=layout, batch=batch, per=("tensor", "column"))
    check(a, b, cuda_device, bias=gs.to_device(random_bias(n), cuda_device), requantize=requantize_for(k))


@every_kernel
def test_a_batch_past_65535(cuda_device, config):
    skip_unless_it_can_run(cuda_device, config)
    check(*quantized_operands(9, 16, 8, layout="NT", batch=(70_000,)), cuda_device, out_dtype="int32", config=config)


@every_kernel
@pytest.mark.parametrize(
    ("m", "k", "n", "layout"),
    [(2**22 + 5, 1040, 16, "NT"), (2**22 + 5, 1025, 16, "TT"), (2**22 + 5, 16, 1040, "NN")],
    ids=["rows of a", "odd columns of a", "result"],
)
def test_arrays_past_2_to_the_32(cuda_device, config, m, k, n, layout):
    skip_unless_it_can_run(cuda_device, config)
    torch = library_named("torch").module
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("the GPU has too little free memory")
    a = torch.randint(-128, 128, (k, m) if layout[0] == "T" else (m, k), dtype=torch.int8, device="cuda")
    a, b = a.mT if layout[0] == "T" else a, quantized_operands(1, k, n, layout=layout)[1]
    requantize = requantize_for(k)
    result = gs.matmul(gs.Quantized(a, 0.01, 3), gs.to_device(b, a.device), requantize=requantize, config=config).data
    rows = torch.from_numpy(np.r_[:70, np.random.default_rng(0).integers(0, m, 500), m - 70 : m]).cuda()
    assert_same_bits(result[rows], reference.matmul(gs.Quantized(on_host(a[rows]), 0.01, 3), b, requantize=requantize))
    del a, result
    torch.cuda.empty_cache()
