"""GEMMLowp's output stages, fused and alone."""

import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from support import (
    STAGES,
    assert_same_bits,
    check,
    check_finish,
    column_major,
    on_device,
    operands,
    quantized_operands,
    random_bias,
    stage_for,
)

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.arrays import transposed
from gemmsmith.cache import loaded_count
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.stages import QuantizeDown, QuantizeDownFixedPoint, QuantizeDownFloat, quantized_multiplier

LEAST, GREATEST = -(2**31), 2**31 - 1
every_stage = pytest.mark.parametrize("name", STAGES)

# Worked out from the formulas, without the reference: a stage, accumulators and their results.
VECTORS = {
    "floors": (QuantizeDown(3, 2, -1, "int8"), [0, 1, 2, 3, -2], [-1, 0, 0, 1, -3]),
    "offset goes first": (QuantizeDown(2, 13, 8192, "int8"), [-8193, -4097, -4096, 0], [-1, 0, 1, 2]),
    "the product does not wrap": (QuantizeDown(2**20, 0, 0, "int8"), [2**12, -(2**12), 0], [127, -128, 0]),
    "nor does the sum": (QuantizeDown(1, 26, GREATEST, "int8"), [GREATEST, LEAST], [63, -1]),
    "rounds twice": (QuantizeDownFixedPoint(2**30, 1, 0, "int8"), [1, 5, 6, -1, -5, -6], [1, 2, 2, 0, -1, -2]),
    "first ties go up": (QuantizeDownFixedPoint(2**30, 0, 10, "int8"), [1, 3, -1, -3], [11, 12, 10, 9]),
    "shifts left": (QuantizeDownFixedPoint(1610612736, -2, 0, "int8"), [1, -7, 43, 2**30], [3, -21, 127, 127]),
    "a small multiplier": (QuantizeDownFixedPoint(1, -31, 0, "int8"), [100, -100, GREATEST], [100, -100, 127]),
    "the least of both": (QuantizeDownFixedPoint(LEAST, 25, 0, "int8"), [LEAST, GREATEST], [64, -64]),
    "int16": (
        QuantizeDownFixedPoint(2**30, -1, 0, "int16"),
        [32766, 32768, -20000, -32769],
        [32766, 32767, -20000, -32768],
    ),
    "bounds": (QuantizeDownFixedPoint(2**30, -1, 0, "int8", 10, 110), [9, 11, 109, 300], [10, 11, 109, 110]),
    "equal bounds": (QuantizeDownFixedPoint(2**30, -1, 0, "int8", 0, 0), [-9, 9], [0, 0]),
    "int32's bounds": (QuantizeDownFixedPoint(2**30, -1, 0, "int8", LEAST, GREATEST), [-300, 300], [-128, 127]),
    "ties go away from zero": (QuantizeDownFloat(0.5, 0, "int8"), [1, 3, 5, -1, -3, -5], [1, 2, 3, -1, -2, -3]),
    "after the offset": (QuantizeDownFloat(0.5, 2, "int8"), [-1, -3, -5], [2, 1, -1]),
    "just below a tie": (QuantizeDownFloat(0.5 - 2**-25, 0, "int8"), [1, -1], [0, 0]),
    "the product rounds first": (QuantizeDownFloat(0.7, -3, "int8"), [5], [1]),
    "the product overflows": (QuantizeDownFloat(3e38, 7, "int8"), [2, 0, -2], [127, 7, -128]),
}


@pytest.mark.parametrize("case", VECTORS)
def test_known_values(device, case):
    stage, acc, expected = VECTORS[case]
    assert check_finish(np.resize(np.int32(acc), 6), device, requantize=stage)[: len(acc)].tolist() == expected


def around_powers_of_two(dtype):
    bounds = np.iinfo(dtype)
    values = {sign * (1 << bits) + step for bits in range(bounds.bits) for sign in (1, -1) for step in (-1, 0, 1)}
    return np.array(sorted(x for x in values if bounds.min <= x <= bounds.max), dtype)


@pytest.mark.parametrize(("acc_dtype", "dtype"), [("int32", "uint8"), ("int32", "int16"), ("int64", "int16")])
@pytest.mark.parametrize(
    ("kind", "shifts", "offsets"),
    [(QuantizeDown, range(32), (0, LEAST, GREATEST)), (QuantizeDownFixedPoint, range(-31, 32), (0, -1024, 1024))],
    ids=STAGES[:2],
)
def test_every_shift_at_ties_and_extremes(device, kind, shifts, offsets, acc_dtype, dtype):
    multipliers = [LEAST, -(2**30) - 1, -3, 0, 1, 12345, 2**30 - 1, 2**30, 1717986944, GREATEST]
    multiplier, shift = (each.ravel() for each in np.meshgrid(multipliers, shifts))
    acc = np.repeat(around_powers_of_two(acc_dtype)[:, None], shift.size, 1)
    for offset, bias in zip(offsets, (0, LEAST, GREATEST), strict=True):
        bias = bias if acc_dtype == "int64" else None  # it would widen the others
        check_finish(acc, device, bias=bias, requantize=kind(multiplier, shift, offset, dtype))


@pytest.mark.parametrize(("acc_dtype", "dtype"), [("int32", "uint8"), ("int64", "int16")])
def test_float_multipliers_at_ties_and_extremes(device, acc_dtype, dtype):
    multiplier = np.outer([1, -1, 0.1, 0], 2.0 ** np.array([-149, *range(-64, 17), 127])).ravel()
    acc = np.repeat(around_powers_of_two(acc_dtype)[:, None], multiplier.size, 1)
    for offset in 0, -1024, 77:
        check_finish(acc, device, requantize=QuantizeDownFloat(multiplier, offset, dtype))


@every_stage
def test_fused_and_alone_agree(device, name):
    a, b = quantized_operands(37, 23, 51, batch=(2,), per=("row", "column"))
    stages = {"bias": random_bias(51), "requantize": stage_for(name, 23, 51, "uint8", low=10, high=210)}
    fused = check(a, b, device, **stages)
    levels = np.unique(fused)
    assert (levels[0], levels[-1]) == (10, 210) and levels.size > 150
    acc = column_major(reference.matmul(a, b, out_dtype="int32"))
    assert_same_bits(fused, check_finish(acc, device, **stages))


@every_stage
def test_per_tensor_with_packed_weights_and_a_bias_on_the_device(device, name):
    a, b = operands(19, 72, 31, dtypes=("int8", "int8"))
    a, bias = on_device(device, a, np.r_[LEAST, GREATEST, random_bias(29)].astype(np.int32))
    check(a, b, device, packed=True, bias=bias, requantize=stage_for(name, 72))


@pytest.mark.parametrize("is_transposed", [False, True], ids=["rows", "columns"])
def test_int16_at_any_alignment(device, is_transposed):
    for m, n, gap in (128, 128, 0), (67, 45, 1):
        a, b = quantized_operands(m, 64, n, layout="NT")
        host = np.full((n, m + gap) if is_transposed else (m, n + gap), 77, np.int16)
        memory = gs.to_device(host, device)
        out = transposed(memory[:, gap:]) if is_transposed else memory[:, gap:]
        check(a, b, device, out=out, requantize=stage_for("QuantizeDownFixedPoint", 64, n, "int16"))
        assert (gs.to_numpy(memory)[:, :gap] == 77).all()


@pytest.mark.parametrize("config", [gs.Blocks(3, 2, 4), Tiled(32, 32, 64, 1, 2)], ids=repr)
def test_forced_kernels(gpu_device, config):
    a, b = quantized_operands(37, 70, 51, layout="TT")
    check(a, b, gpu_device, config=config, requantize=stage_for("QuantizeDownFixedPoint", 70, 51, "int16"))


@pytest.mark.parametrize("swapped", [False, True], ids=["plain", "swapped"])
@pytest.mark.parametrize("layout", ["NT", "TN"])
@pytest.mark.parametrize("config", [Hopper(64, 32, 128, 1, 3, split=2), Hopper(128, 128, 128, 2, 3)], ids=repr)
def test_int16_from_the_hopper_kernel(cuda_device, config, layout, swapped):
    if not cuda_device.gpu.has_warpgroups:
        pytest.skip("this GPU is not a Hopper")
    for m, n in (256, 384), (131, 259):  # the copy engine can write only the first
        a, b = quantized_operands(m, 400, n, layout=layout)
        stage = stage_for("QuantizeDownFixedPoint", 400, n, "int16")
        bias = gs.to_device(random_bias(n), cuda_device)
        check(a, b, cuda_device, bias=bias, requantize=stage, config=replace(config, swapped=swapped))


@pytest.mark.parametrize("shape", [(1, 40, 70), (70, 40, 2), (300, 4, 4)], ids=str)
def test_thin_products(device, shape):
    _, k, n = shape
    check(*quantized_operands(*shape), device, requantize=stage_for("QuantizeDown", k, n, "int16"))


def test_accumulators_beyond_int32(device):
    a, b = np.full((2, 70_000), 255, np.uint8), np.repeat(np.uint8([[255, 200, 1]]), 70_000, 0)
    stage = QuantizeDownFixedPoint(2**30, [17, 18, 9], dtype="int16")
    assert check(a, b, device, requantize=stage)[0].tolist() == [17364, 6809, 17432]


def test_a_stage_takes_its_multipliers_from_the_scales_of_the_weights():
    a, w = np.uint8([[10, 20]]), gs.Quantized(np.int8([[1, 2], [3, -4]]), [0.1, 2.0], per="column")
    for stage in (
        QuantizeDownFixedPoint(*quantized_multiplier(w.scale), 0, "int8"),
        QuantizeDownFloat(w.scale, 0, "int8"),
    ):
        assert gs.matmul(a, w, requantize=stage).tolist() == [[7, -120]]


def test_vectors_and_empty_operands(device):
    a, b = operands(5, 9, 5, dtypes=("int8", "int8"))
    stage = stage_for("QuantizeDownFloat", 9, 5)
    check(a[0], b, device, requantize=stage)
    check(a, b[:, 0], device, requantize=stage_for("QuantizeDownFloat", 9, 1))
    check(a, b[:, :0], device, requantize=QuantizeDown([], []))
    with pytest.raises(ValueError, match="for 5 columns, but the result has 1"):
        gs.matmul(a, b[:, 0], requantize=stage, device=device)


def test_a_repeated_call_reads_its_own_stage_and_compiles_nothing(device):
    a, b = on_device(device, *operands(8, 16, 16, dtypes=("int8", "int8")))
    first = [stage_for(name, 16, 16) for name in STAGES[:2]]  # these differ in nothing but their formula
    first += [stage_for(STAGES[1], 16), stage_for(STAGES[1], 16, dtype="uint8"), gs.Requantize(300.0, 3, "int8")]
    for requantize in first:
        check(a, b, device, requantize=requantize)
    count = loaded_count()
    later = [stage_for(name, 90, 16, low=-20, high=9) for name in STAGES[:2]] + [replace(first[2], shift=-1, offset=9)]
    for requantize in *later, *first:
        check(a, b, device, requantize=requantize)
        assert_same_bits(
            gs.Plan(a, b, requantize=requantize)(a, b),
            reference.matmul(gs.to_numpy(a), gs.to_numpy(b), requantize=requantize),
        )
    assert loaded_count() == count


def test_a_scalar_accumulator_is_one_column():
    assert check_finish(np.array(7, np.int32), "cpu", requantize=QuantizeDown([3], 1)) == 10
    with pytest.raises(ValueError, match="for 0 columns, but the result has 1"):
        gs.finish(np.array(7, np.int32), requantize=QuantizeDown([], []))


def test_the_scales_of_operands_are_not_used():
    a, b = quantized_operands(5, 9, 7, per=("row", "column"))
    unscaled = (gs.Quantized(x.data, 1.0, x.zero_point) for x in (a, b))
    stage = stage_for("QuantizeDownFixedPoint", 9)
    assert_same_bits(gs.matmul(a, b, requantize=stage), gs.matmul(*unscaled, requantize=stage))


def test_a_stage_is_a_snapshot():
    multiplier = np.int32([1, 2, 3])
    stage = QuantizeDown(multiplier, 0, dtype=np.int16)
    multiplier[:] = 0
    for each in stage, pickle.loads(pickle.dumps(stage)):
        assert {each} == {QuantizeDown([1, 2, 3], 0, dtype="int16")}
        assert gs.finish(np.int32([100] * 3), requantize=each, out_dtype="int16").tolist() == [100, 200, 300]
    with pytest.raises(FrozenInstanceError):
        stage.shift = 1


def test_multipliers():
    known = {0: (0, 0), 0.1: (1717986944, 3), 0.5: (2**30, 0), 1: (2**30, -1), 3: (1610612736, -2)}
    known |= {1 - 2**-24: (2**31 - 128, 0), 1 - 2**-40: (2**30, -1), -(2**-17): (-(2**30), 16), 2**-149: (2**30, 148)}
    assert {real: quantized_multiplier(real) for real in known} == known
    assert {type(each) for each in quantized_multiplier(np.float32(0.1))} == {int}
    assert_same_bits(np.stack(quantized_multiplier(list(known)), 1), np.int32(list(known.values())))


def test_ignore_epsilon():
    assert quantized_multiplier(2**-32, ignore_epsilon=True) == (2**30, 31)
    assert quantized_multiplier(2**-33, ignore_epsilon=True) == (0, 0)
    assert quantized_multiplier(2**-33) == (2**30, 32)


def test_a_calculated_multiplier_gives_the_acl_rounding():
    real = np.float32(2 ** np.random.default_rng(0).uniform(-40, 8, 500))
    acc = np.repeat(around_powers_of_two("int32")[:, None], real.size, 1)
    stage = QuantizeDownFixedPoint(*quantized_multiplier(real, ignore_epsilon=True), 5, "int8")
    scaled = gs.finish(acc, scale=real, requantize=gs.Requantize(1.0, 5, "int8", "acl"))
    assert_same_bits(scaled, gs.finish(acc, requantize=stage))


@pytest.mark.parametrize(
    ("make", "arguments", "error", "message"),
    [
        (QuantizeDown, (1, -1), ValueError, "shift holds -1; keep it from 0 to 31"),
        (QuantizeDown, (1, [3, 32]), ValueError, "shift holds 32"),
        (QuantizeDown, (2**31, 0), ValueError, "multiplier holds 2147483648"),
        (QuantizeDown, (2**70, 0), ValueError, f"multiplier holds {2**70}"),
        (QuantizeDown, (np.uint64([2**64 - 1]), 0), ValueError, f"multiplier holds {2**64 - 1}"),
        (QuantizeDown, (True, 0), TypeError, "multiplier is bool"),
        (QuantizeDown, (None, 0), TypeError, "multiplier is"),
        (QuantizeDown, ([[1], [2]], 0), ValueError, r"multiplier has shape \(2, 1\)"),
        (QuantizeDown, ([1, 2], [1, 2, 3]), ValueError, "multiplier has 2 values, but its shift has 3"),
        (QuantizeDown, ([1], [1, 2, 3]), ValueError, "multiplier has 1 values, but its shift has 3"),
        (QuantizeDown, (1, 0, [1, 2]), ValueError, "offset has shape"),
        (QuantizeDown, (1, 0, 0.5), TypeError, "offset is float64"),
        (QuantizeDown, (1, 0, 0, "int32"), TypeError, "dtype is int32; use one of int8, uint8, int16"),
        (QuantizeDown, (1, 0, 0, "uint8", 9, 8), ValueError, "low is 9, above its high of 8"),
        (QuantizeDown, (1, 0, 0, "uint8", 256), ValueError, "low holds 256"),
        (QuantizeDown, (1, 0, 0, "uint8", None, -1), ValueError, "high holds -1"),
        (QuantizeDown, (1, 0, 0, "uint8", 0.5), TypeError, "low is float64"),
        (QuantizeDownFixedPoint, (0.25, 0), TypeError, "multiplier is float64.*quantized_multiplier"),
        (QuantizeDownFixedPoint, (1, 32), ValueError, "shift holds 32.*ignore_epsilon"),
        (QuantizeDownFixedPoint, (1, -32), ValueError, "shift holds -32"),
        (QuantizeDownFixedPoint, (1, 0, 1025), ValueError, "offset holds 1025"),
        (QuantizeDownFloat, ([1, np.nan],), ValueError, "multiplier holds nan"),
        (QuantizeDownFloat, (1e39,), ValueError, "finite as a float32"),
        (QuantizeDownFloat, (1j,), TypeError, "pass real numbers"),
        (quantized_multiplier, (-2e-5,), ValueError, "real holds -2e-05"),
        (quantized_multiplier, (-1e-6, True), ValueError, "real holds -1e-06"),
        (quantized_multiplier, (np.inf,), ValueError, "real holds inf"),
        (quantized_multiplier, ("0.5",), TypeError, "real is"),
    ],
)
def test_bad_values(make, arguments, error, message):
    with pytest.raises(error, match=message):
        make(*arguments)


def test_multipliers_on_a_device_are_refused(gpu_device):
    with pytest.raises(ValueError, match="multiplier is on a device"):
        QuantizeDown(gs.to_device(np.int32([1, 2]), gpu_device), 0)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bias": np.ones(4, np.float32)}, "cannot take a float bias"),
        ({"activation": "relu"}, "cannot take an activation"),
        ({"out_dtype": "int16"}, "out_dtype is int16, but requantize gives uint8"),
        ({"requantize": QuantizeDown(1, [1, 2, 3])}, "for 3 columns, but the result has 4"),
        ({"requantize": QuantizeDownFloat([1.0])}, "for 1 columns, but the result has 4"),
    ],
)
def test_keywords_that_do_not_go_with_a_stage(keywords, message):
    a, b = operands(3, 2, 4)
    keywords = {"requantize": QuantizeDown(1, 0)} | keywords
    for call, arrays in (gs.matmul, (a, b)), (gs.validate, (a, b)), (gs.finish, (np.ones((3, 4), np.int32),)):
        with pytest.raises(ValueError, match=message):
            call(*arrays, **keywords)


def test_floats_and_scales_do_not_either():
    stage, x = QuantizeDown(1, 0), np.ones((2, 2), np.float32)
    with pytest.raises(ValueError, match="requantize needs 8-bit operands"):
        gs.matmul(x, x, requantize=stage)
    for name in "scale", "b_scale":
        with pytest.raises(ValueError, match=f"cannot take a {name}"):
            gs.finish(np.int32(x), requantize=stage, **{name: 0.5})
