"""Exact 8-bit and fused float batched matrix multiplication, with the same integer bits on every CPU and GPU."""

import typing

from gemmsmith import activations, stages
from gemmsmith.api.finish import finish
from gemmsmith.api.matmul import Plan, matmul, validate
from gemmsmith.api.operands import PackedRhs, pack_rhs
from gemmsmith.api.quantize import quantize
from gemmsmith.api.quantized import Quantized, Requantize
from gemmsmith.api.sites import devices
from gemmsmith.api.sites import find_device as device
from gemmsmith.api.transfer import to_device, to_numpy
from gemmsmith.backend import Device
from gemmsmith.epilogue import rounding as _rounding
from gemmsmith.errors import DeviceError
from gemmsmith.kernels.blocks import Blocks

ROUNDINGS = tuple(_rounding.ROUNDINGS)

__all__ = [
    "ROUNDINGS",
    "Blocks",
    "Device",
    "DeviceError",
    "PackedRhs",
    "Plan",
    "Quantized",
    "Requantize",
    "activations",
    "device",
    "devices",
    "finish",
    "matmul",
    "pack_rhs",
    "quantize",
    "stages",
    "to_device",
    "to_numpy",
    "tune",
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
