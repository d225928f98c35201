"""One GPU: what it can do, and the kernels that are loaded on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from gemmsmith import cache
from gemmsmith.backend import Peaks
from gemmsmith.cuda import compiler
from gemmsmith.cuda_runtime.driver import attribute, checked, cu, driver_version, on_gpu
from gemmsmith.kernels.gpu.frame import KERNEL_NAME, Source
from gemmsmith.kernels.gpu.hardware import TENSOR_CORE_RATES, Gpu, nvidia_rates
from gemmsmith.kernels.gpu.target import CUDA, HOPPER_CAPABILITY, nvidia_target

_LAUNCH_CYCLES = 1000


def describe(capability: tuple[int, int], units: int, local_bytes: int) -> Gpu:
    target = nvidia_target(CUDA, capability)
    rates = nvidia_rates(capability) | {"launch_cycles": _LAUNCH_CYCLES}
    return Gpu(target, units, 1024, local_bytes, True, True, has_warpgroups=capability == HOPPER_CAPABILITY, **rates)


class Card:
    """Making one opens no context."""

    def __init__(self, index: int):
        read = partial(attribute, index)
        self.index = index
        self.description = checked(cu.cuDeviceGetName(256, index)).partition(b"\0")[0].decode()
        self.capability = read("COMPUTE_CAPABILITY_MAJOR"), read("COMPUTE_CAPABILITY_MINOR")
        units, hertz = read("MULTIPROCESSOR_COUNT"), 1e3 * read("CLOCK_RATE")
        bandwidth = 2e3 * read("MEMORY_CLOCK_RATE") * read("GLOBAL_MEMORY_BUS_WIDTH") / 8  # two transfers a cycle
        self.gpu, self.peaks = describe(self.capability, units, read("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")), None
        if bandwidth and hertz:
            self.gpu = replace(self.gpu, bytes_per_cycle=bandwidth / hertz / units)
            if self.capability in TENSOR_CORE_RATES:
                self.peaks = Peaks(2 * TENSOR_CORE_RATES[self.capability] * units * hertz, bandwidth)

    @property
    def starts_kernels_early(self) -> bool:
        return self.capability >= HOPPER_CAPABILITY

    def function(self, source: Source) -> Any:
        compiler.require_driver_for_compiler(driver_version())

        def load(binary: bytes) -> Any:
            with on_gpu(self.index):
                function = checked(cu.cuModuleGetFunction(checked(cu.cuModuleLoadData(binary)), KERNEL_NAME.encode()))
                most_local = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(cu.cuFuncSetAttribute(function, most_local, source.local_bytes))
            return function

        return self.compiled(source, load, owner=self)

    def compiled(self, source: Source, load: Callable[[bytes], Any], owner: object) -> Any:
        options = compiler.options_for(self.capability)

        def build() -> bytes:
            return compiler.compile_source(source.text, options)[0]

        return cache.kernel(
            source.text, " ".join(options), "NVRTC {}.{}".format(*compiler.version()), build, load, owner
        )
