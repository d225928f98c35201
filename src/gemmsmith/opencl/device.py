"""An OpenCL queue as a device."""

from __future__ import annotations

import threading
from functools import cache, cached_property, lru_cache
from math import prod
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from gemmsmith.backend import Device, Launch, Native
from gemmsmith.cache import once
from gemmsmith.dtypes import FLOAT64, UINT8, DType
from gemmsmith.epilogue.values import Value, walk
from gemmsmith.errors import DeviceError
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.runs import align_run, aligned_pitch, sweep_run
from gemmsmith.kernels.gpu.schedule import Schedule
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.opencl.launch import Enqueuer, launcher
from gemmsmith.opencl.memory import Memory, may_overlap, starts_aligned
from gemmsmith.opencl.programs import describe, driver_errors
from gemmsmith.problem import Access, Product, Sweep


class OpenClDevice(Device):
    def __init__(self, hardware: cl.Device, queue: cl.CommandQueue | None = None):
        self._hardware, self._queue = hardware, queue
        self.gpu = describe(hardware)
        known = _hardware()
        self.name = f"opencl:{known.index(hardware)}" if hardware in known else "opencl"
        self.description = f"{hardware.name.strip()} ({hardware.platform.name})"
        self.is_gpu = _is_gpu(hardware)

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

    def check(self, problem: Product, config: object) -> None:
        self._check_float64(problem.result())
        if config is not None and not isinstance(config, Blocks | Tiled):
            raise TypeError(f"config is {config!r}, which is not for OpenCL; use gs.Blocks or gemmsmith.opencl.Tiled")
        if isinstance(config, Tiled) and not self.gpu.fits(config, problem):
            raise ValueError(
                f"config is {config!r}, but a group on {self} has {self.gpu.max_threads} threads and "
                f"{self.gpu.local_bytes} bytes of local memory; use smaller tiles"
            )

    def _check_float64(self, *results: Value) -> None:
        if not self.gpu.has_float64 and any(value.dtype == FLOAT64 for value in walk(results)):
            raise DeviceError(f"this rounding multiplies in float64, which {self} lacks; use another, or the CPU")

    def product(self, problem: Product, config: object) -> Launch:
        assert config is None or isinstance(config, Blocks | Tiled)

        @cache
        def prepare(a_aligned: bool, b_aligned: bool) -> Launch:
            return launcher(self._memory, Schedule(problem, self.gpu, config, (a_aligned, b_aligned)))

        prepare(True, True)
        return lambda arrays: prepare(starts_aligned(arrays[1]), starts_aligned(arrays[2]))(arrays)

    def sweep(self, problem: Sweep) -> Launch:
        self._check_float64(*problem.results)
        return Enqueuer(self._memory.queue, sweep_run(problem, self.gpu, tuple(range(len(problem.accesses)))))

    def pack(self, b: Native, batch: tuple[int, ...], k: int, n: int, access: Access) -> Native:
        """Each column becomes an aligned row. Its sum costs nothing to take while multiplying, and is not kept."""
        packed = self.empty((prod(batch), n * aligned_pitch(k)), UINT8)
        if packed.size:
            _packer(self, batch, k, n, access)((packed, b))
        return packed


@lru_cache(maxsize=256)
def _packer(device: OpenClDevice, batch: tuple[int, ...], k: int, n: int, access: Access) -> Launch:
    return Enqueuer(device._memory.queue, align_run(batch, n, k, access.transposed(), device.gpu, (0, 1)))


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
