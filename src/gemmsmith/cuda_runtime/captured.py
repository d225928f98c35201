"""Host arrays that a graph's kernels read: their copies must last for as long as the graph does."""

from __future__ import annotations

import ctypes
import threading
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gemmsmith.cuda_runtime.driver import checked, cu, on_gpu

# A graph's end is signalled by releasing one of the interpreter's raw locks. The driver does that on a thread of
# its own, perhaps while Python is exiting, where a Python callback could hang.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value

_held: dict[int, tuple[int, int]] = {}  # by lock: a GPU and an address
_guard = threading.Lock()


class Captured(NamedTuple):
    """Memory that belongs to a graph, and that only its kernels touch."""

    address: int


@cache
def _side_stream(index: int) -> Any:
    return checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))


def drop_unused() -> None:
    """Let go of what belonged to graphs that are gone."""
    with _guard:
        for lock in [lock for lock in _held if _acquire(lock, 0)]:
            index, address = _held.pop(lock)
            _free_lock(lock)
            with on_gpu(index):
                checked(cu.cuMemFreeAsync(address, _side_stream(index)))


def upload_for_graph(host: np.ndarray, index: int, stream: int) -> Captured:
    """A dense array, copied now and not by each replay of the graph that `stream` is capturing."""
    drop_unused()
    with on_gpu(index):
        side, content = _side_stream(index), host.ravel("K").tobytes()
        address = int(checked(cu.cuMemAllocAsync(max(len(content), 1), side)))
        checked(cu.cuMemcpyHtoDAsync(address, content, len(content), side))
        checked(cu.cuStreamSynchronize(side))
        lock = _new_lock()
        _acquire(lock, 0)
        with _guard:
            _held[lock] = index, address
        no_waiting = cu.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        user_object = checked(cu.cuUserObjectCreate(lock, cu.CUhostFn(_RELEASE), 1, no_waiting))
        graph = checked(cu.cuStreamGetCaptureInfo(stream))[2]
        checked(
            cu.cuGraphRetainUserObject(graph, user_object, 1, cu.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        )
    return Captured(address)
