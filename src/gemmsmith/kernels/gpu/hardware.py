"""What a GPU can do, as far as the choice of kernels depends on it."""

from __future__ import annotations

from dataclasses import dataclass

from gemmsmith.backend import Peaks
from gemmsmith.kernels.gpu.target import Target

_RESERVED_BYTES = 1024  # of local memory, for each group


@dataclass(frozen=True)
class Gpu:
    target: Target
    units: int
    max_threads: int  # in a group
    local_bytes: int  # for a group
    has_fast_local_memory: bool
    has_float64: bool
    peaks: Peaks | None = None
    has_warpgroups: bool = False  # `wgmma`, with the copy engine and clusters

    def room(self, residents: int) -> int:
        """The local memory for each of this many groups on a compute unit."""
        return (self.local_bytes + _RESERVED_BYTES) // residents - _RESERVED_BYTES

    @property
    def group_size(self) -> int:
        """For kernels that work at any size."""
        return min(256, 1 << self.max_threads.bit_length() - 1)
