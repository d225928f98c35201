"""Families of mobile GPUs, so that their kernels can be chosen and run on any OpenCL device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gemmsmith.kernels.gpu.dots import ARM_DOT, PORTABLE_DOT, Dot
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.opencl.programs import DRIVERS_LOCAL_BYTES


@dataclass(frozen=True)
class Description:
    """What a family's drivers report. The defaults hold for every Mali. `name` is only ever shown."""

    name: str
    units: int
    max_threads: int
    dot: Dot = PORTABLE_DOT
    has_float64: bool = False
    local_bytes: int = 32 << 10
    has_fast_local_memory: bool = False
    rounds_division: bool = False

    def within(self, real: Gpu) -> Gpu:
        """The described GPU, less what the real one cannot do."""
        rounds_division = self.rounds_division and real.target.rounds_division
        return replace(
            real.portable,
            target=replace(real.target.portable, dot=self.dot, rounds_division=rounds_division),
            units=self.units,
            max_threads=min(self.max_threads, real.max_threads),
            local_bytes=min(self.local_bytes - DRIVERS_LOCAL_BYTES, real.local_bytes),
            has_fast_local_memory=self.has_fast_local_memory,
            has_float64=self.has_float64 and real.has_float64,
        )


# A Mali-T860 MP4. Later families dropped float64.
MIDGARD = Description("Midgard", units=4, max_threads=256, has_float64=True)
# A Mali-G52 MP2, which cannot accumulate in its dot product. The first of the family have none at all.
BIFROST = Description("Bifrost", units=2, max_threads=384, dot=ARM_DOT)
