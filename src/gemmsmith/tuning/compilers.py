"""Compiling GPU kernels in helper processes, which leave them in the disk cache.

Threads would not do, since OpenCL compilers take one at a time. Nor would `multiprocessing`, which runs the caller's
script again or forks a process that has a GPU open. This module, run as a script, is a helper.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from queue import Empty, SimpleQueue

import gemmsmith as gs
from gemmsmith.cores import core_count
from gemmsmith.kernels.gpu.device import GpuDevice
from gemmsmith.kernels.gpu.frame import Source

# Each may hold a context of some hundred megabytes on the GPU. With a few cores they would not repay their start.
_MOST_HELPERS, _LEAST_CORES = 16, 4


def helper_count() -> int:
    cores = core_count()
    return min(cores, _MOST_HELPERS) if cores >= _LEAST_CORES else 0


class Compilers:
    """Helpers start when first needed. Whatever they fail to compile, the caller compiles later, or fails to."""

    def __init__(self, device: gs.Device):
        self.count = helper_count() if isinstance(device, GpuDevice) else 0
        self._command = [sys.executable, "-P", "-m", __name__, device.name]
        self._threads = ThreadPoolExecutor(max(self.count, 1))
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        self._asked: dict[str, Future[None]] = {}
        self._is_closed = False

    def compile(self, sources: Iterable[Source]) -> None:
        """Returns once all helpers are idle, so that none disturbs a timing."""
        wait([self._begin(source) for source in sources])

    def _begin(self, source: Source) -> Future[None]:
        if source.text not in self._asked:
            self._asked[source.text] = self._threads.submit(self._ask, source)
        return self._asked[source.text]

    def _ask(self, source: Source) -> None:
        try:
            helper = self._idle.get_nowait()
        except Empty:
            pipe, environment = subprocess.PIPE, os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            helper = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
            )
            self._helpers.append(helper)
        assert helper.stdin and helper.stdout
        if not self._is_closed:
            pickle.dump(source, helper.stdin)
            helper.stdin.flush()
            if helper.stdout.read(1):
                self._idle.put(helper)

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for helper in self._helpers:
            helper.kill()
        self._threads.shutdown()
        for helper in self._helpers:
            with suppress(OSError), helper:  # which closes its pipes, and waits for it
                helper.kill()


def _serve(name: str) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # compilers print
    device = gs.device(name)
    assert isinstance(device, GpuDevice)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr,attr-defined,unused-ignore]
        with suppress(gs.DeviceError):
            device.precompile(pickle.load(sys.stdin.buffer))
        os.write(replies, b".")


if __name__ == "__main__":
    _serve(sys.argv[1])
