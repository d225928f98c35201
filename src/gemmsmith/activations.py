"""Activations. Those without parameters can also be given by name."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import ClassVar

import numpy as np

from gemmsmith.epilogue.output import ActivationStage, clamp_stage
from gemmsmith.parameters import NO_PARAMETERS, Parameters

__all__ = ["Activation", "Clamp"]


@dataclass(frozen=True)
class Activation:
    """An epilogue stage, with the float32 numbers that it reads when the kernel runs."""

    stage: ClassVar[ActivationStage | None] = None
    parameters: Parameters = field(default=NO_PARAMETERS, init=False, repr=False, compare=False)

    def _bind(self, **numbers: float) -> None:
        for name, number in numbers.items():
            if not isinstance(number, Real):
                raise TypeError(f"{type(self).__name__}'s {name} is {number!r}; pass a number")
            if math.isnan(number):
                raise ValueError(f"{type(self).__name__}'s {name} is NaN; pass a number or an infinity")
        with np.errstate(over="ignore"):
            arrays = {name: np.array(number, np.float32) for name, number in numbers.items()}
        object.__setattr__(self, "parameters", Parameters.of(arrays))


@dataclass(frozen=True)
class Clamp(Activation):
    """`min(max(x, low), high)`, with limits in real units."""

    low: float
    high: float
    stage = staticmethod(clamp_stage)

    def __post_init__(self) -> None:
        self._bind(low=self.low, high=self.high)
        if self.low > self.high:
            raise ValueError(f"Clamp's low is {self.low}, above its high of {self.high}; swap them")


_IDENTITY = Activation()
_NAMED = {"identity": _IDENTITY, "relu": Clamp(0, math.inf), "relu6": Clamp(0, 6)}


def resolve(given: str | Activation | None) -> Activation:
    if given is None:
        return _IDENTITY
    if isinstance(given, Activation):
        return given
    if not isinstance(given, str):
        raise TypeError(f"activation is {given!r}; pass a name or an object from gemmsmith.activations")
    if given not in _NAMED:
        raise ValueError(f"activation is {given!r}; use one of {', '.join(_NAMED)}, or a Clamp")
    return _NAMED[given]
