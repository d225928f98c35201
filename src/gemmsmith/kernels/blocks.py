"""The config of the register-blocked GPU kernel."""

from dataclasses import dataclass

MAX_BLOCK = 32
RESHAPES = ("neither", "rhs", "both")


@dataclass(frozen=True)
class Blocks:
    """Each work-item computes m0 × n0 results in registers, k0 steps of K at a time.

    A work-group is `down` × `across` work-items, or if both are 0, what suits the product. `reshape` names the plain
    operands that each call packs into these blocks first.
    """

    m0: int
    n0: int
    k0: int
    down: int = 0
    across: int = 0
    reshape: str = "neither"

    def __post_init__(self) -> None:
        for name in ("m0", "n0", "k0", "down", "across"):
            size = getattr(self, name)
            if type(size) is not int:
                raise TypeError(f"Blocks' {name} is {size!r}; pass an int")
            if name.endswith("0") and not 1 <= size <= MAX_BLOCK:
                raise ValueError(f"Blocks' {name} is {size}; use 1 to {MAX_BLOCK}")
        if min(self.down, self.across) < 1 and (self.down or self.across):
            raise ValueError(f"Blocks' work-group is {self.down} × {self.across}; make both positive, or both 0")
        if self.reshape not in RESHAPES:
            raise ValueError(f"Blocks' reshape is {self.reshape!r}; use one of {', '.join(map(repr, RESHAPES))}")
