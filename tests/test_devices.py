"""Finding devices, and moving arrays to and from them."""

import numpy as np
import pytest
from support import (
    assert_same_bits,
    check,
    on_device,
    operands,
    quantized_operands,
    random_bias,
    requantize_for,
)

import gemmsmith as gs


def test_the_cpu_comes_first_and_names_are_distinct():
    names = [device.name for device in gs.devices()]
    assert names[0] == "cpu"
    assert len(set(names)) == len(names)
    assert all(device.description for device in gs.devices())


def test_a_device_may_be_given_by_name(device):
    a, b = operands(19, 37, 21)
    assert isinstance(check(a, b, device.name), np.ndarray)
    check(gs.to_device(a, device.name), gs.to_device(b, device), None)


def test_opencl_without_a_number(opencl_device):
    assert isinstance(check(*operands(19, 37, 21), "opencl"), np.ndarray)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "float32", "float16", "bfloat16"])
def test_round_trips(device, dtype):
    x = random_bias((3, 5, 8)).astype(dtype)
    for view in (x, x.mT, x[::-1, :, ::2], x[:0], x[0, 0, 0, ...], np.broadcast_to(x[0], x.shape)):
        back = gs.to_numpy(gs.to_device(view, device))
        assert isinstance(back, np.ndarray)
        assert_same_bits(back, view)


@pytest.fixture
def transfers(opencl_device, monkeypatch):
    """A log of the device's uploads and downloads."""
    log = []

    def spy_on(name):
        original = getattr(type(opencl_device), name)

        def logged(*arguments):
            log.append(name)
            return original(*arguments)

        monkeypatch.setattr(type(opencl_device), name, logged)

    spy_on("upload")
    spy_on("download")
    return log


def test_host_parameters_are_uploaded_once(opencl_device, transfers):
    a, b = on_device(opencl_device, *quantized_operands(19, 37, 21, per=("row", "column")))
    gs.matmul(a, b)
    assert "upload" in transfers
    transfers.clear()
    gs.matmul(a, b)
    assert transfers == []


def test_only_an_int32_result_that_might_overflow_waits_for_the_device(opencl_device, transfers):
    shallow, deep = (on_device(opencl_device, *quantized_operands(35, k, 19)) for k in (37, 200_000))
    gs.matmul(*shallow, out_dtype="int32")
    gs.matmul(*deep)
    gs.matmul(*deep, requantize=requantize_for(200_000))
    dynamic = gs.quantize(shallow[0].dequantize(), per="row")
    gs.matmul(dynamic, shallow[1])
    assert "download" not in transfers
    gs.matmul(*deep, out_dtype="int32")
    assert "download" in transfers
