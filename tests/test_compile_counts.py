"""Values and most sizes are run-time arguments. Each count needs a process with nothing loaded yet."""

import numpy as np
from support import ROUNDINGS, in_fresh_process, operands, random_bias

import gemmsmith as gs
from gemmsmith.cache import loaded_count


def counts_for_new_values(device):
    a, b = operands(40, 50, 60)
    counts = []
    for scale, zero_a, zero_b in (
        (0.1, 3, -5),
        (1.0, 0, 0),
        (0.25, 0, 7),
        (3e4, 255, 0),
        (1e-9, -1024, 1024),
    ):
        for rounding in ROUNDINGS[::2]:
            gs.matmul(
                gs.Quantized(a, scale, zero_a),
                gs.Quantized(b, np.full(60, scale), np.full(60, zero_b), per="column"),
                bias=random_bias(60, seed=len(counts)),
                activation="relu6",
                requantize=gs.Requantize(scale, zero_b, "int8", rounding),
                device=device,
            )
        gs.quantize(gs.to_device(np.float32(a), device), scale=scale, zero_point=zero_a).dequantize()
        counts.append(loaded_count())
    return counts


def sizes_that_compile(device):
    a, b = operands(4096, 64, 256)
    a, b = gs.to_device(a, device), gs.to_device(b, device)
    sizes = []
    for m in range(1, 4097):
        before = loaded_count()
        plan = gs.Plan(a[:m], b)
        planned = loaded_count()
        if planned > before:
            sizes.append(m)
        if m < 20 or m % 500 == 0:
            plan(a[:m], b)
            assert loaded_count() == planned, "a plan compiles when it is made, not when it is called"
    return sizes


def counts_around_validate(device):
    a, b = operands(40, 50, 60)
    gs.validate(a, b, device=device)
    validated = loaded_count()
    gs.matmul(a, b, device=device)
    return validated, loaded_count()


def test_new_scales_and_zero_points_compile_nothing(device):
    first, *later = in_fresh_process(counts_for_new_values, device.name)
    assert first > 0
    assert later == [first] * 4


def test_m_has_a_handful_of_classes(device):
    sizes = in_fresh_process(sizes_that_compile, device.name)
    assert sizes[0] == 1
    assert len(sizes) <= 6, sizes


def test_validate_compiles_nothing(device):
    validated, multiplied = in_fresh_process(counts_around_validate, device.name)
    assert validated == 0 < multiplied


def counts_around_a_checked_call(device):
    a, b = operands(2, 40_000, 3, dtypes=("uint8", "uint8"))
    plan = gs.Plan(a, b, device=device)
    planned = loaded_count()
    plan(a, b)
    return planned, loaded_count()


def test_a_plan_also_compiles_the_check_of_an_int32_result(device):
    planned, called = in_fresh_process(counts_around_a_checked_call, device.name)
    assert planned == called
