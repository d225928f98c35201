"""Memory that is used on the default stream: our own, and what DLPack producers have lent.

Python may drop an array at any moment, even while a graph is being captured. So that only notes it, and the memory
is given back by the next call that needs some.
"""

from __future__ import annotations

import threading
from collections import deque
from functools import cached_property
from typing import Any

from gemmsmith.cuda_runtime.driver import DEFAULT_STREAM, checked, cu, on_gpu, recorded


class Memory:
    """Keeps an allocation, or a producer's `loan`, for as long as arrays refer to it."""

    def __init__(self, pool: Pool, address: int, loan: object = None):
        self.pool, self.address, self.loan = pool, address, loan
        self.is_shared = False  # with a library whose streams are not known

    def __del__(self) -> None:
        self.pool.dropped.append((self.address, self.loan, self.is_shared))


class Pool:
    def __init__(self, index: int):
        self.index = index
        self.dropped: deque[tuple[int, object, bool]] = deque()
        self._loans: deque[tuple[Any, object]] = deque()
        self._lock = threading.Lock()

    @cached_property
    def _handle(self) -> Any:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        handle = checked(cu.cuMemPoolCreate(properties))
        most_idle = cu.cuuint64_t(checked(cu.cuDeviceTotalMem(self.index)) // 8)
        checked(cu.cuMemPoolSetAttribute(handle, cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, most_idle))
        return handle

    def allocate(self, size: int) -> Memory:
        with on_gpu(self.index), self._lock:
            self._give_back()
            return Memory(self, int(checked(cu.cuMemAllocFromPoolAsync(max(size, 1), self._handle, DEFAULT_STREAM))))

    def tidy(self) -> None:
        with on_gpu(self.index), self._lock:
            self._give_back()

    def drain(self) -> None:
        """Wait for the whole GPU, and give back all that has been dropped."""
        with on_gpu(self.index), self._lock:
            self._give_back()
            checked(cu.cuCtxSynchronize())
            self._give_back()

    def trim(self) -> None:
        self.drain()
        with on_gpu(self.index), self._lock:
            checked(cu.cuMemPoolTrimTo(self._handle, 0))

    def _give_back(self) -> None:
        while self.dropped:
            address, loan, is_shared = self.dropped.popleft()
            if is_shared:
                self._follow_all_streams()
            if loan is None:
                checked(cu.cuMemFreeAsync(address, DEFAULT_STREAM))
            else:  # its producer would reuse it at once, whatever our kernels are still reading
                self._loans.append((recorded(DEFAULT_STREAM), loan))
        while self._loans and cu.cuEventQuery(self._loans[0][0])[0] != cu.CUresult.CUDA_ERROR_NOT_READY:
            checked(cu.cuEventDestroy(self._loans.popleft()[0]))

    def _follow_all_streams(self) -> None:
        event = recorded(DEFAULT_STREAM)
        checked(cu.cuCtxRecordEvent(checked(cu.cuCtxGetCurrent()), event))
        checked(cu.cuStreamWaitEvent(DEFAULT_STREAM, event, 0))
        checked(cu.cuEventDestroy(event))


_pools: dict[int, Pool] = {}


def pool_of(index: int) -> Pool:
    return _pools.get(index) or _pools.setdefault(index, Pool(index))
