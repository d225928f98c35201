"""The config of the register-blocked GPU kernel."""

from dataclasses import dataclass

MAX_BLOCK = 32


@dataclass(frozen=True)
class Blocks:
    """Each work-item computes m0 × n0 results in registers, k0 steps of K at a time."""

    m0: int
    n0: int
    k0: int

    def __post_init__(self) -> None:
        for name, size in vars(self).items():
            if type(size) is not int:
                raise TypeError(f"Blocks' {name} is {size!r}; pass an int")
            if not 1 <= size <= MAX_BLOCK:
                raise ValueError(f"Blocks' {name} is {size}; use 1 to {MAX_BLOCK}")
