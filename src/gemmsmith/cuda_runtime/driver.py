"""NVIDIA's driver: its errors, each GPU's primary context, and the order between streams."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from gemmsmith.errors import DeviceError

try:
    from cuda.bindings import driver as cu
    from cuda.bindings import nvrtc
except ImportError as error:
    raise DeviceError(f"CUDA needs gemmsmith's `cuda` extra ({error}); pip install '.[cuda]' in its folder") from None

__all__ = ["cu", "nvrtc"]

# The legacy stream, which both the driver and DLPack also know as 1.
DEFAULT_STREAM = 0


def checked(returned: tuple[Any, ...]) -> Any:
    """What a call gave besides its status, or one of the errors that the interface promises."""
    status, *values = returned
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU has no room for this; free some of its memory, or use smaller operands")
    if status:
        raise DeviceError(f"CUDA failed with {status.name}: {cu.cuGetErrorString(status)[1].decode()}")
    return values[0] if len(values) == 1 else values


@cache
def entry_point(name: str, *argument_types: Any) -> Any:
    """A function of the driver, as of CUDA 12.0, which returns its status as a number."""
    address, _ = checked(cu.cuGetProcAddress(name.encode(), 12000, 0))
    if not address:
        raise DeviceError(f"NVIDIA's driver has no {name}; install a newer one")
    return ctypes.CFUNCTYPE(ctypes.c_int, *argument_types)(int(address))


def gpu_count() -> int:
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError as error:  # the bindings' way to say that they found no driver
        raise DeviceError(f"no NVIDIA driver was found ({str(error).strip()}); install one, or use the CPU") from None
    if status == cu.CUresult.CUDA_ERROR_NO_DEVICE:
        return 0
    checked((status,))
    return int(checked(cu.cuDeviceGetCount()))


@cache
def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    major, rest = divmod(checked(cu.cuDriverGetVersion()), 1000)
    return major, rest // 10


def attribute(index: int, name: str) -> int:
    return int(checked(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), index)))


@cache
def _context(index: int) -> Any:
    """The one that PyTorch, CuPy and JAX use too."""
    gpu_count()
    return checked(cu.cuDevicePrimaryCtxRetain(index))


@contextmanager
def on_gpu(index: int) -> Iterator[None]:
    """Work on a GPU, whichever is the caller's current one, without spoiling a graph that is being captured."""
    checked(cu.cuCtxPushCurrent(_context(index)))
    _, mode = cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        cu.cuThreadExchangeStreamCaptureMode(mode)
        cu.cuCtxPopCurrent()


def is_capturing(stream: int) -> bool:
    return stream != DEFAULT_STREAM and bool(checked(cu.cuStreamIsCapturing(stream)))


def recorded(stream: int) -> Any:
    """A new event for the work that is on a stream now."""
    event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    checked(cu.cuEventRecord(event, stream))
    return event


def follow(stream: int, leader: int) -> None:
    """Make later work on `stream` wait for what is on `leader` now. The host does not wait."""
    event = recorded(leader)
    checked(cu.cuStreamWaitEvent(stream, event, 0))
    checked(cu.cuEventDestroy(event))
