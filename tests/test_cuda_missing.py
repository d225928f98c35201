"""Without CUDA's extra or its driver."""

import sys

import numpy as np
import pytest
from support import in_fresh_process, require

import gemmsmith as gs


def message_without(what):
    if what == "extra":
        sys.modules["cuda.bindings"] = None
    elif what == "driver":
        from cuda.bindings import driver

        def no_library(flags):
            raise RuntimeError("Failed to dlopen libcuda.so.1")

        driver.cuInit = no_library
    ones = np.ones((2, 2), np.int8)
    messages = []
    for _ in range(2):
        with pytest.raises(gs.DeviceError) as caught:
            gs.matmul(ones, ones, device="cuda")
        messages.append(str(caught.value))
    assert not [device for device in gs.devices() if device.name.startswith("cuda")]
    assert gs.matmul(ones, ones).sum() == 8
    return messages


@pytest.mark.parametrize(("what", "mend"), [("extra", "pip install"), ("driver", "no NVIDIA driver")])
def test_the_error_says_what_is_missing_and_other_devices_work(what, mend):
    require("cuda.bindings")
    assert all(mend in message for message in in_fresh_process(message_without, what))


def test_a_driver_that_is_older_than_the_compiler():
    require("cuda.bindings")
    from gemmsmith.cuda import compiler

    major = compiler.version()[0]
    compiler.require_driver_for_compiler((major, 0))
    with pytest.raises(gs.DeviceError, match=rf"cuda-bindings\[all\]<{major}"):
        compiler.require_driver_for_compiler((major - 1, 8))
