"""Launching a run. Its arguments stay in one buffer, where a call rewrites only addresses and scalars."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from gemmsmith.cuda.card import Card
from gemmsmith.cuda.tensor_maps import Descriptor
from gemmsmith.cuda_runtime.driver import DEFAULT_STREAM, checked, cu, on_gpu
from gemmsmith.kernels.gpu.runs import Run

_ADDRESS_BYTES = 8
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
        source, count = run.source, len(run.source.pointers)
        with on_gpu(card.index):
            self.maps = [(Descriptor(each), run.arrays[x]) for each, x in zip(run.maps, source.maps, strict=True)]
        changing = struct.Struct(f"{count}Q{count * _ADDRESS_BYTES}x{source.call_format[count:]}")
        self._buffer = ctypes.create_string_buffer(bytes(changing.size) + struct.pack(f"{len(run.sizes)}q", *run.sizes))
        self.write = partial(changing.pack_into, memoryview(self._buffer), 0)
        start = ctypes.addressof(self._buffer)
        places = [each.address for each, _ in self.maps]
        places += [start + index * _ADDRESS_BYTES for index in range(count + 1)] + [start + changing.size]
        self._places = (ctypes.c_void_p * len(places))(*places)
        self.address = ctypes.addressof(self._places)


def launcher(card: Card, run: Run, current_stream: Callable[[], int]) -> Callable[[Sequence[Any]], None]:
    """Takes a launch's arrays as numbers: the address of each, or the value of a host scalar."""
    function, config, arguments = card.function(run.source), _configured(card, run), _Arguments(card, run)
    taken = [run.arrays[index] for index in (*run.source.pointers, *run.source.scalars)]
    pick = itemgetter(*taken) if len(taken) > 1 else itemgetter(slice(taken[0], taken[0] + 1))
    write, maps, launch_kernel = arguments.write, arguments.maps, cu.cuLaunchKernelEx
    lock, configured_stream = threading.Lock(), DEFAULT_STREAM

    def launch(numbers: Sequence[Any], is_retry: bool = False) -> None:
        nonlocal configured_stream
        stream, status = current_stream(), 0
        with lock:
            write(*pick(numbers))
            if stream != configured_stream:
                config.hStream = configured_stream = stream
            for descriptor, index in maps:
                status = status or descriptor.point_at(numbers[index])
            status = status or launch_kernel(config, function, arguments.address, 0)[0]
        if status:
            # Asking which context is current would slow every call for the sake of the few that are elsewhere.
            if is_retry or status not in _WRONG_CONTEXT:
                checked((cu.CUresult(status),))
            with on_gpu(card.index):
                launch(numbers, is_retry=True)

    return launch
