"""The first CUDA device through each array library, with each family of kernels taking every product."""

from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from unittest import mock

import pytest
from cuda_libraries import LIBRARIES, library_named

from gemmsmith.api import shortcuts
from gemmsmith.kernels.gpu.choosing import candidates
from gemmsmith.kernels.gpu.hopper.config import Hopper


def names():
    return [f"cuda-{library}-{kernel}" for library in LIBRARIES if find_spec(library) for kernel in ("wgmma", "mma")]


_configs = candidates.configs


def _only_hopper(problem, gpu):
    enlarged = replace(problem, m=max(problem.m, 64))
    return [config for config in _configs(enlarged, gpu) if isinstance(config, Hopper)]


def _only_tiled(problem, gpu):
    return _configs(problem, replace(gpu, has_warpgroups=False))


forget_routes = shortcuts.forget_calls


@contextmanager
def using(name):
    _, library, kernel = name.split("-")
    device = library_named(library).device
    if kernel == "wgmma" and not device.gpu.has_warpgroups:
        pytest.skip("this GPU is not a Hopper")
    forget_routes()
    with mock.patch.object(candidates, "configs", _only_hopper if kernel == "wgmma" else _only_tiled):
        yield device
    forget_routes()
