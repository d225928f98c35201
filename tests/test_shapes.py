"""Shapes as in `numpy.matmul`, and every way that NumPy can lay an operand out."""

import numpy as np
import pytest
from support import check, operands, quantized, quantized_operands, random_bias, random_bytes, requantize_for

import gemmsmith as gs

BROADCASTS = [
    ((3, 9, 20), (3, 20, 7)),
    ((3, 9, 20), (20, 7)),
    ((9, 20), (3, 20, 7)),
    ((1, 9, 20), (1, 1, 20, 7)),
    ((3, 1, 9, 20), (4, 20, 7)),
    ((2, 3, 9, 20), (2, 1, 20, 7)),
    ((2, 1, 3, 1, 2, 1, 9, 20), (1, 2, 1, 3, 1, 2, 20, 7)),
    ((2, 1) * 5 + (2, 3), (1, 2) * 5 + (3, 2)),
]
VECTORS = [((20,), (20,)), ((20,), (20, 7)), ((9, 20), (20,)), ((20,), (2, 3, 20, 7)), ((2, 3, 9, 20), (20,))]
EMPTY = [
    ((0, 20), (20, 7)),
    ((9, 20), (20, 0)),
    ((9, 0), (0, 7)),
    ((0, 0), (0, 0)),
    ((0,), (0,)),
    ((0, 9, 20), (20, 7)),
    ((3, 1, 9, 20), (0, 20, 7)),
    ((3, 9, 0), (0, 7)),
]


def unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder())


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def padded(array):
    return np.pad(array, 3, constant_values=77)[(slice(3, -3),) * array.ndim]


VIEWS = {
    "padded": padded,
    "padded and transposed": lambda x: padded(x.mT.copy()).mT,
    "every other row": lambda x: x.repeat(2, -2)[..., ::2, :],
    "every third column": lambda x: x.repeat(3, -1)[..., ::3],
    "reversed rows": lambda x: x[..., ::-1, :],
    "reversed columns": lambda x: x[..., ::-1],
    "reversed batch": lambda x: x[::-1],
    "batch innermost": np.asfortranarray,
    "batch between rows and columns": lambda x: x.swapaxes(0, 1).copy().swapaxes(0, 1),
    "broadcast batch": lambda x: np.broadcast_to(x[:1], x.shape),
    "broadcast row": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "broadcast column": lambda x: np.broadcast_to(x[..., :1], x.shape),
    "broadcast value": lambda x: np.broadcast_to(x[0, 0, 0], x.shape),
    "overlapping rows": lambda x: np.lib.stride_tricks.as_strided(x, strides=(x.strides[0], x.itemsize, x.itemsize)),
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": byte_swapped,
}
every_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


def shaped(shapes):
    return random_bytes(shapes[0], "uint8"), random_bytes(shapes[1], "int8", seed=1)


@pytest.mark.parametrize("shapes", BROADCASTS + VECTORS + EMPTY, ids=str)
def test_shapes_follow_numpy(device, shapes):
    a, b = shaped(shapes)
    assert check(a, b, device).shape == (a @ b).shape


@pytest.mark.parametrize("shapes", BROADCASTS + VECTORS + EMPTY, ids=str)
def test_parameters_and_bias_broadcast_with_their_operands(device, shapes):
    a, b = shaped(shapes)
    bias = random_bias((a @ b).shape[-1:])
    a, b = quantized(a, "row" if a.ndim > 1 else "tensor"), quantized(b, "column" if b.ndim > 1 else "tensor")
    check(a, b, device, bias=bias, requantize=requantize_for(20))


def test_an_empty_sum_leaves_the_bias(device):
    a, b = quantized_operands(9, 0, 7)
    bias = random_bias(7)
    assert np.all(check(a, b, device, bias=bias, out_dtype="int32") == bias)
    assert np.all(check(a, b, device, out_dtype="int32", out=np.ones((9, 7), np.int32)) == 0)


@pytest.mark.parametrize("shape", [(), (1,), (7,), (9, 1), (9, 7), (3, 1, 1), (2, 1, 1, 7), (2, 3, 9, 7)], ids=str)
def test_a_bias_broadcasts_to_the_result(device, shape):
    check(*operands(9, 20, 7, batch=(2, 3)), device, bias=random_bias(shape))


def test_a_bias_along_the_rows_of_shared_weights(device):
    """Merging the batch into M is tempting here, but the bias repeats for each matrix."""
    check(*shaped(((3, 9, 20), (20, 7))), device, bias=random_bias((9, 1)))


@every_view
def test_operand_views(device, view):
    a, b = operands(19, 37, 21, batch=(3,))
    check(view(a), b, device)
    check(a, view(b), device)
    check(view(a)[0, :1], view(b)[0], device)


@every_view
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_bias_views(device, view, dtype):
    check(*quantized_operands(19, 37, 21, batch=(3,)), device, bias=view(random_bias((3, 19, 21), dtype)))


@pytest.mark.parametrize("view", [unaligned, byte_swapped, padded, np.flip])
def test_parameter_views(device, view):
    a, b = quantized_operands(19, 37, 21, per=("row", "column"))
    viewed = gs.Quantized(a.data, view(a.scale), view(a.zero_point))
    assert np.array_equal(viewed.scale, view(a.scale))
    assert np.array_equal(viewed.zero_point, view(a.zero_point))
    check(viewed, b, device)


def test_strided_vectors(device):
    a, b = operands(19, 37, 21)
    check(a.ravel()[::19], b, device)
    check(a, b[::-1, 3], device)


def test_memory_mapped_arrays(device, tmp_path):
    a, b = operands(19, 37, 21)
    for name, array in (("a.npy", a), ("b.npy", b)):
        np.save(tmp_path / name, array)
    a, b = (np.load(tmp_path / name, mmap_mode="r") for name in ("a.npy", "b.npy"))
    check(a, b, device, out=np.memmap(tmp_path / "out", np.int32, "w+", shape=(19, 21)))


def test_the_highest_rank_that_numpy_has(device):
    a, b = operands(2, 3, 4, batch=(2,))
    result = gs.matmul(a.reshape(2, *[1] * 61, 2, 3), b, device=device)
    assert result.shape == (2, *[1] * 60, 2, 2, 4)
    assert (result.reshape(2, 2, 2, 4) == a[:, None].astype(int) @ b).all()
