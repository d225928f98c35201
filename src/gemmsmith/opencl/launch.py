"""Enqueueing a schedule's kernels."""

from __future__ import annotations

import struct
import threading
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from gemmsmith.backend import Launch, Native
from gemmsmith.dtypes import DType
from gemmsmith.kernels.gpu.frame import KERNEL_NAME
from gemmsmith.kernels.gpu.runs import Run
from gemmsmith.opencl.memory import Memory
from gemmsmith.opencl.programs import build, driver_errors, translated


class Enqueuer:
    """One run, with a kernel object of its own."""

    def __init__(self, queue: cl.CommandQueue, run: Run):
        source = run.source
        with driver_errors():
            self._kernel = cl.Kernel(build(queue, source.text), KERNEL_NAME)
        # Left to guess an argument's type, PyOpenCL takes longer than the launch does.
        self._kernel.set_scalar_arg_dtypes([None] * len(source.pointers) + [np.dtype(np.void)] * 2)
        self._queue, self._lock = queue, threading.Lock()
        self._grid, self._group = (run.groups * source.threads,), (source.threads,)
        self._pointers = [run.arrays[index] for index in source.pointers]
        self._scalars = [run.arrays[index] for index in source.scalars]
        self._outputs = run.arrays[: source.outputs]
        self._pack = struct.Struct(source.call_format).pack
        self._sizes = struct.pack(f"{len(run.sizes)}q", *run.sizes)

    def __call__(self, arrays: Sequence[Native]) -> None:
        buffers, call, waits = [], [], []
        for index in self._pointers:
            array = arrays[index]
            buffers.append(array.base_data)
            call.append(array.offset)
            waits += array.events
        for index in self._scalars:
            call.append(arrays[index].item())
        try:
            with self._lock:
                self._kernel.set_args(*buffers, self._pack(*call), self._sizes)
                done = cl.enqueue_nd_range_kernel(self._queue, self._kernel, self._grid, self._group, None, waits)
        except cl.Error as error:
            raise translated(error) from error
        for index in self._outputs:
            arrays[index].events[:] = (done,)  # it follows the events that were there


def launcher(memory: Memory, runs: Sequence[Run], scratch: Sequence[tuple[int, DType]]) -> Launch:
    enqueuers = [Enqueuer(memory.queue, run) for run in runs]
    if len(enqueuers) == 1:
        return enqueuers[0]

    def launch(arrays: tuple[Native, ...]) -> None:
        arrays += tuple([memory.empty((size,), dtype) for size, dtype in scratch])
        for enqueue in enqueuers:
            enqueue(arrays)

    return launch
