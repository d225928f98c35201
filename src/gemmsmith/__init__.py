"""Exact 8-bit and fused float batched matrix multiplication, with the same integer bits on every CPU and GPU."""

import typing

from gemmsmith import activations, stages
from gemmsmith.api.finish import finish
from gemmsmith.api.matmul import Plan, matmul, validate
from gemmsmith.api.operands import PackedLhs, PackedRhs
from gemmsmith.api.packing import choose_layouts, pack_lhs, pack_rhs, unpack
from gemmsmith.api.quantize import quantize
from gemmsmith.api.quantized import Quantized, Requantize
from gemmsmith.api.sites import devices
from gemmsmith.api.sites import find_device as device
from gemmsmith.api.transfer import to_device, to_numpy
from gemmsmith.backend import Device
from gemmsmith.epilogue import rounding as _rounding
from gemmsmith.errors import DeviceError
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.packing import LhsLayout, RhsLayout

ROUNDINGS = tuple(_rounding.ROUNDINGS)

__all__ = [
    "ROUNDINGS",
    "Blocks",
    "Device",
    "DeviceError",
    "LhsLayout",
    "PackedLhs",
    "PackedRhs",
    "Plan",
    "Quantized",
    "Requantize",
    "RhsLayout",
    "activations",
    "choose_layouts",
    "device",
    "devices",
    "finish",
    "matmul",
    "pack_lhs",
    "pack_rhs",
    "quantize",
    "stages",
    "to_device",
    "to_numpy",
    "tune",
    "unpack",
    "validate",
]

if typing.TYPE_CHECKING:
    from gemmsmith.tuning import tune
else:

    def __getattr__(name: str) -> object:
        """The tuner takes as long to import as all the rest."""
        if name != "tune":
            raise AttributeError(f"module 'gemmsmith' has no attribute {name!r}")
        from gemmsmith.tuning import tune

        return tune

    def __dir__() -> list[str]:
        return [*globals(), "tune"]
