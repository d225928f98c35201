"""The conformance grids: their sizes, their outcome on each device, and that their checks can fail."""

import random
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import gemmsmith as gs
from gemmsmith import conformance
from gemmsmith.conformance.buffers import with_gaps
from gemmsmith.conformance.chunks import chunks
from gemmsmith.conformance.products import Product

GRIDS = {grid.name: grid for grid in conformance.all_grids()}
CPU = gs.device("cpu")
# A GPU's kernel takes up to a second to compile, and where the heuristic chooses, each problem may need its own.
CHUNKS_PER_GRID, PROBLEMS_PER_CHUNK = 2, 2

# batch × alpha × dtype × both interleave flags
RESHAPED = 2 * 2 * 2 * 4
# batch × k0 × v0 or h0 × interleave × dtype
PACKED = 2 * 4 * 3 * 2 * 3
# batch × alpha × beta × activation × precision × GPU
LEGACY = 2 * 2 * 2 * 2 * 3 * 2
SMALL_MATMULS = 7 * 4 * 2 * 2 * 2 * 2 + 4
ACL_COUNTS = {
    "pack-lhs": (2 * 7 * PACKED, 8 * 7 * PACKED),
    "pack-lhs-transposed": (2 * 4 * PACKED, 8 * 4 * PACKED),
    "pack-rhs": (1 * 5 * 2 * PACKED, 4 * 5 * 2 * PACKED),
    "legacy": (4 * 2 * LEGACY,) * 2,
    "legacy-3d": (2 * LEGACY,) * 2,
    "reshaped": (RESHAPED * 2 * 2 * 2, RESHAPED * (5 + 3) * 4 * 4 * 3 * 3),
    "reshaped-3d": (RESHAPED * 2 * 2 * 2, RESHAPED * (5 + 3) * 4 * 4 * 3 * 3),
    "matmul-lowp": (SMALL_MATMULS, SMALL_MATMULS + 3 * 2 * (8 * 6 * 6 + 8 * 5 * 5 + 5 * 6 * 8 + 5 * 5 * 5)),
    "lowp": (8 * 2,) * 2,
    "fused-uint8": (7 * 2, (7 + 5) * 2),
    "fused-batched": (7 * 2,) * 2,
    "fused-3d": (6 * 2,) * 2,
    "fused-int8": ((4 + 4) * 2,) * 2,
    "stages": (5 * (3 * 2 + 1) * 2 * 2 * 2,) * 2,
    "run-twice": (7 * 2,) * 2,
}


def counts(grid):
    return len(grid.cases()), len(grid.cases(nightly=True))


def first_case(pattern):
    return conformance.select(filters=[pattern])[0]


def fault_of(case):
    return case.problem.faults([case.method], CPU)[0]


def after(monkeypatch, function, tamper):
    """Have `tamper` change the array that a function of gemmsmith returns."""
    original = getattr(gs, function)

    def tampered(*arguments, **keywords):
        result = original(*arguments, **keywords)
        tamper(result if isinstance(result, np.ndarray) else result.data)
        return result

    monkeypatch.setattr(gs, function, tampered)


def assert_none_fail(cases, device):
    outcomes = list(conformance.run(cases, device, jobs=2))
    assert Counter(outcome.case for outcome in outcomes) == Counter(cases)
    assert {outcome.case.name: outcome.cause for outcome in outcomes if outcome.status == "failed"} == {}
    return {outcome.case.grid for outcome in outcomes if outcome.status == "passed"}


def test_the_precommit_grids_pass_on_the_cpu():
    passed = assert_none_fail(conformance.select(), CPU)
    assert GRIDS.keys() - passed == {"legacy", "legacy-3d", "matmul-lowp", "matmul-float", "images"}


def test_the_precommit_grids_pass_on_a_gpu(gpu_device):
    cases = []
    for grid in GRIDS.values():
        draw = random.Random(grid.name).sample
        for chunk in draw(chunks(grid.cases()), CHUNKS_PER_GRID):
            cases += [case for bundle in draw(chunk, min(len(chunk), PROBLEMS_PER_CHUNK)) for case in bundle]
    passed = assert_none_fail(cases, gpu_device)
    assert GRIDS.keys() - passed <= ({"legacy", "legacy-3d", "images"} if "cuda" in gpu_device.name else set())


def test_acls_grids_are_whole_cross_products():
    assert {name: counts(GRIDS[name]) for name in ACL_COUNTS} == ACL_COUNTS


def test_the_manual_gives_the_counts():
    manual = (Path(__file__).parents[1] / "docs/command-line.md").read_text()
    rows = re.findall(r"^\| `?([a-z0-9-]+)`? \|.*\| ([\d,]+) \| ([\d,]+) \|$", manual.replace(",", ""), re.MULTILINE)
    expected = {name: counts(grid) for name, grid in GRIDS.items()}
    expected["total"] = tuple(map(sum, zip(*expected.values(), strict=True)))
    assert {name: (int(precommit), int(nightly)) for name, precommit, nightly in rows} == expected


def test_no_two_cases_share_a_name_and_none_needs_quoting():
    for grid in GRIDS.values():
        crosses = (*grid.precommit, *grid.nightly)
        distinct = {(problem, method) for problems, methods in crosses for problem in problems for method in methods}
        names = [case.name for case in grid.cases(nightly=True)]
        assert len(names) == len(distinct)
        assert all(shlex.quote(name) == name and name.count("/") == 2 for name in names)


def test_clamps_catch_some_results_and_leave_most():
    problems = {case.problem for case in conformance.select() if re.search("clamp|bounded|acl", case.problem.name)}
    shares = []
    for problem in problems:
        if isinstance(problem, Product) and 200 < problem.size < 10_000:
            expected = problem.draw(problem.random()).expected
            values = getattr(expected, "value", expected)
            shares.append(np.isin(values, (values.min(), values.max())).mean())
    assert len(shares) > 100
    assert max(shares) < 0.35
    assert 0.03 < np.median(shares) < 0.15


def test_infinities_surround_a_float_operand():
    view = with_gaps(np.ones((2, 3, 4), np.float32), CPU)
    around = np.lib.stride_tricks.as_strided(view, (2, 4, 5))
    assert (view == 1).all()
    assert np.isposinf(around[:, 3]).all()
    assert np.isposinf(around[..., 4]).all()


def step_up(array):
    array[(-1,) * array.ndim] ^= 1


@pytest.mark.parametrize(
    ("pattern", "function", "what"),
    [
        ("lowp", "matmul", "the result"),
        ("fused-uint8", "matmul", "the result"),
        ("unforced/int8-6x5x9*", "matmul", "the result"),
        ("stages", "finish", "the result"),
        ("pack-lhs", "unpack", "the unpacked operand"),
    ],
)
def test_an_integer_that_is_off_by_one_fails(monkeypatch, pattern, function, what):
    case = first_case(pattern)
    assert fault_of(case) is None
    after(monkeypatch, function, step_up)
    assert re.match(rf"1 of \d+ values of {what} are wrong", fault_of(case))


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("float16", 2e-3), ("float16-sum16", 2e-3)])
def test_a_float_within_acls_tolerance_can_still_fail(monkeypatch, dtype, error):
    case = first_case(f"unforced/{dtype}-37x51x23*")
    assert fault_of(case) is None
    after(monkeypatch, "matmul", lambda out: np.multiply(out, 1 + error, out=out))
    assert "values of the result are wrong" in fault_of(case)


def test_a_result_that_is_never_written_fails(monkeypatch):
    monkeypatch.setattr(gs, "matmul", lambda *operands, **keywords: None)
    assert fault_of(first_case("unforced/float32-1x1x23*")).startswith("1 of 1 values")


def test_padding_that_is_not_zero_fails(monkeypatch):
    def soil_padding(buffer):
        assert buffer[0, -1, -1] == 0  # K is 63
        buffer.setflags(write=True)
        buffer[0, -1, -1] = 1

    after(monkeypatch, "pack_rhs", soil_padding)
    assert re.match(r"1 of \d+ values of the packed buffer are wrong; .* is 1, not 0", fault_of(first_case("pack-rhs")))


@pytest.mark.parametrize("place", [(0, 0, 0, 19), (1, 1, 5, 0), (2, 2, 5, 18)], ids=["row", "plane", "end"])
def test_a_written_gap_fails(monkeypatch, place):
    def write_outside(out):
        np.lib.stride_tricks.as_strided(out, (3, 3, 6, 20))[place] = np.inf

    after(monkeypatch, "matmul", write_outside)
    assert fault_of(first_case("planes/float32*")) == f"the gaps in out were written: 1 in all, first at {place}"


@pytest.mark.parametrize("kept", range(3), ids=["a", "b", "bias"])
def test_a_plan_that_keeps_an_operand_fails(monkeypatch, kept):
    class Stale(gs.Plan):
        def __call__(self, *arguments):
            given = arguments[kept]
            copy = given.copy() if kept == 2 else gs.Quantized(given.data.copy(), given.scale, given.zero_point)
            return super().__call__(*arguments[:kept], vars(self).setdefault("copy", copy), *arguments[kept + 1 :])

    monkeypatch.setattr(gs, "Plan", Stale)
    assert fault_of(first_case("run-twice")).startswith("in the second run")
