"""What the configs of kernels share."""

from __future__ import annotations

from collections.abc import Collection, Mapping


class KernelConfig:
    """With `swapped`, a kernel computes `b.mT @ a.mT`."""

    swapped: bool = False

    def oriented[Each](self, of_a: Each, of_b: Each) -> tuple[Each, Each]:
        """From the order of the product's operands to the kernel's, or back."""
        return (of_b, of_a) if self.swapped else (of_a, of_b)

    def check_choices(self, choices: Mapping[str, Collection[int]]) -> None:
        for name, allowed in choices.items():
            value = getattr(self, name)
            if type(value) is not int or value not in allowed:
                listed = ", ".join(map(str, allowed))
                raise ValueError(f"{type(self).__name__}'s {name} is {value!r}; use one of {listed}")
