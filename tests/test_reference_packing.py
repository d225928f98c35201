"""The reference's packed layouts, against buffers worked out without it."""

from types import SimpleNamespace

import numpy as np
import pytest

from gemmsmith import reference


def layout(interleave, transpose, as_3d=False, block=2, k0=2, group=2):
    sizes = {"m0": block, "n0": block, "k0": k0, "v0": group, "h0": group}
    return SimpleNamespace(**sizes, interleave=interleave, transpose=transpose, as_3d=as_3d)


@pytest.mark.parametrize(
    ("interleave", "transpose", "as_lhs", "as_rhs"),
    [
        (False, False, "1245780030609000", "1245306078009000"),
        (True, False, "1278450030906000", "1230456078900000"),
        (False, True, "1425708036009000", "1425360070809000"),
        (True, True, "1470258036900000", "1436250070908000"),
    ],
)
def test_three_by_three(interleave, transpose, as_lhs, as_rhs):
    matrix = np.arange(1, 10).reshape(3, 3)
    assert reference.pack_lhs(matrix, layout(interleave, transpose)).tolist() == [list(map(int, as_lhs))]
    assert reference.pack_rhs(matrix, layout(interleave, transpose)).tolist() == [list(map(int, as_rhs))]


@pytest.mark.parametrize(
    ("interleave", "transpose", "order"),
    [(False, False, "rsgij"), (True, False, "rsigj"), (False, True, "rsgji"), (True, True, "rsjgi")],
)
def test_whole_blocks_are_a_permutation_of_axes(interleave, transpose, order):
    a = np.arange(2 * 30 * 28, dtype=np.int16).reshape(2, 30, 28)
    expected = np.einsum(f"zrgisj->z{order}", a.reshape(2, 2, 5, 3, 7, 4)).reshape(2, 2, -1)
    sizes = {"block": 3, "k0": 4, "group": 5}
    for packed in (
        reference.pack_lhs(a, layout(interleave, transpose, **sizes)),
        reference.pack_lhs(a.reshape(2, 3, 10, 28), layout(interleave, transpose, as_3d=True, **sizes)),
        reference.pack_rhs(a.mT, layout(interleave, not transpose, **sizes)),
    ):
        np.testing.assert_array_equal(packed, expected, strict=True)
