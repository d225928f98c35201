"""The first CUDA device through each array library, with each family of kernels taking every product."""

import importlib
from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock

import pytest

import gemmsmith as gs
from gemmsmith.api.route import find_route
from gemmsmith.api import shortcuts
from gemmsmith.kernels.gpu.hopper import costs


def names():
    return [
        f"cuda-{library}-{kernel}" for library in ("torch", "cupy") if find_spec(library) for kernel in ("wgmma", "mma")
    ]


def library_device(library):
    module = importlib.import_module(library)
    if library == "torch" and not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return gs.device(module.device("cuda", 0) if library == "torch" else module.cuda.Device(0))


def forget_routes():
    find_route.cache_clear()
    shortcuts.known.clear()


@contextmanager
def using(name):
    _, library, kernel = name.split("-")
    device = library_device(library)
    if kernel == "wgmma" and not device.gpu.has_warpgroups:
        pytest.skip("this GPU is not a Hopper")
    forget_routes()
    with mock.patch.object(costs, "suits", return_value=kernel == "wgmma"):
        yield device
    forget_routes()
