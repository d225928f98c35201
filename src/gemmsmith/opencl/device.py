"""An OpenCL queue as a device."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from gemmsmith.backend import Device, Identity, Launch, Native
from gemmsmith.cache import once
from gemmsmith.dtypes import DType
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.choice import Portable
from gemmsmith.kernels.gpu.device import GpuDevice
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.frame import Source
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.runs import Run
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.opencl.descriptions import Description
from gemmsmith.opencl.images import image_of
from gemmsmith.opencl.launch import launcher
from gemmsmith.opencl.memory import Memory, may_overlap, starts_aligned
from gemmsmith.opencl.programs import computes_in_half, describe, driver_errors, precompile
from gemmsmith.problem import Product


class OpenClDevice(GpuDevice):
    configs = (Blocks, FewRows, Tiled, Portable)
    config_advice = "not for OpenCL; use gs.Blocks, or FewRows, Tiled or Portable from gemmsmith.opencl"

    def __init__(self, hardware: cl.Device, queue: cl.CommandQueue | None = None):
        self._hardware, self._queue = hardware, queue
        self.gpu = describe(hardware)
        known = _hardware()
        self.name = f"opencl:{known.index(hardware)}" if hardware in known else "opencl"
        self.description = f"{hardware.name.strip()} ({hardware.platform.name})"
        self.is_gpu = _is_gpu(hardware)
        self.has_images = bool(hardware.image_support)

    @cached_property
    def _memory(self) -> Memory:
        """Made on first use, so that listing devices opens no context."""
        with _lock, driver_errors():
            self._queue = self._queue or cl.CommandQueue(cl.Context([self._hardware]))
            _by_queue[self._queue.int_ptr] = self
            return Memory(self._queue)

    @cached_property
    def place(self) -> object:  # type: ignore[override]
        return self._memory.queue

    @cached_property
    def _gpu_for_half(self) -> Gpu:
        return replace(self.gpu, target=replace(self.gpu.target, computes_in_half=computes_in_half(self._memory.queue)))

    def gpu_for(self, problem: Product) -> Gpu:
        return self._gpu_for_half if problem.sums_in_half else self.gpu

    def identity(self) -> Identity:
        return Identity("opencl", self.description, self._hardware.driver_version)

    def release_memory(self) -> None:
        self._memory.release()

    def synchronize(self) -> None:
        with driver_errors():
            self._memory.queue.finish()

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Native:
        return self._memory.empty(shape, dtype)

    def upload(self, host: np.ndarray) -> Native:
        return self._memory.upload(host)

    def download(self, array: Native) -> np.ndarray:
        return self._memory.download(array)

    def may_overlap(self, out: Native, arrays: tuple[Native, ...]) -> bool:
        return may_overlap(out, arrays)

    def as_image(self, packed: Native) -> Native:
        return image_of(packed)

    def starts_aligned(self, array: Native) -> bool:
        return starts_aligned(array)

    def precompile(self, source: Source) -> None:
        with driver_errors():
            precompile(self._memory.queue, source.text)

    def launcher(self, runs: Sequence[Run], scratch: Sequence[tuple[int, DType]] = ()) -> Launch:
        return launcher(self._memory, runs, scratch)


def _is_gpu(hardware: cl.Device) -> bool:
    return bool(hardware.type & cl.device_type.GPU)


_lock = threading.RLock()
_by_queue: WeakValueDictionary[int, OpenClDevice] = WeakValueDictionary()


@cache
def _hardware() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # the loader's way to say that no driver is installed
        return []
    with driver_errors():
        # A driver that is registered twice lists its devices twice.
        distinct = dict.fromkeys(device for platform in platforms for device in platform.get_devices())
        return sorted(distinct, key=lambda device: not _is_gpu(device))


@once
def default_devices() -> tuple[Device, ...]:
    """One for each OpenCL device, with a queue of its own."""
    return tuple(map(OpenClDevice, _hardware()))


def device_of_queue(queue: cl.CommandQueue) -> Device:
    with _lock:
        device = _by_queue.get(queue.int_ptr)
        if device is None:
            device = _by_queue[queue.int_ptr] = OpenClDevice(queue.device, queue)
    return device


def described_as(device: Device, description: Description) -> Device:
    """The same hardware with a queue of its own, which runs the kernels that the described GPU would get.

    Built-ins that the hardware lacks are emulated, and its own limits still hold.
    """
    if not isinstance(device, OpenClDevice):
        raise TypeError(f"device is {device!r}; pass an OpenCL device, such as gs.device('opencl')")
    if not isinstance(description, Description):
        raise TypeError(f"description is {description!r}; pass MIDGARD or BIFROST from gemmsmith.opencl")
    with _lock:
        return _described(device, description)


@cache
def _described(real: OpenClDevice, description: Description) -> Device:
    with driver_errors():
        queue = cl.CommandQueue(real._memory.queue.context, real._hardware)
    device = OpenClDevice(real._hardware, queue)
    device.gpu = description.within(real.gpu)
    device.description = f"{real.description}, described as {description.name}"
    return device
