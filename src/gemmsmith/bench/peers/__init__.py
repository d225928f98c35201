"""The other libraries. Each is imported only when it is about to be timed."""

from __future__ import annotations

from importlib.util import find_spec

import gemmsmith as gs
from gemmsmith.bench.contender import Entry
from gemmsmith.bench.peers import numpy_blas
from gemmsmith.bench.torch_support import torch_has_cuda, torch_shares


def installed_peers(device: gs.Device, *, max_autotune: bool = False) -> list[Entry]:
    """The peers that run on the same kind of hardware as `device`."""
    return _gpu_peers(device, max_autotune) if device.is_gpu else _cpu_peers()


def _cpu_peers() -> list[Entry]:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        return [numpy_blas.ENTRY]
    from gemmsmith.bench.peers import onnx_runtime

    return [onnx_runtime.ENTRY, numpy_blas.ENTRY]


def _gpu_peers(device: gs.Device, max_autotune: bool) -> list[Entry]:
    if not torch_has_cuda():
        return []
    from gemmsmith.bench.peers import pytorch

    # An OpenCL device does not say which CUDA device it is.
    return pytorch.entries(device.name if torch_shares(device) else "cuda", max_autotune)
