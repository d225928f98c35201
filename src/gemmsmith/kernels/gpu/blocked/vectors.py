"""Moving runs of neighbouring elements between memory and registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd

from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.code import UNSIGNED, Code, Element, elements_of

WORD = 4


def natural_alignment(run_bytes: int) -> int:
    """Of runs that lie a whole number of runs apart."""
    return gcd(run_bytes, CHUNK)


def _pieces(size: int, count: int, widest: int) -> Iterator[tuple[int, int]]:
    """The first element and the length of each vector that a run is moved in."""
    first = 0
    while first < count:
        width = min(1 << (size * (count - first)).bit_length() - 1, widest)
        length = width // size if width >= WORD else 1
        yield first, length
        first += length


def read_run(code: Code, address: str, size: int, count: int, is_aligned: bool) -> list[Element]:
    """`is_aligned` promises the run's natural alignment."""
    elements: list[Element] = []
    for first, length in _pieces(size, count, natural_alignment(size * count) if is_aligned else CHUNK):
        start, type_ = f"{address} + {first * size}", UNSIGNED[size * length]
        if is_aligned or length == 1:
            elements += code.read_bits("GLOBAL", start, size, length)
        else:
            held = code.let(type_, "held", f"LOAD_VECTOR({type_}, {length}, {UNSIGNED[size]}, {start})")
            elements += elements_of(held, size, length)
    return elements


def write_run(code: Code, address: str, elements: Sequence[Element], is_aligned: bool) -> None:
    size, count = elements[0].size, len(elements)
    for first, length in _pieces(size, count, natural_alignment(size * count) if is_aligned else size):
        type_, words = UNSIGNED[size * length], words_of(code, elements[first : first + length])
        value = words[0] if len(words) == 1 else f"VECTOR({type_})({', '.join(words)})"
        code(f"*(GLOBAL {type_} *)({address} + {first * size}) = {value};")


def words_of(code: Code, elements: Sequence[Element]) -> list[str]:
    """Packed into uints, the first lowest, and padded with zeros."""
    size = elements[0].size
    groups = (list(elements[first : first + WORD // size]) for first in range(0, len(elements), WORD // size))
    return [_word_of(code, group) for group in groups]


def _word_of(code: Code, elements: list[Element]) -> str:
    word, _, size = elements[0]
    if elements == elements_of(word, size, WORD // size):
        return word
    return code.let("uint", "word", " | ".join(f"{x.bits} << {8 * size * index}" for index, x in enumerate(elements)))
