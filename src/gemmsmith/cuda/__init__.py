"""The CUDA backend, on NVIDIA's Python bindings and NVRTC."""

from gemmsmith.cuda.device import CudaDevice, default_devices, device_of
from gemmsmith.cuda_runtime.array import Array
from gemmsmith.kernels.gpu.choice import Way
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.tiled import Tiled

__all__ = ["Array", "CudaDevice", "FewRows", "Hopper", "Tiled", "Way", "default_devices", "device_of"]
