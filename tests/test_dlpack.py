"""Arrays of a library that the package knows only through DLPack."""

from types import SimpleNamespace

import numpy as np
from support import Producer, assert_same_bits, every_layout, operands, quantized_operands, requantize_for

import gemmsmith as gs
from gemmsmith import reference


class StandardArray(Producer):
    """Also says how to make an array of its kind, as the array API standard has it."""

    def __array_namespace__(self, api_version=None):
        return SimpleNamespace(from_dlpack=lambda x, **_: StandardArray(np.from_dlpack(x)))


@every_layout
def test_operands(layout):
    a, b = operands(19, 37, 21, layout=layout)
    assert_same_bits(np.from_dlpack(gs.matmul(Producer(a), Producer(b))), reference.matmul(a, b))


def test_the_result_has_the_kind_of_the_operands():
    a, b = quantized_operands(19, 37, 21)
    wrapped = (gs.Quantized(StandardArray(q.data), q.scale, q.zero_point) for q in (a, b))
    result = gs.matmul(*wrapped, requantize=requantize_for(37)).data
    assert isinstance(result, StandardArray)
    assert_same_bits(np.from_dlpack(result), reference.matmul(a, b, requantize=requantize_for(37)))


def test_out_is_written_in_place():
    a, b = operands(19, 37, 21)
    memory = np.zeros((19, 21), np.int32)
    out = Producer(memory)
    assert gs.matmul(Producer(a), Producer(b), out=out) is out
    assert_same_bits(memory, reference.matmul(a, b))
