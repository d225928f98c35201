"""The OpenCL backend, on PyOpenCL."""

from gemmsmith.kernels.gpu.choice import Portable, Way
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.opencl.descriptions import BIFROST, MIDGARD
from gemmsmith.opencl.device import OpenClDevice, default_devices, described_as, device_of_queue

__all__ = [
    "BIFROST",
    "MIDGARD",
    "FewRows",
    "OpenClDevice",
    "Portable",
    "Tiled",
    "Way",
    "default_devices",
    "described_as",
    "device_of_queue",
]
