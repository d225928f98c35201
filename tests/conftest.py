import os
import tempfile

import pytest

import gemmsmith as gs

pytest.register_assert_rewrite("support")

from support import unavailable  # noqa: E402  (after the line above, so that its assertions explain themselves)


def pytest_configure(config):
    # Workers inherit the variable, so that they share one cache and none touches the user's.
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="gemmsmith-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["GEMMSMITH_CACHE_DIR"] = cache.name


def pytest_generate_tests(metafunc):
    for fixture in ("device", "opencl_device"):
        if fixture in metafunc.fixturenames:
            names = [device.name for device in gs.devices()]
            opencl = [name for name in names if name.startswith("opencl")]
            # A stand-in name, so that a missing runtime shows as skips or failures, not as fewer tests.
            stand_in = [] if opencl else ["opencl"]
            metafunc.parametrize(fixture, (names if fixture == "device" else opencl) + stand_in, indirect=True)


def _find(name):
    for device in gs.devices():
        if device.name == name:
            return device
    return unavailable("no OpenCL device was found")


@pytest.fixture
def device(request):
    """Repeats a test on every device."""
    return _find(request.param)


@pytest.fixture
def opencl_device(request):
    """Repeats a test on every OpenCL device."""
    return _find(request.param)


@pytest.fixture
def any_opencl_device():
    return _find("opencl:0")
