"""OpenCL devices that lack float64 or a correctly rounded division."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest
from support import (
    check,
    quantized_operands,
    random_bytes,
    requantize_for,
)

import gemmsmith as gs
from gemmsmith import reference


@pytest.fixture
def limited_device(opencl_device):
    """The same hardware, described as having neither float64 nor a correctly rounded division."""
    queue = cl.CommandQueue(opencl_device.place.context)
    device = gs.device(queue)
    device.gpu = replace(device.gpu, has_float64=False, target=replace(device.gpu.target, rounds_division=False))
    return device


def test_a_device_without_float64_refuses_only_what_needs_it(limited_device):
    a, b = quantized_operands(9, 33, 20, per=("row", "column"))
    for rounding in "onnx-reference", "litert-fc-reference":
        with pytest.raises(gs.DeviceError, match="float64"):
            gs.validate(a, b, requantize=requantize_for(33, rounding=rounding), device=limited_device)
    for rounding in "onnxruntime", "litert-fc":
        check(a, b, limited_device, requantize=requantize_for(33, rounding=rounding))


def test_long_division_rounds_as_hardware_does(limited_device):
    # Random bits reach subnormal, huge and tiny quotients. A dynamic scale is a quotient that can be read whole.
    peaks = random_bytes((50_000, 4)).view(np.float32)
    peaks[:300] = np.arange(300, dtype=np.uint32).view(np.float32)[:, None]
    result = gs.to_numpy(gs.quantize(gs.to_device(peaks, limited_device), "int8", per="row", symmetric=True))
    with np.errstate(all="ignore"):
        data, scale, _ = reference.quantize(peaks, "int8", per="row", symmetric=True)
    np.testing.assert_array_equal(result.scale, scale)
    np.testing.assert_array_equal(result.data, data)
