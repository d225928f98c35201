"""Arithmetic on sizes."""

from math import prod


def ceil_div(size: int, divisor: int) -> int:
    return -(-size // divisor)


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def power_of_two(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


def batch_strides(batch: tuple[int, ...], matrix_size: int) -> tuple[int, ...]:
    """Strides for matrices that lie one after another. An axis of size 1 gets 0, so that it broadcasts."""
    return tuple(prod(batch[axis + 1 :]) * matrix_size * (size > 1) for axis, size in enumerate(batch))
