"""One GPU: what it can do, and the kernels that are loaded on it."""

from __future__ import annotations

from functools import partial
from typing import Any

from gemmsmith import cache
from gemmsmith.backend import Peaks
from gemmsmith.cuda import compiler
from gemmsmith.cuda_runtime.driver import attribute, checked, cu, on_gpu
from gemmsmith.kernels.gpu.frame import KERNEL_NAME, Source
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.target import CUDA, HOPPER_CAPABILITY, nvidia_target

# Operations on bytes that a multiprocessor does in a cycle, from NVIDIA's data sheets.
_OPERATIONS_A_CYCLE = {(7, 5): 2048, (8, 0): 4096, (8, 6): 2048, (8, 9): 2048, (9, 0): 8192, (12, 0): 2048}


def describe(capability: tuple[int, int], units: int, local_bytes: int, peaks: Peaks | None = None) -> Gpu:
    target = nvidia_target(CUDA, capability)
    return Gpu(target, units, 1024, local_bytes, True, True, peaks, has_warpgroups=capability == HOPPER_CAPABILITY)


class Card:
    """Making one opens no context."""

    def __init__(self, index: int):
        read = partial(attribute, index)
        self.index = index
        self.description = checked(cu.cuDeviceGetName(256, index)).partition(b"\0")[0].decode()
        self.capability = read("COMPUTE_CAPABILITY_MAJOR"), read("COMPUTE_CAPABILITY_MINOR")
        units, peaks = read("MULTIPROCESSOR_COUNT"), None
        if rate := _OPERATIONS_A_CYCLE.get(self.capability):
            transfers = 2e3 * read("MEMORY_CLOCK_RATE")
            peaks = Peaks(rate * units * 1e3 * read("CLOCK_RATE"), transfers * read("GLOBAL_MEMORY_BUS_WIDTH") / 8)
        self.gpu = describe(self.capability, units, read("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), peaks)

    @property
    def starts_kernels_early(self) -> bool:
        return self.capability >= HOPPER_CAPABILITY

    def function(self, source: Source) -> Any:
        options = compiler.options_for(self.capability)

        def load(binary: bytes) -> Any:
            with on_gpu(self.index):
                function = checked(cu.cuModuleGetFunction(checked(cu.cuModuleLoadData(binary)), KERNEL_NAME.encode()))
                most_local = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(cu.cuFuncSetAttribute(function, most_local, source.local_bytes))
            return function

        def build() -> bytes:
            return compiler.compile_source(source.text, options)[0]

        return cache.kernel(source.text, " ".join(options), compiler.version(), build, load, owner=self)
