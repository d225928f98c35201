"""Every family of kernels compiles through NVRTC, which needs no GPU."""

import re
from dataclasses import replace

import numpy as np
import pytest
from problems import float_product_of, product_of, sweeps_of
from support import ROUNDINGS, STAGES, require, stage_for

import gemmsmith as gs
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.runs import align_run, sweep_run
from gemmsmith.kernels.gpu.schedule import Schedule, StartsAligned
from gemmsmith.kernels.gpu.tiled import Tiled

require("cuda.bindings")

from gemmsmith.cuda import compiler  # noqa: E402
from gemmsmith.cuda.card import describe  # noqa: E402

# Compute capability -> the local memory of a group, in KB
CHIPS = {(7, 5): 64, (8, 0): 163, (8, 9): 99, (9, 0): 227, (12, 0): 99}
every_chip = pytest.mark.parametrize("capability", CHIPS, ids="sm_{0[0]}{0[1]}".format)
HOPPER = (9, 0)


def gpu_of(capability):
    return describe(capability, 100, CHIPS[capability] << 10)


def compiled(runs, capability):
    """The assembler's report on each."""
    options = (*compiler.options_for(capability), "--ptxas-options=-v")
    results = [compiler.compile_source(run.source.text, options) for run in runs]
    assert all(binary.startswith(b"\x7fELF") for binary, _ in results)
    assert all(run.source.local_bytes <= gpu_of(capability).local_bytes for run in runs)
    return [log for _, log in results]


def scheduled(problem, capability, config=None):
    return Schedule(problem, gpu_of(capability), config, StartsAligned()).runs


@every_chip
@pytest.mark.parametrize(
    ("layout", "size", "config"),
    [
        ("NT", 64, Tiled()),
        ("TN", 64, Tiled()),
        ("NN", 63, Tiled(16, 32, 64, 1, 2)),
        ("NT", 63, Tiled(16, 32, 64, 1, 2, portable=True)),
        ("NT", 63, gs.Blocks(2, 2, 4)),
        ("NN", 64, gs.Blocks(2, 4, 8, reshape="both")),
    ],
    ids=["aligned", "transposed", "skewed", "portable", "blocked", "reshaped"],
)
def test_shared_kernels(capability, layout, size, config):
    runs = scheduled(product_of(size, size, size, layout), capability, config)
    uses_tensor_cores = capability >= (8, 0) and isinstance(config, Tiled) and not config.portable
    assert ("mma.sync" in runs[-1].source.text) == uses_tensor_cores
    compiled(runs, capability)


@every_chip
@pytest.mark.parametrize("shape", [(4001, 4005, 4003), (5, 300_000, 7)], ids=["large and odd", "deep"])
def test_what_the_cost_model_chooses(capability, shape):
    runs = scheduled(product_of(*shape, "NN"), capability)
    assert len(runs) > 1
    assert any("wgmma" in run.source.text for run in runs) <= (capability == HOPPER)
    compiled(runs, capability)


@every_chip
@pytest.mark.parametrize(
    ("dtypes", "layout", "config"),
    [
        (("float16", "float16"), "TN", Tiled(32, 32, 64, 2, 2)),
        (("float32", "float32"), "NN", Tiled(32, 32, 64, 2, 2)),
        (("bfloat16", "int8"), "NT", Tiled(32, 32, 64, 2, 2)),
        (("float16", "uint8"), "NT", FewRows()),
    ],
    ids=["halves", "parts", "weights", "few rows"],
)
def test_shared_kernels_on_floats(capability, dtypes, layout, config):
    runs = scheduled(float_product_of(64, 224, 64, dtypes, layout, activation="gelu"), capability, config)
    assert ("mma.sync" in runs[-1].source.text) == (capability >= (8, 0) and isinstance(config, Tiled))
    compiled(runs, capability)


@every_chip
def test_copies_and_sweeps(capability):
    gpu, b = gpu_of(capability), product_of(9, 70, 50, "NN").b
    out = replace(b, strides=(0, 80, 1))
    runs = [align_run((1,), 50, 70, out, source, gpu, (0, 1)) for source in (b, b.transposed())]
    x = np.ones((5, 40), np.float16)
    sweeps = sweeps_of(lambda: [gs.quantize(x, per=per).dequantize() for per in ("row", "column")])
    assert {each.reduces for each in sweeps} == {False, True}
    compiled(runs + [sweep_run(each, gpu, tuple(range(len(each.accesses)))) for each in sweeps], capability)


SMALL = Hopper(64, 16, 128, consumers=1, stages=3, residents=2, swapped=True)


@pytest.mark.parametrize(
    ("layout", "size", "config"),
    [
        ("NT", 256, Hopper(128, 256, 128, 2, 4, multicast=2, swapped=True)),
        ("TT", 256, Hopper(256, 128, 128, 2, 3)),
        ("NN", 256, Hopper(128, 128, 64, 1, 4, residents=2, swapped=True)),
        ("NT", 255, Hopper(64, 64, 128, 1, 3, residents=3)),
        ("NN", 255, replace(SMALL, block_k=256, split=4)),
    ],
    ids=["multicast", "tall", "shallow", "skewed", "split"],
)
def test_the_hopper_kernel_keeps_its_registers_and_its_pipeline(layout, size, config):
    check_registers_and_pipeline(product_of(size, size, size, layout), config)


@pytest.mark.parametrize(
    ("dtypes", "config"),
    [
        (("float16", "float16"), Hopper(128, 256, 128, 2, 4, multicast=2)),
        (("float32", "float32"), Hopper(128, 64, 128, 2, 4)),
        (("bfloat16", "int8"), replace(SMALL, split=2)),
    ],
    ids=["halves", "parts", "weights"],
)
def test_it_does_so_on_floats_too(dtypes, config):
    check_registers_and_pipeline(float_product_of(4096, 1024, 4096, dtypes, "NN", activation="gelu"), config)


def check_registers_and_pipeline(problem, config):
    *_, log = compiled(scheduled(problem, HOPPER, config), HOPPER)
    # With fewer at launch, the consumers would wait for ever for those that they ask for.
    assert int(re.search(r"Used (\d+) registers", log)[1]) == config.registers.at_launch
    assert " 0 bytes spill stores" in log
    assert not re.search("serialized|ignored", log)


@pytest.mark.parametrize(
    "stages",
    [{"requantize": gs.Requantize(0.5, 3, "int8", rounding), "activation": "relu"} for rounding in ROUNDINGS]
    + [{"out_dtype": dtype} for dtype in ("int32", "int64", "float16", "bfloat16", "float32")],
    ids=lambda stages: stages.get("out_dtype") or stages["requantize"].rounding,
)
def test_every_epilogue(stages):
    compiled(scheduled(product_of(64, 64, 64, "NT", **stages), HOPPER, SMALL), HOPPER)


@pytest.mark.parametrize(
    ("name", "dtype", "config"),
    [
        ("QuantizeDown", "uint8", SMALL),
        ("QuantizeDownFixedPoint", "int16", Hopper(128, 128, 128, 2, 4)),
        ("QuantizeDownFixedPoint", "int16", Hopper(128, 128, 128, 2, 4, swapped=True)),
        ("QuantizeDownFixedPoint", "int16", Tiled(32, 32, 64, 2, 2)),
        ("QuantizeDownFloat", "int8", gs.Blocks(2, 2, 4)),
    ],
    ids=["hopper", "int16", "int16 swapped", "int16 tiled", "blocked"],
)
def test_output_stages_for_each_column(name, dtype, config):
    problem = product_of(256, 256, 256, "NT", requantize=stage_for(name, 256, 256, dtype))
    if isinstance(config, Hopper):
        check_registers_and_pipeline(problem, config)
    else:
        compiled(scheduled(problem, HOPPER, config), HOPPER)


def test_output_stages_alone():
    acc = np.ones((5, 40), np.int64)
    sweeps = sweeps_of(lambda: [gs.finish(acc, requantize=stage_for(name, 1, 40, "int16")) for name in STAGES])
    assert len(sweeps) == len(STAGES)
    compiled([sweep_run(each, gpu_of(HOPPER), tuple(range(len(each.accesses)))) for each in sweeps], HOPPER)


def test_a_gpu_that_is_newer_than_the_compiler_gets_ptx():
    (run,) = scheduled(product_of(16, 64, 16, "NT"), (12, 0), Tiled(16, 16, 64, 1, 1))
    ptx, _ = compiler.compile_source(run.source.text, compiler.options_for((99, 0)))
    assert b".entry gemmsmith" in ptx


def test_a_gpu_that_is_too_old_for_the_compiler_is_named():
    with pytest.raises(gs.DeviceError, match="sm_30"):
        compiler.options_for((3, 0))


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 1), (64, 1), (64,)], ids=str)
def test_a_bias_of_any_shape_is_looked_at_before_it_is_added_in_int32(shape):
    problem = product_of(64, 64, 64, "NT", batch=(2,))
    varying = {
        "a_zero_point": (0, 1, 0),
        "b_zero_point": (0, 0, 1),
        "bias": tuple(int(x > 1) for x in (1, 1, *shape)[-3:]),
    }
    inputs = [replace(x, strides=varying[x.name], by_value=False) if x.name in varying else x for x in problem.inputs]
    (run,) = scheduled(replace(problem, inputs=tuple(inputs)), HOPPER, SMALL)
    assert "bias_room" in run.source.text
    compiled([run], HOPPER)
