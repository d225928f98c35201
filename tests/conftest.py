import os
import tempfile

import cuda_variants
import pytest

import gemmsmith as gs
from gemmsmith.api.shortcuts import forget_calls

pytest.register_assert_rewrite("support", "floats")

from support import unavailable  # noqa: E402  (after the line above, so that its assertions explain themselves)


def pytest_configure(config):
    # Workers inherit the variables, so that they share one cache and none touches the user's files.
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="gemmsmith-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["GEMMSMITH_CACHE_DIR"] = cache.name
        os.environ["GEMMSMITH_TUNING_FILE"] = f"{cache.name}/tuning.json"


def pytest_generate_tests(metafunc):
    names = [device.name for device in gs.devices()]
    # A stand-in name, so that a missing runtime shows as skips or failures, not as fewer tests.
    opencl = [name for name in names if name.startswith("opencl")] or ["opencl"]
    cuda = [name for name in names if name.startswith("cuda")]
    choices = {
        "device": ["cpu", *cuda, *(cuda_variants.names() if cuda else ()), *opencl],
        "opencl_device": opencl,
        "cuda_device": cuda,
        "gpu_device": cuda + opencl,
    }
    for fixture in choices.keys() & metafunc.fixturenames:
        metafunc.parametrize(fixture, choices[fixture], indirect=True)


def _find(name):
    for device in gs.devices():
        if device.name == name:
            return device
    return unavailable("no OpenCL device was found")


@pytest.fixture
def device(request):
    """Repeats a test on every device, and on CUDA through each array library with each kernel."""
    if "-" in request.param:
        with cuda_variants.using(request.param) as variant:
            yield variant
    else:
        yield _find(request.param)


@pytest.fixture
def opencl_device(request):
    """Repeats a test on every OpenCL device."""
    return _find(request.param)


@pytest.fixture
def cuda_device(request):
    """Repeats a test on every CUDA device. Without one it is skipped, in CI too."""
    return _find(request.param)


@pytest.fixture
def gpu_device(request):
    """Repeats a test on every CUDA and OpenCL device."""
    return _find(request.param)


@pytest.fixture
def any_opencl_device():
    return _find("opencl:0")


@pytest.fixture
def tuning_file(tmp_path, monkeypatch):
    """The path of the default tuning file, for this test alone. Nothing is there yet."""
    path = tmp_path / "data" / "tuning.json"
    monkeypatch.setenv("GEMMSMITH_TUNING_FILE", str(path))
    monkeypatch.setattr("gemmsmith.tuned.written", [])
    forget_calls()
    yield path
    forget_calls()
