"""The CPU backend: kernels compiled by llvmlite and run on a small thread pool."""

from gemmsmith.cpu.configs import Blocked, FewRows, Tiny
from gemmsmith.cpu.device import CpuDevice

__all__ = ["Blocked", "CpuDevice", "FewRows", "Tiny"]
