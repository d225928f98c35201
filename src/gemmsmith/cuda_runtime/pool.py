"""Memory that is used on the default stream: our own, and what DLPack producers have lent.

Python may drop an array at any moment, even while a graph is being captured. So that only notes it, and the memory
is given back by the next call that needs some.
"""

from __future__ import annotations

import threading
from collections import deque
from functools import cached_property
from typing import Any

from gemmsmith.cuda_runtime.driver import DEFAULT_STREAM, checked, cu, driver_version, on_gpu, recorded

_RECORDS_CONTEXTS_FROM = (12, 5)


class Memory:
    """Keeps an allocation, or a producer's `loan`, for as long as arrays refer to it."""

    def __init__(self, pool: Pool, address: int, loan: object = None):
        self.pool, self.address, self.loan = pool, address, loan
        self.is_shared = False  # with a library whose streams are not known

    def __del__(self) -> None:
        (self.pool.dropped_shared if self.is_shared else self.pool.dropped).append((self.address, self.loan))


class Pool:
    def __init__(self, index: int):
        self.index = index
        self.dropped: deque[tuple[int, object]] = deque()
        self.dropped_shared: deque[tuple[int, object]] = deque()
        self._held: list[tuple[Any, object]] = []  # each until its event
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
            self._reclaim_shared()
            self._give_back()
            return Memory(self, int(checked(cu.cuMemAllocFromPoolAsync(max(size, 1), self._handle, DEFAULT_STREAM))))

    def hold(self, thing: object, stream: int) -> None:
        """Keep something alive until the work that is on a stream now has been done."""
        with on_gpu(self.index), self._lock:
            self._let_go()
            self._held.append((recorded(stream), thing))

    def tidy(self) -> None:
        with on_gpu(self.index), self._lock:
            self._give_back()

    def drain(self) -> None:
        """Wait for the whole GPU, and give back all that has been dropped."""
        with on_gpu(self.index), self._lock:
            self._reclaim_shared()
            self._give_back()
            checked(cu.cuCtxSynchronize())
            self._let_go()

    def trim(self) -> None:
        self.drain()
        with on_gpu(self.index), self._lock:
            checked(cu.cuMemPoolTrimTo(self._handle, 0))

    def _reclaim_shared(self) -> None:
        """Any stream may still be using what another library had, so the default one follows them all."""
        if not (count := len(self.dropped_shared)):
            return
        if driver_version() < _RECORDS_CONTEXTS_FROM:
            checked(cu.cuCtxSynchronize())
        else:
            event = recorded(DEFAULT_STREAM)
            checked(cu.cuCtxRecordEvent(checked(cu.cuCtxGetCurrent()), event))
            checked(cu.cuStreamWaitEvent(DEFAULT_STREAM, event, 0))
            checked(cu.cuEventDestroy(event))
        self.dropped.extend([self.dropped_shared.popleft() for _ in range(count)])

    def _give_back(self) -> None:
        while self.dropped:
            address, loan = self.dropped.popleft()
            if loan is None:
                checked(cu.cuMemFreeAsync(address, DEFAULT_STREAM))
            else:  # its producer would reuse it at once, whatever our kernels are still reading
                self._held.append((recorded(DEFAULT_STREAM), loan))
        self._let_go()

    def _let_go(self) -> None:
        while self._held and cu.cuEventQuery(self._held[0][0])[0] != cu.CUresult.CUDA_ERROR_NOT_READY:
            checked(cu.cuEventDestroy(self._held.pop(0)[0]))


_pools: dict[int, Pool] = {}


def pool_of(index: int) -> Pool:
    return _pools.get(index) or _pools.setdefault(index, Pool(index))
