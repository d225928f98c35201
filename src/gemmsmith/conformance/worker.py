"""A process that runs cases, and the handle by which its parent drives it."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np

import gemmsmith as gs
from gemmsmith.conformance.chunks import Bundle

# The workers already fill the cores. NumPy reads these as it is imported, so they are set before a worker starts.
_BLAS_THREADS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"
_LEAST_START_SECONDS = 120


class Broken(NamedTuple):
    """Why a bundle gave no results."""

    cause: str
    is_fatal: bool  # to the worker


Reply = list[str | None] | Broken


class Worker:
    """It first replies to an empty bundle, once its device works."""

    def __init__(self, device_name: str, timeout: float):
        context = multiprocessing.get_context("spawn")  # no driver survives a fork
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, device_name), daemon=True)
        with _one_blas_thread(), _ctrl_c_held(), theirs:
            self._process.start()
        self._timeout, self.deadline = timeout, time.monotonic() + max(timeout, _LEAST_START_SECONDS)
        self.running: Bundle = []
        self.waiting: deque[Bundle] = deque()

    def start_next(self) -> None:
        self.running, self.deadline = self.waiting.popleft(), time.monotonic() + self._timeout
        with suppress(OSError):  # `reply` finds that it has died
            self.connection.send((self.running[0].problem, [case.method for case in self.running]))

    def reply(self) -> Reply:
        """For when the connection is ready, or the deadline has passed."""
        try:
            if not self.connection.poll():
                return Broken("the worker timed out", True)
            reply: Reply = self.connection.recv()
        except (EOFError, OSError):
            self._process.join(self._timeout)
            code = self._process.exitcode or 0
            return Broken(f"the worker died: {signal.strsignal(-code) if code < 0 else f'exit status {code}'}", True)
        return reply

    def stop(self) -> None:
        self._process.kill()
        self.connection.close()

    def join(self) -> None:
        self._process.join()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    added = [name for name in _BLAS_THREADS if name not in os.environ]
    os.environ.update(dict.fromkeys(added, "1"))
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """A worker inherits the mask, and so prints no traceback if Ctrl-C comes while it is still importing."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # whose start would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end_with_parent() -> None:
    """A parent that is killed cannot stop a worker that hangs."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve(connection: Connection, device_name: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):  # the parent has gone
        connection.send(_trouble(device_name) or [])
        while True:
            problem, methods = connection.recv()
            try:
                reply = problem.faults(methods, methods[0].device(gs.device(device_name)))
            except Exception as error:
                reply = Broken(_described(error), is_fatal=_trouble(device_name) is not None)
            connection.send(reply)


def _trouble(device_name: str) -> Broken | None:
    """After a kernel's fault, some drivers refuse all further work in the process."""
    try:
        gs.to_numpy(gs.to_device(np.zeros(1, np.uint8), device_name))
    except Exception as error:
        return Broken(_described(error), is_fatal=True)
    return None


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
