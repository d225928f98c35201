"""The ways to compute a problem."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import gemmsmith as gs


def joined(*words: object) -> str:
    """A part of a case's name, from the words that are not empty or false."""
    return "-".join(str(word) for word in words if word)


@dataclass(frozen=True)
class Method:
    """With nothing set, the operands are plain and the device's own heuristic chooses."""

    lhs: gs.LhsLayout | None = None
    rhs: gs.RhsLayout | None = None
    blocks: gs.Blocks | None = None
    constant_b: bool = False  # packed in the device's own layout
    gpu: str | None = None  # the description that the heuristic is given: "midgard" or "bifrost"

    @cached_property
    def name(self) -> str:
        lhs, rhs, blocks = self.lhs, self.rhs, self.blocks
        name = joined(
            lhs and f"lhs{lhs.m0}x{lhs.k0}v{lhs.v0}{_flags(lhs)}",
            rhs and f"rhs{rhs.n0}x{rhs.k0}h{rhs.h0}{_flags(rhs)}",
            self._reads_image and "image",
            blocks and f"blocks{blocks.m0}x{blocks.n0}x{blocks.k0}",
            self.constant_b and "constant",
            self.gpu,
        )
        return name or "default"

    @cached_property
    def kernels(self) -> Hashable:
        """All that a kernel's text depends on. How blocks are grouped and interleaved is among its arguments."""
        lhs = self.lhs and (self.lhs.m0, self.lhs.k0, self.lhs.transpose)
        rhs = self.rhs and (self.rhs.n0, self.rhs.k0, self.rhs.transpose, self.rhs.image)
        return lhs, rhs, self.blocks, self.constant_b, self.gpu

    @property
    def _reads_image(self) -> bool:
        return self.rhs is not None and self.rhs.image

    def why_not_on(self, device: gs.Device) -> str | None:
        if self.gpu and not device.name.startswith("opencl"):
            return "only an OpenCL device can be described as a Mali GPU"
        if self._reads_image and not device.has_images:
            return "the device has no images"
        if self.blocks and device.name == "cpu":
            return "gs.Blocks is for GPU kernels"
        return None

    def device(self, real: gs.Device) -> gs.Device:
        if not self.gpu:
            return real
        from gemmsmith import opencl  # here, since it is slow to load

        return opencl.described_as(real, {"midgard": opencl.MIDGARD, "bifrost": opencl.BIFROST}[self.gpu])


def _flags(layout: gs.LhsLayout | gs.RhsLayout) -> str:
    return "i" * layout.interleave + "t" * layout.transpose
