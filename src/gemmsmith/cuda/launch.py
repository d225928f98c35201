"""Launching a run. Its arguments stay in one buffer, where a call rewrites only addresses and scalars."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

from gemmsmith.cuda.card import Card
from gemmsmith.cuda.tensor_maps import Descriptor
from gemmsmith.cuda_runtime.driver import DEFAULT_STREAM, checked, cu, on_gpu
from gemmsmith.kernels.gpu.runs import Run

_ADDRESS_BYTES = 8
_UNSIGNED = {1: "B", 2: "H", 4: "I", 8: "Q"}
_WRONG_CONTEXT = (cu.CUresult.CUDA_ERROR_INVALID_CONTEXT, cu.CUresult.CUDA_ERROR_INVALID_HANDLE)


def _configured(card: Card, run: Run) -> Any:
    config, attributes, names = cu.CUlaunchConfig(), [], cu.CUlaunchAttributeID
    config.gridDimX, config.gridDimY, config.gridDimZ = run.groups, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = run.source.threads, 1, 1
    config.sharedMemBytes = run.source.local_bytes
    if card.starts_kernels_early:
        attributes.append(early := cu.CUlaunchAttribute())
        early.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
    if run.cluster > 1:
        attributes.append(cluster := cu.CUlaunchAttribute())
        cluster.id = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = run.cluster, 1, 1
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


class _Arguments:
    """The tensor maps, and a buffer: the addresses, the call's struct, whose offsets stay 0, and the sizes."""

    def __init__(self, card: Card, run: Run):
        self._card = card
        source, count = run.source, len(run.source.pointers)
        with on_gpu(card.index):
            self._maps = [(Descriptor(each), run.arrays[x]) for each, x in zip(run.maps, source.maps, strict=True)]
        scalars = "".join(_UNSIGNED[struct.calcsize(code)] for code in source.call_format[count:].removesuffix("0q"))
        changing = struct.Struct(f"{count}Q{count * _ADDRESS_BYTES}x{scalars}0q")
        self._buffer = ctypes.create_string_buffer(bytes(changing.size) + struct.pack(f"{len(run.sizes)}q", *run.sizes))
        taken = [run.arrays[index] for index in (*source.pointers, *source.scalars)]
        self._pick = itemgetter(*taken) if len(taken) > 1 else itemgetter(slice(taken[0], taken[0] + 1))
        self._pack = partial(changing.pack_into, memoryview(self._buffer), 0)
        start = ctypes.addressof(self._buffer)
        places = [each.address for each, _ in self._maps]
        places += [start + index * _ADDRESS_BYTES for index in range(count + 1)] + [start + changing.size]
        self._places = (ctypes.c_void_p * len(places))(*places)
        self.address = ctypes.addressof(self._places)

    def write(self, numbers: tuple[int, ...]) -> None:
        self._pack(*self._pick(numbers))
        for descriptor, index in self._maps:
            if status := descriptor.point_at(numbers[index]):
                _try_again(self._card, status, partial(descriptor.point_at, numbers[index]))


def launcher(card: Card, run: Run, current_stream: Callable[[], int]) -> Callable[[tuple[int, ...]], None]:
    """Takes a launch's arrays as numbers: the address of each, or the bits of a host scalar."""
    function, config, arguments = card.function(run.source), _configured(card, run), _Arguments(card, run)
    address, launch_kernel, lock = arguments.address, cu.cuLaunchKernelEx, threading.Lock()
    written: tuple[int, ...] = ()
    configured_stream = DEFAULT_STREAM

    def launch(numbers: tuple[int, ...]) -> None:
        nonlocal written, configured_stream
        with lock:
            if numbers != written:
                written = ()
                arguments.write(numbers)
                written = numbers
            if (stream := current_stream()) != configured_stream:
                config.hStream = configured_stream = stream
            if status := launch_kernel(config, function, address, 0)[0]:
                _try_again(card, status, lambda: launch_kernel(config, function, address, 0)[0])

    return launch


def _try_again(card: Card, status: int, call: Callable[[], int]) -> None:
    """Asking which context is current would slow every call, for the sake of the few that are made in another."""
    if status in _WRONG_CONTEXT:
        with on_gpu(card.index):
            status = call()
    checked((cu.CUresult(status),))
