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


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def span(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """The bytes that an array with elements covers, counted from its first element."""
    reaches = [int(stride) * (int(size) - 1) for size, stride in zip(shape, strides, strict=True)]
    return sum(x for x in reaches if x < 0), sum(x for x in reaches if x > 0) + itemsize
