"""The benchmark's checks and bookkeeping. Nothing here depends on how fast anything is."""

import json
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console
from support import require

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.bench import (
    CPU_SCORECARD,
    GPU_SCORECARD,
    Comparison,
    Contender,
    Effort,
    Entry,
    Outcome,
    Report,
    Shape,
    compare,
    cpu_workload,
    gpu_workload,
    installed_peers,
    our_entry,
    timing,
)
from gemmsmith.bench.answer_key import AnswerKey

BRIEF = Effort(seconds=0.001, rounds=1)
SHAPES = [
    "1x37x51x23",
    "1x1x9x3000:NT",
    "3x17x5x40:TN",
    "1x33x32x16:TT",
    "1x2x19x1000:NT:const",
    "2x3x4x5:const",
]

every_shape = pytest.mark.parametrize("shape", [Shape.parse(text) for text in SHAPES], ids=str)
every_workload = pytest.mark.parametrize("make_workload", [cpu_workload, gpu_workload])


def answer(workload):
    return reference.matmul(workload.a, workload.b, bias=workload.bias, requantize=workload.requantize)


def entry_of(name, solve, tolerance=0):
    return Entry(name, lambda workload: Contender([lambda: solve(workload)]), "a test's own", tolerance)


def statuses(comparison):
    return {name: outcome.status for name, outcome in comparison.outcomes.items()}


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("96x512x64x128:NT", Shape(96, 512, 64, 128, "NT")),
        ("2x3x4", Shape(1, 2, 3, 4)),
        ("1 × 2 × 3 × 4:tn", Shape(1, 2, 3, 4, "TN")),
        ("2x3x4:const", Shape(1, 2, 3, 4, constant_b=True)),
    ],
)
def test_shape_spellings(text, shape):
    assert Shape.parse(text) == shape


@pytest.mark.parametrize("text", ["", "2x3", "1x2x3x4x5", "0x3x4", "-2x3x4", "2x3x4:NX", "2x3x4:const:NN"])
def test_bad_shapes_are_refused(text):
    with pytest.raises(ValueError, match="not a shape"):
        Shape.parse(text)


def test_a_printed_scorecard_row_can_be_passed_back():
    for shape in CPU_SCORECARD + GPU_SCORECARD:
        assert Shape.parse(str(shape)) == shape


@every_workload
@pytest.mark.parametrize("k", [1, 64, 20000])
def test_workloads_spread_their_results_so_that_errors_show(make_workload, k):
    result = answer(make_workload(Shape(1, 64, 64, k)))
    assert len(np.unique(result)) > 100
    assert np.isin(result, (0, 255)).mean() < 0.02


def test_workloads_store_operands_as_the_layout_says():
    workload = cpu_workload(Shape(2, 3, 4, 5, "TN"))
    assert (workload.a.shape, workload.b.shape) == ((2, 3, 5), (2, 5, 4))
    assert workload.a.data.mT.flags.c_contiguous
    assert workload.b.data.flags.c_contiguous


@pytest.mark.parametrize(("shape", "sets"), [(Shape(1, 8, 8, 8), 16), (Shape(1, 1, 8192, 4096), 5)])
def test_gpu_inputs_rotate_through_more_than_a_cache_holds(shape, sets):
    assert gpu_workload(shape).input_sets == sets


@every_workload
@pytest.mark.parametrize("corner", [(0, 0, 0), (0, -1, -1), (-1, 0, -1), (-1, -1, 0)])
def test_a_sampled_check_covers_the_corners(make_workload, corner, monkeypatch):
    monkeypatch.setattr("gemmsmith.bench.answer_key._MOST_RESULTS", 1000)
    monkeypatch.setattr("gemmsmith.bench.answer_key._SLAB_ELEMENTS", 100)
    workload = make_workload(Shape(20, 50, 31, 7))
    key, result = AnswerKey(workload), answer(workload)
    assert key.size <= 1000
    assert key.fault(result) is None
    result[corner] ^= 1
    assert key.fault(result) == f"1 of the {key.size} values checked differ, by up to 1"


def test_only_right_answers_are_timed_and_nothing_ends_the_run():
    def crash(workload):
        raise RuntimeError("no such kernel\nand a long trace")

    def nudged(workload):
        return answer(workload) ^ 1

    workload = cpu_workload(Shape(1, 5, 6, 7))
    stale = iter([answer(workload), nudged(workload)])
    entries = [
        entry_of("crashes", crash),
        entry_of("off by one", nudged),
        entry_of("excused", nudged, tolerance=1),
        entry_of("widens", lambda workload: answer(workload).astype(np.int32)),
        entry_of("right once", lambda workload: next(stale)),
        entry_of("exact", answer),
    ]
    comparison = compare(workload, entries, BRIEF)
    assert list(statuses(comparison).values()) == ["failed", "wrong", "right", "wrong", "wrong", "right"]
    assert [name for name, outcome in comparison.outcomes.items() if outcome.seconds] == ["excused", "exact"]
    assert comparison.outcomes["crashes"].reason == "RuntimeError: no such kernel"


def test_a_time_is_per_product_and_includes_the_wait_for_the_queue(monkeypatch):
    now, queued = 0.0, []

    def synchronize():
        nonlocal now
        now += sum(queued)
        queued.clear()

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now)
    calls = [lambda: queued.append(0.004), lambda: queued.append(0.002)]
    contender = Contender(calls, synchronize=synchronize, products_per_call=3)
    assert timing.median_seconds({"queue": contender}, Effort(0.1, 2)) == {"queue": pytest.approx(0.001)}


@every_workload
@every_shape
def test_we_are_right(device, make_workload, shape):
    comparison = compare(replace(make_workload(shape), input_sets=2), [our_entry(device)], BRIEF)
    assert comparison.outcomes["gemmsmith"].reason is None
    assert comparison.values_checked == shape.batch * shape.m * shape.n


@every_shape
def test_the_cpu_peers_are_right(shape):
    require("onnxruntime")
    comparison = compare(cpu_workload(shape), installed_peers(gs.devices()[0]), BRIEF)
    assert statuses(comparison) == {"ONNX Runtime": "right", "NumPy": "right"}


def test_numpy_stays_exact_past_float32_and_int32():
    workload = cpu_workload(Shape(1, 1, 1, 130_000))
    workload.a.data[:], workload.b.data[:] = 255, 0
    workload = replace(workload, requantize=gs.Requantize(10_000.0, 255, "uint8"))
    assert 0 < answer(workload).item() < 255
    comparison = compare(workload, installed_peers(gs.devices()[0])[-1:], BRIEF)
    assert statuses(comparison) == {"NumPy": "right"}


@every_shape
def test_the_pytorch_peers_arithmetic(shape):
    require("torch")
    from gemmsmith.bench.peers import pytorch

    workload = gpu_workload(shape)
    operands = pytorch.upload(workload, "cpu")
    assert operands[0].stride() == workload.a.data.strides
    np.testing.assert_array_equal(pytorch.product_function(workload)(*operands), answer(workload), strict=True)


@pytest.fixture
def report():
    def row(m, *outcomes):
        return Comparison(Shape(1, m, 1000, 1000), 1, dict(zip(("us", "one", "two"), outcomes, strict=True)))

    ours, *peers = (entry_of(name, answer) for name in ("us", "one", "two"))
    wrong = Outcome("wrong", reason="[3] values differ")
    rows = [
        row(1, Outcome("right", 1e-3), Outcome("right", 5e-3), Outcome("right", 2e-3)),
        row(2, Outcome("right", 1e-3), Outcome("right", 8e-3), wrong),
        row(3, wrong, Outcome("right", 1e-3), Outcome("right", 1e-3)),
    ]
    return Report(gs.devices()[0], ours, peers, rows)


def test_ratios_are_against_the_best_right_peer(report):
    document = json.loads(report.as_json())
    assert [row["ratio"] for row in document["rows"]] == [2, 8, None]
    assert document["geometric_mean"] == pytest.approx(4)


def test_the_table_shows_times_ratios_and_faults(report):
    console = Console(width=80)
    with console.capture() as capture:
        console.print(report.as_table())
    lines = [" ".join(line.split()) for line in capture.get().splitlines()]
    assert "1x2x1000x1000:NN 4.00 1,000 8,000 wrong 8.00x" in lines
    assert "1x2x1000x1000:NN, two wrong: [3] values differ" in lines
    assert any(line.startswith("Geometric mean: 4.00x") for line in lines)
