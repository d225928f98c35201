"""The dot products of OpenCL's extensions, and devices described as mobile GPUs."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from floats import check_floats, float_operands
from problems import float_product_of, product_of
from support import PAIRINGS, check, every_pairing, on_device, operands, quantized_operands, requantize_for

import gemmsmith as gs
from gemmsmith.kernels.gpu.code import Code
from gemmsmith.kernels.gpu.dots import (
    ARM_ACCUMULATING_DOT,
    ARM_DOT,
    EXTENSION_DOTS,
    KHRONOS_DOT,
    PORTABLE_DOT,
    PTX_DOT,
)
from gemmsmith.kernels.gpu.schedule import Schedule, StartsAligned, choose
from gemmsmith.kernels.gpu.target import OPENCL, Target
from gemmsmith.opencl import BIFROST, MIDGARD, Portable, Tiled, described_as
from gemmsmith.opencl.programs import build, describe

KHRONOS = "cl_khr_integer_dot_product"
ARM = "cl_arm_integer_dot_product_int8"
ARM_ACCUMULATING = "cl_arm_integer_dot_product_accumulate_int8"

# From the specifications: the macro that announces an extension's built-ins, and their signatures. Each is declared
# overloadable, as real ones are. OpenCL C converts no vector implicitly, so a call with other signs does not compile.
SPECIFIED = {
    KHRONOS: (
        "__opencl_c_integer_dot_product_input_4x8bit_packed",
        {
            "uint dot_4x8packed_uu_uint(uint a, uint b)": "products(as_uchar4(a), as_uchar4(b))",
            "int dot_4x8packed_ss_int(uint a, uint b)": "products(as_char4(a), as_char4(b))",
            "int dot_4x8packed_us_int(uint a, uint b)": "products(as_uchar4(a), as_char4(b))",
            "int dot_4x8packed_su_int(uint a, uint b)": "products(as_char4(a), as_uchar4(b))",
        },
    ),
    ARM_ACCUMULATING: (
        ARM_ACCUMULATING,
        {
            "int arm_dot_acc(char4 a, char4 b, int acc)": "as_int(as_uint(acc) + products(a, b))",
            "uint arm_dot_acc(uchar4 a, uchar4 b, uint acc)": "acc + products(a, b)",
        },
    ),
    ARM: (
        ARM,
        {"int arm_dot(char4 a, char4 b)": "products(a, b)", "uint arm_dot(uchar4 a, uchar4 b)": "products(a, b)"},
    ),
}
HELPERS = """
static int total(int4 lanes) { return lanes.s0 + lanes.s1 + lanes.s2 + lanes.s3; }
#define products(a, b) total(convert_int4(a) * convert_int4(b))
"""
SIGNS = [(False, False), (False, True), (True, False), (True, True)]

every_extension = pytest.mark.parametrize("extension", SPECIFIED)
every_description = pytest.mark.parametrize("description", [MIDGARD, BIFROST], ids=lambda each: each.name)


def target_with(extension, error=0):
    """For a compiler that seems to have the extension. Each built-in's result is off by `error`."""
    macro, built_ins = SPECIFIED[extension]
    definitions = [
        f"static __attribute__((overloadable)) {signature} {{ return {result} + {error}u; }}"
        for signature, result in built_ins.items()
    ]
    preamble = "\n".join([OPENCL.preamble, f"#define {macro} 1", HELPERS, *definitions])
    return Target(replace(OPENCL, preamble=preamble), EXTENSION_DOTS[extension])


@pytest.fixture
def pocl():
    """Its compiler takes overloads, and has none of the built-ins."""
    found = [each for each in gs.devices() if "Portable Computing Language" in each.description]
    return found[0] if found else pytest.skip("PoCL is not installed")


def device_with(extension, pocl):
    device = gs.device(cl.CommandQueue(pocl.place.context))
    device.gpu = replace(device.gpu, target=target_with(extension))
    return device


def edge_words():
    """Sums next to where they wrap, each with every pair of extreme bytes in all lanes, and with random words."""
    rng = np.random.default_rng(0)
    words = [byte * 0x01010101 for byte in (0, 1, 127, 128, 129, 255)] + rng.integers(0, 2**32, 10).tolist()
    grid = np.meshgrid([0, 1, 2**31 - 1, 2**31, 2**32 - 1], words, words)
    return [each.ravel().astype(np.uint32) for each in grid]


def run_dots(device, target, acc, x, y):
    """`acc` plus the dot product for each of SIGNS, then plus the sum of x's bytes as unsigned and as signed."""
    code = Code(target)
    sums = [code.let("uint", "sum", "acc[i]") for _ in range(6)]
    for total, (x_signed, y_signed) in zip(sums, SIGNS, strict=False):
        code.dot(total, "x[i]", x_signed, "y[i]", y_signed)
    code.add_bytes(sums[4], "x[i]", False)
    code.add_bytes(sums[5], "x[i]", True)
    source = [
        target.dialect.preamble,
        *code.functions.values(),
        "__kernel void dots(GLOBAL uint *out, GLOBAL uint *acc, GLOBAL uint *x, GLOBAL uint *y) {",
        "int i = get_global_id(0);",
        *code.lines,
        *(f"out[{row * len(acc)} + i] = {total};" for row, total in enumerate(sums)),
        "}",
    ]
    out, *arrays = device.empty((6, len(acc)), acc.dtype), *map(device.upload, (acc, x, y))
    kernel = cl.Kernel(build(device.place, "\n".join(source)), "dots")
    kernel(device.place, acc.shape, None, out.data, *(each.data for each in arrays))
    return out.get()


def expected_dots(acc, x, y):
    def lanes(words, signed):
        return words.view(np.int8 if signed else np.uint8).reshape(-1, 4).astype(np.int64)

    terms = [lanes(x, x_signed) * lanes(y, y_signed) for x_signed, y_signed in SIGNS]
    return (acc + np.sum([*terms, lanes(x, False), lanes(x, True)], axis=2)).astype(np.uint32)


@every_extension
def test_each_dot_wraps_with_the_specified_built_ins(pocl, extension):
    words = edge_words()
    np.testing.assert_array_equal(run_dots(pocl, target_with(extension), *words), expected_dots(*words))


@pytest.mark.parametrize(("extension", "mixed"), [(KHRONOS, 1), (ARM_ACCUMULATING, 0), (ARM, 0)])
def test_a_compiler_that_has_the_built_ins_is_made_to_use_them(pocl, extension, mixed):
    # Each call adds 1. Where signs cannot be mixed, a second call is subtracted; the sums of bytes need none.
    words = edge_words()
    calls = run_dots(pocl, target_with(extension, error=1), *words) - expected_dots(*words)
    assert np.unique(calls, axis=1).T.tolist() == [[1, mixed, mixed, 1, 1, 1]]


@every_extension
def test_each_dot_is_emulated_for_any_other_compiler(opencl_device, extension):
    words, target = edge_words(), Target(OPENCL, EXTENSION_DOTS[extension])
    np.testing.assert_array_equal(run_dots(opencl_device, target, *words), expected_dots(*words))


def test_the_specified_built_ins_refuse_mixed_signs(pocl):
    target = replace(target_with(ARM), dot=replace(ARM_DOT, mixes_signs=True))
    with pytest.raises(cl.RuntimeError, match="no matching function"):
        run_dots(pocl, target, *edge_words())


def check_extremes(pocl, config, extension, dtypes):
    a, b = operands(19, 80, 18, dtypes=dtypes, layout="NT")
    for lines in a, b.T:
        lines[0], lines[1] = np.iinfo(lines.dtype).min, np.iinfo(lines.dtype).max
    a, b = gs.Quantized(a, 1.0, 3), gs.Quantized(b, 1.0, 100)
    check(a, b, device_with(extension, pocl), out_dtype="int32", config=config)


@every_pairing
@every_extension
def test_the_blocked_kernel_with_each_dot(pocl, extension, dtypes):
    check_extremes(pocl, gs.Blocks(2, 2, 7), extension, dtypes)


# It is slow to compile and calls the same functions, so each extension and each pairing comes only once or twice.
@pytest.mark.parametrize(
    ("extension", "dtypes"), list(zip([KHRONOS, ARM, ARM_ACCUMULATING, ARM], PAIRINGS, strict=True))
)
def test_the_tiled_kernel_with_each_dot(pocl, extension, dtypes):
    check_extremes(pocl, Tiled(16, 16, 64, 1, 1), extension, dtypes)


def stand_in(*extensions, **attributes):
    """What `describe` reads of a device."""
    usual = {
        "extensions": " ".join(("cl_khr_fp16", *extensions)),
        "local_mem_size": 32 << 10,
        "local_mem_type": cl.device_local_mem_type.GLOBAL,
        "max_compute_units": 2,
        "max_work_group_size": 384,
        "max_work_item_sizes": [384] * 3,
        "single_fp_config": 0,
    }
    return SimpleNamespace(**usual | attributes)


def nvidia_stand_in(major):
    return stand_in(
        "cl_nv_device_attribute_query",
        "cl_khr_fp64",
        KHRONOS,
        compute_capability_major_nv=major,
        compute_capability_minor_nv=0,
        local_mem_type=cl.device_local_mem_type.LOCAL,
        single_fp_config=cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
    )


@pytest.mark.parametrize(
    ("hardware", "dot"),
    [
        (stand_in(), PORTABLE_DOT),
        (stand_in(ARM), ARM_DOT),
        (stand_in(ARM, ARM_ACCUMULATING), ARM_ACCUMULATING_DOT),
        (stand_in(ARM, ARM_ACCUMULATING, KHRONOS), KHRONOS_DOT),
        (stand_in("cl_arm_integer_dot_product_accumulate_saturate_int8"), PORTABLE_DOT),
        (stand_in("cl_arm_integer_dot_product_accumulate_int16"), PORTABLE_DOT),
        (nvidia_stand_in(9), PTX_DOT),
        (nvidia_stand_in(5), KHRONOS_DOT),
    ],
)
def test_a_device_gets_the_best_dot_that_it_reports(hardware, dot):
    assert describe(hardware).target.dot is dot


def kernel_text(gpu, config=None):
    return "".join(run.source.text for run in Schedule(product_of(70, 90, 80), gpu, config, StartsAligned()).runs)


@pytest.mark.parametrize("config", [Portable(), Tiled(16, 16, 64, 1, 1, portable=True)], ids=repr)
@every_extension
def test_portable_kernels_use_no_extension(extension, config):
    gpu = describe(stand_in(extension))
    assert f"#pragma OPENCL EXTENSION {extension} : enable" in kernel_text(gpu)
    assert not re.search("integer_dot_product|arm_dot|4x8packed", kernel_text(gpu, config))


@every_description
def test_mobile_gpus_get_register_blocked_kernels(description):
    gpu = description.within(describe(nvidia_stand_in(9)))
    for m, k, n in (1, 4096, 1000), (37, 23, 51), (3136, 576, 192):
        for problem in product_of(m, k, n), *(float_product_of(m, k, n, (x, x)) for x in ("float32", "float16")):
            assert isinstance(choose(problem, gpu, None, StartsAligned()).config, gs.Blocks)
    assert "asm" not in kernel_text(gpu)
    assert ("arm_dot(" in kernel_text(gpu)) == (description is BIFROST)


def test_a_description_claims_no_more_than_the_hardware_can_do():
    small = describe(stand_in(max_work_group_size=64, local_mem_size=16 << 10))
    gpu = replace(MIDGARD, rounds_division=True).within(small)
    assert (gpu.max_threads, gpu.local_bytes) == (64, small.local_bytes)
    assert (gpu.has_float64, gpu.target.rounds_division) == (False, False)
    gpu = MIDGARD.within(describe(nvidia_stand_in(9)))
    assert (gpu.max_threads, gpu.has_float64, gpu.target.rounds_division) == (256, True, False)


@every_description
def test_a_described_device_computes_on_a_queue_of_its_own(opencl_device, description):
    device = described_as(opencl_device, description)
    assert device is described_as(opencl_device, description)
    assert device.place != opencl_device.place
    assert description.name in device.description
    a, b = quantized_operands(37, 23, 51, per=("row", "column"))
    result = check(*on_device(device, a, b), None, requantize=requantize_for(23))
    assert gs.device(result.data.queue) is device
    check_floats(*float_operands(37, 23, 51), device)


def test_bifrost_refuses_what_needs_float64(opencl_device):
    a, b = quantized_operands(3, 4, 5)
    with pytest.raises(gs.DeviceError, match="float64"):
        gs.validate(
            a, b, requantize=requantize_for(4, rounding="onnx-reference"), device=described_as(opencl_device, BIFROST)
        )


def test_only_an_opencl_device_is_described_and_only_by_a_description(opencl_device):
    with pytest.raises(TypeError, match=r"device is <cpu.*pass an OpenCL device"):
        described_as(gs.device("cpu"), MIDGARD)
    with pytest.raises(TypeError, match="description is 'midgard'; pass MIDGARD or BIFROST"):
        described_as(opencl_device, "midgard")
