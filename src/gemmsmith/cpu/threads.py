"""The Python half of the thread pool: starting workers, and letting them sleep."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from gemmsmith.backend import Launch
from gemmsmith.cache import once
from gemmsmith.cores import core_count
from gemmsmith.cpu.jit import addresses, host_target
from gemmsmith.errors import DeviceError
from gemmsmith.kernels.cpu import pool

# Only the pages that a kernel touches take memory.
SCRATCH_BYTES = 4 << 20

# Kernels read addresses straight from a tuple of arrays, because asking NumPy for one costs more than a small
# product. Items follow a tuple's fixed part, and the data pointer is the first field of NumPy's public struct.
_TUPLE_ITEMS_OFFSET, _ARRAY_DATA_OFFSET = tuple.__basicsize__, object.__basicsize__


def aligned_bytes(size: int) -> np.ndarray:
    """Uninitialised memory that starts on a cache line."""
    memory = np.empty(size + pool.SPACING, np.uint8)
    return memory[-memory.ctypes.data % pool.SPACING :][:size]


@cache
def thread_count() -> int:
    if given := os.environ.get("GEMMSMITH_NUM_THREADS"):
        if not given.isdecimal() or int(given) < 1:
            raise ValueError(f"GEMMSMITH_NUM_THREADS is {given!r}; set it to a positive whole number")
        return int(given)
    return core_count()


class _Scratch(threading.local):
    def __init__(self) -> None:
        pages = mmap.mmap(-1, SCRATCH_BYTES, access=mmap.ACCESS_COPY)  # a forked child gets its own
        with suppress(AttributeError, OSError):  # where there are huge pages, one touch would take 2 MB
            pages.madvise(mmap.MADV_NOHUGEPAGE)
        # A call that is passed this keeps the pages, even if the interpreter is shutting down meanwhile.
        self.memory = (ctypes.c_char * SCRATCH_BYTES).from_buffer(pages)


def _check_object_layout() -> None:
    probe = (np.empty(1),)
    item = ctypes.c_size_t.from_address(id(probe) + _TUPLE_ITEMS_OFFSET).value
    if item != id(probe[0]) or ctypes.c_size_t.from_address(item + _ARRAY_DATA_OFFSET).value != probe[0].ctypes.data:
        raise DeviceError("the CPU backend needs a 64-bit CPython")


def _yield_function() -> int:
    """The address of the system's call to let another thread have this core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Pool:
    def __init__(self) -> None:
        _check_object_layout()
        target = host_target()
        source = pool.pool_source(target, _TUPLE_ITEMS_OFFSET, _ARRAY_DATA_OFFSET)
        run, serve = addresses(source, target, ("run", "serve"))
        # Both release the GIL.
        pointer = ctypes.c_void_p
        self._run = ctypes.CFUNCTYPE(None, pointer, ctypes.py_object, pointer, pointer)(run)
        self._serve = ctypes.CFUNCTYPE(None, pointer, pointer, ctypes.c_int64)(serve)
        self._state = aligned_bytes(pool.COUNTERS + thread_count() * pool.SPACING).view(np.uint64)
        self._state_address = pointer(self._state.ctypes.data)
        self._scratch = _Scratch()
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._state[:] = 0
        self._state[pool.YIELD_FUNCTION // 8] = _yield_function()
        self._alarms: list[threading.Lock] = []
        self._hiring = threading.Lock()

    def _work(self, thread: int, alarm: threading.Lock) -> None:
        # An alarm that is released during a turn buys one more, so no wake-up is lost.
        while alarm.acquire():
            self._serve(self._state_address, self._scratch.memory, thread)

    def _hire(self, workers: int) -> None:
        with self._hiring:
            while len(self._alarms) < workers:
                thread, alarm = len(self._alarms) + 1, threading.Lock()
                with suppress(RuntimeError):  # if no thread can be started, the others do its share
                    threading.Thread(target=self._work, args=(thread, alarm), name="gemmsmith", daemon=True).start()
                self._alarms.append(alarm)

    def launcher(self, table: Sequence[int], threads: int) -> Launch:
        """Runs the kernel that a table of fields describes."""
        fields = (ctypes.c_int64 * len(table))(*table)
        run, scratch, state, workers = self._run, self._scratch, self._state_address, threads - 1

        def shared(arrays: tuple[np.ndarray, ...]) -> None:
            if len(self._alarms) < workers:
                self._hire(workers)
            for alarm in self._alarms[:workers]:
                if alarm.locked():
                    with suppress(RuntimeError):  # another caller was first
                        alarm.release()
            run(fields, arrays, scratch.memory, state)

        return shared if workers else lambda arrays: run(fields, arrays, scratch.memory, state)


@once
def shared_pool() -> Pool:
    return Pool()
