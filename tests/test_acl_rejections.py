"""What the Arm Compute Library refuses either raises with its cause, or is taken on purpose and comes out right.

docs/acl.md tabulates these outcomes. A case holds `matmul`'s arguments, and as "lhs" and "rhs" any packed layouts.
"""

from itertools import product

import numpy as np
import pyopencl as cl
import pytest
from floats import assert_within, float_operands, random_floats, weights
from support import (
    LAYOUTS,
    assert_same_bits,
    column_major,
    every_layout,
    operands,
    quantized_operands,
    random_bias,
    requantize_for,
    stage_for,
)

import gemmsmith as gs
from gemmsmith import reference

M, N, K = 12, 14, 13


def floats(a=(M, K), b=(K, N), dtype="float32", **keywords):
    return {"a": random_floats(a, dtype), "b": random_floats(b, dtype, seed=1)} | keywords


def lowp(dtypes=("uint8", "uint8"), per=("tensor", "tensor"), **keywords):
    a, b = quantized_operands(M, K, N, dtypes=dtypes, per=per)
    return {"a": a, "b": b} | keywords


def plain(dtype, **keywords):
    a, b = operands(M, K, N)
    return {"a": a.astype(dtype), "b": b.astype(dtype)} | keywords


def gemm(*shapes, **keywords):
    """Where each of ACL's eight negative cases starts."""
    return floats(*shapes, **{"alpha": 1.3, "beta": 0.7, "bias": random_floats((M, N), seed=2)} | keywords)


def lhs(m0=4, k0=4, transpose=False, as_3d=False):
    return gs.LhsLayout(m0, k0, 2, True, transpose, as_3d)


def rhs(n0=4, k0=4, transpose=True, image=False):
    return gs.RhsLayout(n0, k0, 2, True, transpose, image)


def stored_as(layout, case):
    return case | {name: column_major(case[name]) for name, letter in zip("ab", layout, strict=True) if letter == "T"}


def arguments_of(case, device):
    arguments = dict(case, device=device)
    for name, side, pack in ("a", "lhs", gs.pack_lhs), ("b", "rhs", gs.pack_rhs):
        if side in case:
            arguments[name] = pack(case[name], arguments.pop(side), device)
    return arguments


def assert_accepted(case, device):
    arguments = arguments_of(case, device)
    gs.validate(**arguments)
    result = gs.matmul(**arguments)
    arithmetic = {name: value for name, value in case.items() if name not in ("lhs", "rhs", "config")}
    if isinstance(case["a"], gs.Quantized) or case["a"].itemsize == 1:
        assert_same_bits(result, reference.matmul(**arithmetic))
    else:
        assert_within(result, reference.float_matmul(**arithmetic))


def assert_refused(case, device, error, cause):
    """`out` is a shape and a dtype. By default it is right for the usual operands, and so not the cause itself."""
    shape, dtype = case.get("out", ((M, N), "float32"))
    out, messages = np.full(shape, 99, dtype), set()
    arguments = arguments_of(case, device) | {"out": out}
    for call in gs.matmul, gs.validate, gs.Plan:
        with pytest.raises(error, match=cause) as raised:
            call(**arguments)
        messages.add(str(raised.value))
    assert len(messages) == 1
    assert (out == 99).all()


def each_of(table, names):
    return pytest.mark.parametrize(names, table.values(), ids=table)


BYTES_OUT = {"out": ((M, N), "uint8")}
FIXED_POINT = stage_for("QuantizeDownFixedPoint", K, dtype="uint8")
AS_ACL = requantize_for(K, "uint8", "acl")
PLANES = (2, 3, 4, K)

REFUSED = {
    "negative case 1: QASYMM8": (gemm() | lowp() | BYTES_OUT, ValueError, "alpha.*8-bit"),
    "negative case 2: SIZET": (gemm() | plain("uint64", out=((M, N), "uint64")), TypeError, "a is uint64"),
    "negative case 4: rank of A": (gemm((4, 1, 1, M, K)), ValueError, r"out has shape \(12, 14\).*\(4, 1, 1, 12, 14\)"),
    "negative case 7: bias": (gemm(bias=random_floats((8, N))), ValueError, r"bias has shape \(8, 14\)"),
    "negative case 8: out": (gemm(out=((7, N), "float32")), ValueError, r"out has shape \(7, 14\)"),
    **{
        dtype: (plain(dtype), TypeError, f"a is {dtype}, but must be")
        for dtype in ("float64", "int16", "uint16", "int32", "uint32", "int64")
    },
    "F32 by F16": (floats() | {"b": random_floats((K, N), "float16")}, TypeError, "a is float32 and b is float16"),
    "QASYMM8 by F32": (floats() | {"a": lowp()["a"]}, TypeError, "only b may be the 8-bit one"),
    "F32 by S8": (floats() | {"b": plain("int8")["b"]}, TypeError, "b is plain int8"),
    "dtype of out": (floats(out=((M, N), "float16")), TypeError, "out is float16, but the result is float32"),
    "floats in Lowp": (floats(requantize=AS_ACL) | BYTES_OUT, ValueError, "requantize needs 8-bit operands"),
    "length of the bias": (lowp(bias=random_bias(N + 1)), ValueError, r"bias has shape \(15,\)"),
    "K of packed operands": (floats(b=(K + 1, N), lhs=lhs(), rhs=rhs()), ValueError, "13 columns.*14 rows"),
    "M of a packed A": (floats((M - 1, K), lhs=lhs(), rhs=rhs()), ValueError, r"result's shape, \(11, 14\)"),
    "N of a packed B": (floats(b=(K, N + 1), rhs=rhs()), ValueError, r"result's shape, \(12, 15\)"),
    "unequal k0": (floats(lhs=lhs(k0=4), rhs=rhs(k0=8)), ValueError, "k0=4 and b with k0=8"),
    "unequal k0 in Lowp": (lowp(lhs=lhs(k0=16), rhs=rhs(k0=2)), ValueError, "k0=16 and b with k0=2"),
    "m0 unlike the layout's": (floats(lhs=lhs(), rhs=rhs(), config=gs.Blocks(2, 4, 4)), ValueError, "with m0=4"),
    "n0 unlike the layout's": (floats(rhs=rhs(), config=gs.Blocks(2, 8, 4)), ValueError, "with n0=4"),
    "k0 unlike the layout's": (floats(rhs=rhs(), config=gs.Blocks(2, 4, 8)), ValueError, "with k0=4"),
    "depth of a 3D out": (floats(PLANES, out=((2, 4, 3, N), "float32")), ValueError, r"out has shape \(2, 4, 3, 14\)"),
    "8-bit output without a stage": (lowp(out_dtype="uint8") | BYTES_OUT, ValueError, "uint8, which needs a scale"),
    "S32 output with a stage": (lowp(requantize=FIXED_POINT, out=((M, N), "int32")), TypeError, "out is int32"),
    "F32 bias, S32 output": (
        lowp(bias=random_floats((N,)), out_dtype="int32", out=((M, N), "int32")),
        ValueError,
        "int32 result cannot take a float bias",
    ),
    "F32 bias with a stage": (
        lowp(bias=random_floats((N,)), requantize=FIXED_POINT) | BYTES_OUT,
        ValueError,
        "cannot take a float bias",
    ),
    "F32 bias in MatMulLowp": (
        lowp(bias=random_floats((N,)), requantize=AS_ACL) | BYTES_OUT,
        ValueError,
        "needs an integer bias",
    ),
    "smooth activation in MatMulLowp": (lowp(activation="gelu", requantize=AS_ACL) | BYTES_OUT, ValueError, "a clamp"),
    "count of multipliers": (
        lowp(requantize=stage_for("QuantizeDownFixedPoint", K, N - 1, "uint8")) | BYTES_OUT,
        ValueError,
        "for 13 columns, but the result has 14",
    ),
    # ACL lets these through.
    "batch of B that repeats": (floats((4, M, K), (2, K, N)), ValueError, "batch axes do not broadcast"),
    "batch of the bias": (gemm(bias=random_floats((2, M, N))), ValueError, r"bias has shape \(2, 12, 14\)"),
}

# These need no particular kernel, so they run on the CPU, which compiles fastest.
ACCEPTED = {
    "negative case 3: mixed precision with F32": gemm(accumulator="float32"),
    "negative case 4, with an out to match": gemm((4, 1, 1, M, K)),
    "negative case 5: rank of B": gemm((4, 1, M, K), (4, 1, K, N)),
    "negative case 6: matrix as bias": gemm(dtype="float16", bias=random_floats((M, N), "float16")),
    "rank 7": floats((2, 1, 2, 1, 2, M, K), (2, 1, 2, 1, 2, K, N)),
    "A broadcast": floats(b=(3, K, N)),
    "bfloat16": floats(dtype="bfloat16"),
    "F32 bias and output for F16": gemm(dtype="float16", out_dtype="float32"),
    "F32 by QSYMM8_PER_CHANNEL": floats() | {"b": weights(K, N)},
    "U8": plain("uint8"),
    "S8": plain("int8"),
    "QSYMM8": {name: gs.Quantized(x, 0.01) for name, x in plain("int8").items()} | {"requantize": AS_ACL},
    "per-channel A and B": lowp(per=("row", "column"), requantize=AS_ACL),
    "F32 output": lowp(bias=random_floats((N,))),
    "matrix as bias in Lowp": lowp(bias=random_bias((M, N)), requantize=FIXED_POINT),
    "output of the other sign": lowp(requantize=stage_for("QuantizeDown", K, dtype="int8")),
    "fused QSYMM16 with an offset": lowp(requantize=stage_for("QuantizeDownFixedPoint", K, dtype="int16")),
    "fused QUANTIZE_DOWN_FLOAT": lowp(requantize=stage_for("QuantizeDownFloat", K)),
    "F32 bias, default rounding": lowp(bias=random_floats((N,)), activation="gelu", requantize=requantize_for(K)),
}

NATIVE = gs.Blocks(2, 2, 4)
ACCEPTED_BY_KERNELS = {
    "native, mixed precision": floats(dtype="float16", accumulator="float32", config=NATIVE),
    "native, QASYMM8 by QASYMM8_SIGNED": lowp(("uint8", "int8"), out_dtype="int32", config=NATIVE),
    "native, QASYMM8 by QSYMM8": lowp(out_dtype="int32", config=NATIVE) | {"b": plain("int8")["b"]},
    "native, 3D with a whole bias": gemm(PLANES, bias=random_floats((2, 3, 4, N)), config=NATIVE),
    "reshaped NN": floats(lhs=lhs(), rhs=rhs(transpose=False)),
    "reshaped TT": floats(lhs=lhs(transpose=True), rhs=rhs()),
    "reshaped, QASYMM8_SIGNED by QASYMM8": lowp(("int8", "uint8"), lhs=lhs(), rhs=rhs(), out_dtype="int32"),
    "reshaped only LHS": floats(lhs=lhs()),
    "reshaped only RHS, mixed precision, m0 of 9 and k0 of 1": floats(
        dtype="float16", accumulator="float32", rhs=rhs(2, 1, transpose=False), config=gs.Blocks(9, 2, 1)
    ),
    # Rows of 13 texels suit no pitch alignment, and neither of B's axes is a multiple of 4.
    "image with unpadded rows": floats(rhs=gs.RhsLayout(4, 1, 1, False, False, image=True)),
    "image in Lowp": lowp(rhs=rhs(image=True), out_dtype="int32"),
}


@each_of(REFUSED, ("case", "error", "cause"))
def test_refused(opencl_device, case, error, cause):
    assert_refused(case, opencl_device, error, cause)


@each_of(ACCEPTED, "case")
def test_accepted(opencl_device, case):
    gs.validate(**case, device=opencl_device)
    assert_accepted(case, "cpu")


@each_of(ACCEPTED_BY_KERNELS, "case")
def test_accepted_by_kernels(opencl_device, case):
    assert_accepted(case, opencl_device)


def test_float16_needs_no_extension(opencl_device):
    assert_accepted(floats(dtype="float16", accumulator="float16", config=NATIVE), opencl_device)


@each_of(
    {
        "QSYMM16": (lambda: gs.Quantized(plain("int16")["a"], 0.1), TypeError, "data is int16"),
        "QASYMM16": (lambda: gs.Quantized(plain("uint16")["a"], 0.1, 3), TypeError, "data is uint16"),
        "min above max": (lambda: gs.stages.QuantizeDown(2, 13, low=210, high=10), ValueError, "low is 210, above"),
        "negative shift": (lambda: gs.stages.QuantizeDown(2, -1), ValueError, "shift holds -1"),
        "negative multiplier": (lambda: gs.stages.quantized_multiplier(-2e-5), ValueError, "must not be negative"),
    },
    ("make", "error", "cause"),
)
def test_refused_before_any_product(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


BATCH_OF_B = (6, 5, 4, 3, 5, 2)


@every_layout
@each_of(
    {
        "K": (floats((4, 8), (5, 2)), "8 columns do not match b's 5 rows"),
        "batch": (floats((6, 9, 4, 3, 4, 5), BATCH_OF_B), "batch axes do not broadcast"),
        "bias": (floats((4, 5), (5, 3), bias=random_floats((3, 3)), out=((4, 3), "float32")), r"bias.*\(3, 3\)"),
    },
    ("case", "cause"),
)
def test_matmul_shapes_that_are_refused(opencl_device, case, cause, layout):
    assert_refused(stored_as(layout, case), opencl_device, ValueError, cause)


@every_layout
@each_of(
    {
        "empty": floats((0, 5), (5, 2)),
        "batch of 1": floats((1, 5, 4, 3, 4, 5), BATCH_OF_B),
        "one bias": floats((4, 5), (5, 3), bias=random_floats((1,))),
        "bias for each row": floats((3, 5), (5, 3), bias=random_floats((3, 3))),
    },
    "case",
)
def test_matmul_shapes_that_are_accepted(opencl_device, case, layout):
    gs.validate(**stored_as(layout, case), device=opencl_device)
    assert_accepted(stored_as(layout, case), "cpu")


# The blocks of MatMul's own tests: those that it refuses, and after the bar those that it takes.
MATMUL_BLOCKS = {
    "NN": "0,1,1 3,5,1 3,6,1 3,3,17 3,3,7 | 9,1,2 3,16,3 7,3,4",
    "NT": "0,1,1 3,11,1 3,7,1 3,3,12 3,3,6 | 5,1,2 3,3,3 2,4,8",
    "TN": "1,1,0 3,11,1 3,7,1 6,3,12 5,3,6 | 4,1,22 3,3,3 2,4,8",
    "TT": "2,1,5 1,8,7 3,11,1 3,7,1 6,3,12 5,3,6 | 4,8,16 3,3,4 16,4,8",
}
BLOCKS = [(layout, each) for layout in LAYOUTS for each in MATMUL_BLOCKS[layout].split() if each != "|"]


@pytest.mark.parametrize(("layout", "block"), BLOCKS)
def test_any_block_but_an_empty_one_is_taken(opencl_device, layout, block):
    sizes = [int(size) for size in block.split(",")]
    if 0 in sizes:
        with pytest.raises(ValueError, match=f"{'mnk'[sizes.index(0)]}0 is 0; use 1 to 32"):
            gs.Blocks(*sizes)
        return
    a, b = float_operands(100, 100, 100, layout=layout)
    in_floats = {"a": a, "b": b, "config": gs.Blocks(*sizes)}
    a, b = quantized_operands(100, 100, 100, layout=layout, dtypes=("int8", "int8"))
    in_bytes = in_floats | {"a": a, "b": b, "out_dtype": "int32"}
    # Each is a compile, so the two kinds take turns.
    run, only_validated = (in_bytes, in_floats) if BLOCKS.index((layout, block)) % 2 else (in_floats, in_bytes)
    gs.validate(**only_validated, device=opencl_device)
    assert_accepted(run, opencl_device)


@pytest.mark.parametrize("name", ["m0", "n0", "k0"])
def test_blocks_end_at_32(name):
    with pytest.raises(ValueError, match=f"{name} is 33; use 1 to 32"):
        gs.Blocks(**{"m0": 1, "n0": 1, "k0": 1, name: 33})


VECTORS = {2, 3, 4, 8, 16}
POSITIVE = set(range(1, 34))


@pytest.mark.parametrize(
    ("kind", "flags", "legal"),
    [
        (gs.LhsLayout, {"transpose": False}, {"m0": set(range(2, 9)), "k0": VECTORS, "v0": POSITIVE}),
        (gs.LhsLayout, {"transpose": True}, {"m0": {2, 3, 4, 8}, "k0": VECTORS, "v0": POSITIVE}),
        (gs.RhsLayout, {"transpose": False}, {"n0": VECTORS, "k0": {1, *VECTORS}, "h0": POSITIVE}),
        (gs.RhsLayout, {"transpose": True}, {"n0": VECTORS, "k0": VECTORS, "h0": POSITIVE}),
        (gs.RhsLayout, {"transpose": False, "image": True}, {"n0": {4, 8, 16}, "k0": {1, *VECTORS}, "h0": POSITIVE}),
        (gs.RhsLayout, {"transpose": True, "image": True}, {"n0": VECTORS, "k0": {4, 8, 16}, "h0": POSITIVE}),
    ],
)
def test_layouts_are_legal_exactly_where_acl_says(kind, flags, legal):
    for name, size, interleave in product(legal, range(-1, 34), (False, True)):
        fields = dict.fromkeys(legal, 4) | {name: size, "interleave": interleave} | flags
        if size in legal[name]:
            assert getattr(kind(**fields), name) == size
        else:
            with pytest.raises(ValueError, match=f"{name} is {size};.*use"):
                kind(**fields)


@pytest.mark.parametrize(
    ("shape", "layout", "packed_shape"),
    [
        ((3, 3), gs.LhsLayout(2, 2, 2, False, False), (1, 16)),
        ((2, 37, 23), gs.LhsLayout(5, 8, 3, True, False), (2, 3, 360)),
        ((16, 32), gs.LhsLayout(8, 16, 1, False, True), (2, 256)),
        ((2, 8, 9, 63), gs.LhsLayout(7, 4, 2, True, False, as_3d=True), (2, 6, 896)),
        ((2, 8, 9, 63), gs.LhsLayout(7, 4, 2, True, False), (2, 8, 1, 896)),
        ((3, 3), gs.RhsLayout(2, 2, 2, True, True), (1, 16)),
        ((2, 23, 51), gs.RhsLayout(16, 3, 2, False, True), (2, 2, 768)),
        ((23, 51), gs.RhsLayout(3, 1, 4, True, False), (5, 276)),
    ],
)
def test_packed_shapes(shape, layout, packed_shape):
    pack = gs.pack_lhs if isinstance(layout, gs.LhsLayout) else gs.pack_rhs
    packed = pack(np.ones(shape, np.int16), layout)
    assert (packed.shape, packed.data.shape, packed.data.dtype) == (shape, packed_shape, np.int16)


@pytest.mark.parametrize("limit", ["width", "height"])
def test_an_image_ends_at_the_devices_limits(opencl_device, monkeypatch, limit):
    # Two matrices of two rows, each of 32 texels.
    size = {"width": 32, "height": 4}[limit]
    b, layout = random_floats((2, K, N)), rhs(image=True)
    monkeypatch.setattr(cl.Device, f"image2d_max_{limit}", size)
    assert gs.pack_rhs(b, layout, opencl_device).data.shape == (2, 2, 4 * 32)
    monkeypatch.setattr(cl.Device, f"image2d_max_{limit}", size - 1)
    with pytest.raises(ValueError, match="image of 32 × 4 texels, but the device's largest"):
        gs.pack_rhs(b, layout, opencl_device)


def test_an_image_needs_a_device_that_reads_them(opencl_device, monkeypatch):
    monkeypatch.setattr(cl.Device, "image_support", False)
    with pytest.raises(gs.DeviceError, match=r"image.*use image=False"):
        gs.pack_rhs(random_floats((K, N)), rhs(image=True), opencl_device)
