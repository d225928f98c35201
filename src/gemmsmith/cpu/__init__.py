"""The CPU backend: kernels compiled by llvmlite and run on a small thread pool."""

from gemmsmith.cpu.device import CpuDevice
from gemmsmith.cpu.schedule import Blocked, FewRows, Tiny

__all__ = ["Blocked", "CpuDevice", "FewRows", "Tiny"]
