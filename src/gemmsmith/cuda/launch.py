"""Launching a run. Its arguments stay in one buffer, where a call rewrites only addresses and scalars."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from gemmsmith.backend import Native
from gemmsmith.cuda.card import Card
from gemmsmith.cuda.tensor_maps import Descriptor
from gemmsmith.cuda_runtime.driver import checked, cu, on_gpu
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


class Launcher:
    """Takes a launch's arrays as numbers: the address of each, or the value of a host scalar."""

    def __init__(self, card: Card, run: Run):
        source, self._index = run.source, card.index
        self._function, self._config, self._stream = card.function(source), _configured(card, run), 0
        self._lock = threading.Lock()
        taken = [run.arrays[index] for index in (*source.pointers, *source.scalars)]
        self._pick = itemgetter(*taken) if len(taken) > 1 else itemgetter(slice(taken[0], taken[0] + 1))
        with on_gpu(card.index):
            self._maps = [(Descriptor(each), run.arrays[x]) for each, x in zip(run.maps, source.maps, strict=True)]

        # The addresses, then the struct of the call, whose offsets stay 0, and then the struct of sizes.
        count = len(source.pointers)
        changing = struct.Struct(f"{count}Q{count * _ADDRESS_BYTES}x{source.call_format[count:]}")
        self._write = changing.pack_into
        self._buffer = ctypes.create_string_buffer(bytes(changing.size) + struct.pack(f"{len(run.sizes)}q", *run.sizes))
        start = ctypes.addressof(self._buffer)
        places = [each.address for each, _ in self._maps]
        places += [start + index * _ADDRESS_BYTES for index in range(count + 1)] + [start + changing.size]
        self._places = (ctypes.c_void_p * len(places))(*places)
        self._arguments = ctypes.addressof(self._places)

    def __call__(self, numbers: Sequence[Native], stream: int) -> None:
        with self._lock:
            self._write(self._buffer, 0, *self._pick(numbers))
            if stream != self._stream:
                self._config.hStream = self._stream = stream
            # Asking which context is current would cost every call what this costs the few that are elsewhere.
            if status := self._launch(numbers):
                if status in _WRONG_CONTEXT:
                    with on_gpu(self._index):
                        status = self._launch(numbers)
                checked((status,))

    def _launch(self, numbers: Sequence[Native]) -> Any:
        for tensor_map, index in self._maps:
            if status := tensor_map.point_at(numbers[index]):
                return cu.CUresult(status)
        return cu.cuLaunchKernelEx(self._config, self._function, self._arguments, 0)[0]
