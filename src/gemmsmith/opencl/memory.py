"""A queue's arrays: making them, moving them, and finding where they lie."""

from __future__ import annotations

import threading
from functools import lru_cache
from typing import Any, ClassVar
from weakref import WeakSet

import numpy as np
import pyopencl as cl
from pyopencl import array as cl_array
from pyopencl import tools

from gemmsmith.backend import Native
from gemmsmith.dtypes import UINT8, DType
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.opencl.programs import driver_errors, translated
from gemmsmith.sizes import span

_MOST_POOLED_UPLOAD = 16 << 20  # copying more takes longer than allocating does


class Memory:
    """Arrays come from a pool, since a driver can take longer to allocate a result than to compute it."""

    _instances: ClassVar[WeakSet[Memory]] = WeakSet()

    def __init__(self, queue: cl.CommandQueue):
        self.queue = queue
        self._pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
        self._most_idle_bytes = queue.device.global_mem_size // 8
        self._copying = threading.Lock()  # a precaution: threaded use has crashed NVIDIA's driver
        self._template = lru_cache(maxsize=1024)(self._new_template)
        # Memory is reused as soon as it is dropped, which is safe only if commands run in order.
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            self._pool.stop_holding()
        # Cached plans outlive the caller's interest in a queue. A new one is the sign that others may be done.
        for other in list(self._instances):
            other.release()
        self._instances.add(self)

    def release(self) -> None:
        self._pool.free_held()

    def allocate(self, size: int) -> Any:
        pool = self._pool
        if pool.managed_bytes - pool.active_bytes > self._most_idle_bytes:
            self.release()
        return pool.allocate(size)

    def _new_template(self, shape: tuple[int, ...], dtype: DType) -> Native:
        """An array with no memory. Making another like it skips PyOpenCL's slow checks."""
        return cl_array.Array(self.queue, shape, dtype, allocator=self.allocate, data=False)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Native:
        try:
            return cl_array.empty_like(self._template(shape, dtype))
        except cl.Error as error:
            raise translated(error) from error

    def upload(self, host: np.ndarray) -> Native:
        allocator = self.allocate if host.nbytes <= _MOST_POOLED_UPLOAD else None
        with self._copying, driver_errors():
            array: Native = cl_array.Array(
                self.queue, host.shape, host.dtype, strides=host.strides, allocator=allocator
            )
            if host.size:
                cl.enqueue_copy(self.queue, array.base_data, host.ravel("K").view(UINT8))
        return array

    def download(self, array: Native) -> np.ndarray:
        if not array.size:
            return np.empty(array.shape, array.dtype)
        low, high = _span(array)
        if hasattr(array.base_data, "svm_ptr"):  # PyOpenCL copies shared memory only from its start
            low = -int(array.offset)
        memory, start = np.empty(high - low, UINT8), int(array.offset) + low
        with self._copying, driver_errors():
            covered = cl_array.Array(
                self.queue, memory.shape, UINT8, data=array.base_data, offset=start, events=array.events
            )
            covered.get(ary=memory)
        return np.ndarray(array.shape, array.dtype, memory, -low, array.strides)


def _span(array: Native) -> tuple[int, int]:
    return span(array.shape, array.strides, array.dtype.itemsize)


def _origin(buffer: Any) -> tuple[int, int]:
    """A buffer's address space and where it starts there. Drivers align the spaces that they allocate."""
    if type(buffer) is tools.PooledBuffer:
        return buffer.int_ptr, 0
    if buffer is None or hasattr(buffer, "svm_ptr"):
        return 0, getattr(buffer, "svm_ptr", 0)
    if buffer.flags & cl.mem_flags.USE_HOST_PTR:
        return 0, buffer.get_host_array((1,), UINT8).ctypes.data
    return (buffer.associated_memobject or buffer).int_ptr, buffer.offset


def starts_aligned(array: Native) -> bool:
    buffer = array.base_data
    return not (array.offset + (0 if type(buffer) is tools.PooledBuffer else _origin(buffer)[1])) % CHUNK


def may_overlap(out: Native, arrays: tuple[Native, ...]) -> bool:
    space, start = _origin(out.base_data)
    for array in arrays:
        if type(array) is not np.ndarray:
            other_space, other_start = _origin(array.base_data)
            if other_space == space:
                (low, high), (other_low, other_high) = _span(out), _span(array)
                distance = other_start + int(array.offset) - start - int(out.offset)
                if other_low + distance < high and low < other_high + distance:
                    return True
    return False
