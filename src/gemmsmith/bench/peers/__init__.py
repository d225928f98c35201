"""The other libraries. Each is imported only when it is about to be timed."""

from __future__ import annotations

from importlib.util import find_spec

import gemmsmith as gs
from gemmsmith.bench.contender import Entry
from gemmsmith.bench.peers import numpy_blas


def installed_peers(device: gs.Device, *, max_autotune: bool = False) -> list[Entry]:
    """The peers that run on the same kind of hardware as `device`."""
    return _gpu_peers(max_autotune) if device.is_gpu else _cpu_peers()


def _cpu_peers() -> list[Entry]:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        return [numpy_blas.ENTRY]
    from gemmsmith.bench.peers import onnx_runtime

    return [onnx_runtime.ENTRY, numpy_blas.ENTRY]


def _gpu_peers(max_autotune: bool) -> list[Entry]:
    if not find_spec("torch"):
        return []
    from gemmsmith.bench.peers import pytorch

    return pytorch.entries(max_autotune)
