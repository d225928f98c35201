"""Packing into ACL's layouts, and unpacking. The conformance grids cover every block size."""

import pickle

import numpy as np
import pytest
from floats import random_floats
from support import assert_same_bits, column_major, overwrite, quantized, random_bytes

import gemmsmith as gs
from gemmsmith import reference

LHS, RHS = gs.LhsLayout(3, 4, 2, True, False), gs.RhsLayout(4, 3, 2, False, False)


def random_bits(shape, dtype):
    """Of floats, these include signalling NaNs and subnormals."""
    size = np.dtype(dtype).itemsize
    return random_bytes((*shape[:-1], shape[-1] * size)).view(dtype)


def assert_same_bytes(actual, expected):
    actual = gs.to_numpy(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def check_packing(x, layout, device):
    name = "pack_lhs" if isinstance(layout, gs.LhsLayout) else "pack_rhs"
    host = gs.to_numpy(x)
    packed = getattr(gs, name)(x, layout, device=device)
    assert (packed.shape, packed.dtype, packed.layout) == (host.shape, host.dtype, layout)
    assert_same_bytes(packed.data, getattr(reference, name)(host, layout))
    assert_same_bytes(gs.unpack(packed), host)


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32"])
@pytest.mark.parametrize("transpose", [False, True])
def test_aligned_operands_move_as_vectors(device, dtype, transpose):
    x = random_bits((2, 48, 80), dtype)
    check_packing(x, gs.LhsLayout(4, 16, 5, True, transpose), device)
    check_packing(x, gs.RhsLayout(8, 4, 3, False, transpose), device)


@pytest.mark.parametrize("layout", [LHS, RHS], ids=["lhs", "rhs"])
def test_any_strides(device, layout):
    host = random_bits((2, 3, 21, 32), "int16")
    x = gs.to_device(host, device)
    for view in (x[:, 1:, 2:, 1:30], x[:, :, ::2, ::3], column_major(host), host[::-1, :, ::-1, ::-1]):
        check_packing(view, layout, device)
    check_packing(np.broadcast_to(host[:1, :, :1], host.shape), layout, device)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (0, 5), (5, 0), (0, 3, 3), (70, 2, 2)], ids=str)
def test_thin_and_empty_operands(device, shape):
    for layout in LHS, RHS:
        check_packing(random_bytes(shape), layout, device)


def test_a_vector_is_one_line(device):
    x = random_bytes((11,))
    a, b = gs.pack_lhs(x, LHS, device), gs.pack_rhs(x, RHS, device)
    assert_same_bytes(a.data, reference.pack_lhs(x[None], LHS))
    assert_same_bytes(b.data, reference.pack_rhs(x[:, None], RHS))
    for packed in a, b:
        assert_same_bytes(gs.unpack(packed), x)


def test_planes_are_packed_as_one_matrix(device):
    layout = gs.LhsLayout(4, 4, 2, True, False, as_3d=True)
    x = gs.to_device(random_bits((3, 5, 9, 16), "float32"), device)
    for view in x, x[:, :, :7], x[0], x[:, :1], x[:, :, :1], column_major(gs.to_numpy(x)):
        check_packing(view, layout, device)


@pytest.mark.parametrize("layout", [LHS, RHS, None], ids=["lhs", "rhs", "own"])
def test_parameters_are_kept_and_padding_is_raw_zero(device, layout):
    x = quantized(random_bytes((2, 13, 10)), "row" if layout is LHS else "column")
    packed = (gs.pack_lhs if layout is LHS else gs.pack_rhs)(x, layout, device)
    if layout:
        assert np.count_nonzero(gs.to_numpy(packed.data)) == np.count_nonzero(x.data)
    back = gs.unpack(packed)
    assert_same_bits(back, x.data)
    for each in packed, back:
        assert np.array_equal(each.scale, x.scale) and np.array_equal(each.zero_point, x.zero_point)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "float16", "float32"])
def test_the_devices_own_layout_unpacks(device, dtype):
    for shape in (37, 150), (2, 3, 18, 3), (7,), (0, 4), (4, 0):
        x = random_floats(shape, dtype, spread=30) if "float" in dtype else random_bytes(shape, dtype)
        for view in x, np.broadcast_to(x, (2, *shape)):
            assert_same_bytes(gs.unpack(gs.pack_rhs(view, device=device)), view)


def test_a_packed_operand_is_a_snapshot(device):
    host = random_bytes((13, 10))
    x = gs.to_device(host.copy(), device)
    packed = gs.pack_lhs(x, LHS)
    overwrite(x, gs.to_device(np.zeros_like(host), device))
    unpacked = gs.unpack(packed)
    assert type(unpacked) is type(x)
    overwrite(unpacked, x)
    assert_same_bytes(gs.unpack(packed), host)
    assert_same_bits(gs.matmul(packed, host.mT, device=device), reference.matmul(host, host.mT))
    with pytest.raises(TypeError, match="pack it again"):
        pickle.dumps(packed)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: gs.pack_lhs(x, RHS), TypeError, "pass a gs.LhsLayout"),
        (lambda x: gs.pack_lhs(x, None), TypeError, "pass a gs.LhsLayout"),
        (lambda x: gs.pack_rhs(x, LHS), TypeError, "pass a gs.RhsLayout"),
        (lambda x: gs.pack_lhs(x.astype(float), LHS), TypeError, "1, 2 or 4 bytes"),
        (lambda x: gs.pack_lhs(x > 0, LHS), TypeError, "1, 2 or 4 bytes"),
        (lambda x: gs.pack_lhs(gs.pack_lhs(x, LHS), LHS), TypeError, "packed already"),
        (lambda x: gs.pack_lhs(x, gs.LhsLayout(2, 2, 1, False, False, True)), ValueError, "as_3d needs"),
        (lambda x: gs.pack_lhs(quantized(x, "column"), LHS), ValueError, "varies along K"),
        (lambda x: gs.pack_lhs(np.broadcast_to(x[:1], (1 << 31, 6)), LHS), ValueError, r"2\*\*30 lines"),
        (lambda x: gs.pack_rhs(x[:0], gs.RhsLayout(4, 4, 1 << 29, False, False)), ValueError, "use a smaller h0"),
        (lambda x: gs.pack_rhs(x, gs.RhsLayout(4, 4, 1, False, False, True)), gs.DeviceError, "image=False"),
        (lambda x: gs.unpack(x), TypeError, "what pack_lhs or pack_rhs returned"),
        (lambda x: gs.LhsLayout(2.0, 2, 1, False, False), TypeError, "m0 is 2.0"),
        (lambda x: gs.RhsLayout(2, 2, 1, "no", False), TypeError, "interleave is 'no'"),
        (lambda x: gs.choose_layouts(x, x), gs.DeviceError, "device='opencl'"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(random_bytes((6, 6)))
