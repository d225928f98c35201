"""Float and weight-only products on each CPU kernel, forced, with and without the host's newer instructions."""

from functools import cache

import numpy as np
import pytest
from floats import FLOAT_DTYPES, check_floats, every_float_dtype, float_operands, random_floats, weights
from support import assert_same_bits, check, column_major, guarded, quantized_operands

import gemmsmith as gs
from gemmsmith.api.matmul import problem_of
from gemmsmith.cpu import Blocked, CpuDevice, FewRows, Tiny, configs, cuts, jit, splits
from gemmsmith.cpu.arrangement import arrange
from gemmsmith.kernels.cpu.target import describe

HOST = jit.host_target()
TARGETS = {
    "host": HOST,
    "avx2": describe(HOST.triple, "", jit.host_features() & {"avx2", "fma", "f16c"}),
    "baseline": describe(HOST.triple, "", frozenset()),
}
# M, K and N. Few classes of size, since each is compiled.
SIZES = {
    Blocked(): [(1, 1, 64), (5, 17, 65), (13, 67, 130), (49, 33, 79), (3, 0, 70), (7, 1100, 97)],
    FewRows(): [(1, 67, 130), (1, 4100, 3), (1, 0, 2), (9, 15, 300), (10, 600, 65), (29, 33, 7)],
    Tiny(): [(1, 5, 2), (3, 0, 1), (37, 13, 29), (9, 7, 35), (43, 8, 16)],
}
# The host takes each dtype both ways round. The other targets take each dtype and each layout.
CASES = [("host", dtype, layout) for dtype in FLOAT_DTYPES for layout in ("NN", "TT")] + [
    ("avx2", "float32", "NT"),
    ("avx2", "bfloat16", "TN"),
    ("baseline", "float16", "NT"),
]

every_target = pytest.mark.parametrize("target", TARGETS)
every_kernel = pytest.mark.parametrize("config", SIZES, ids=repr)


@cache
def cpu(target):
    return CpuDevice(TARGETS[target])


def at_page_end(x):
    if isinstance(x, gs.Quantized):
        return gs.Quantized(at_page_end(x.data), x.scale, x.zero_point)
    return guarded(x, "end") if x.size else x


def check_guarded(a, b, device, **keywords):
    out = at_page_end(np.empty((*a.shape[:-1], b.shape[-1]), a.dtype))
    check_floats(at_page_end(a), at_page_end(b), device, out=out, **keywords)


@every_kernel
@pytest.mark.parametrize(("target", "dtype", "layout"), CASES)
def test_edges_touch_nothing_outside(config, target, dtype, layout):
    for m, k, n in SIZES[config]:
        check_guarded(*float_operands(m, k, n, dtype=dtype, layout=layout, batch=(2,)), cpu(target), config=config)


@every_kernel
@pytest.mark.parametrize(("target", "dtype", "layout"), [("host", "int8", "N"), ("avx2", "uint8", "T")])
def test_bytes_lose_their_zero_points_at_the_edges(config, target, dtype, layout):
    for m, k, n in SIZES[config]:
        b = weights(k, n, dtype=dtype, layout=layout, batch=(2,))
        check_guarded(random_floats((2, m, k)), b, cpu(target), config=config)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [*(("host", dtype) for dtype in (*FLOAT_DTYPES, "uint8")), ("avx2", "int8"), ("baseline", "float16")],
)
def test_packed_weights_are_streamed_or_widened(target, dtype):
    for m, k, n in [(1, 67, 130), (11, 1101, 70), (131, 1101, 81)]:
        if dtype in FLOAT_DTYPES:
            a, b = float_operands(m, k, n, dtype=dtype)
        else:
            a, b = random_floats((m, k)), weights(k, n, dtype=dtype)
        check_guarded(a, b, cpu(target), packed=True)


@every_float_dtype
@pytest.mark.parametrize("layout", ["NN", "TT"])
def test_a_few_packed_columns_are_not_padded(dtype, layout):
    for m, k, n in [(70, 131, 1), (5, 131, 2), (5, 1, 2), (3, 0, 2)]:
        a, b = float_operands(m, k, n, dtype=dtype, layout=layout, batch=(2, 3))
        check_floats(a, b[:, ::-1], "cpu", packed=True)
        assert gs.pack_rhs(b, device="cpu").data.nbytes == b.nbytes


@pytest.mark.parametrize(("m", "k"), [(13, 8), (13, 7), (256, 300)], ids=["in place", "partial group", "colliding"])
def test_a_column_major_a_meets_any_weights(m, k):
    a = column_major(random_floats((m, k)))
    for packed in (False, True):
        check_guarded(a, weights(k, 70), "cpu", packed=packed, config=Blocked())


@pytest.mark.parametrize("target", ["avx2", "baseline"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_rows_of_every_length_are_moved_without_masks(target, dtype):
    for n in range(17, 49):
        check_guarded(*float_operands(3, n, n, dtype=dtype), cpu(target), config=Blocked())


@pytest.mark.parametrize("packed", [False, True])
def test_bytes_that_a_batch_shares_take_each_matrix_s_zero_points(packed):
    shared = weights(40, 70, batch=(3,))
    b = gs.Quantized(np.broadcast_to(shared.data[0], shared.shape), shared.scale, shared.zero_point)
    check_floats(random_floats((3, 130, 40)), b, "cpu", packed=packed)


@pytest.mark.parametrize("layout", ["N", "T"])
def test_weights_that_exceed_the_cache_are_prefetched_harmlessly(layout, monkeypatch):
    monkeypatch.setattr(configs, "_CACHED_BYTES", 0)
    for packed in (False, True):
        check_guarded(random_floats((2, 75)), weights(75, 203, layout=layout), "cpu", packed=packed)


@every_float_dtype
def test_packed_floats_keep_their_size(dtype):
    b = random_floats((96, 128), dtype)
    assert gs.pack_rhs(b, device="cpu").data.nbytes == b.nbytes


@pytest.mark.parametrize("layout", ["NN", "TT"])
@every_kernel
def test_infinities_stay_in_their_rows_and_columns(config, layout):
    """They lie at the ends of K, next to its padding."""
    m, k, n = SIZES[config][-2]
    a, b = float_operands(m, k or 5, n, layout=layout, batch=(2,))
    a[0, -1, -1], a[1, 0, 0], b[0, 0, -1], b[1, -1, 0] = np.inf, np.nan, -np.inf, np.inf
    result = check_floats(a, b, "cpu", config=config)
    assert np.isfinite(result[0, :-1, :-1]).all()
    assert np.isinf(result[0, -1, :-1]).all()


@every_float_dtype
@every_kernel
def test_denormals_are_kept(config, dtype):
    size = np.dtype(dtype).itemsize
    a = np.arange(1, 46, dtype=f"u{size}").view(dtype).reshape(9, 5)
    assert_same_bits(gs.matmul(a, np.eye(5, 70, dtype=dtype), config=config)[:, :5], a)


@every_target
def test_sums_in_half_round_each_step_across_pieces(target):
    a, b = float_operands(7, 1100, 3, dtype="float16")
    expected = np.zeros((7, 3), np.float16)
    for column, row in zip(np.float32(a).T, np.float32(b), strict=True):
        expected = np.float16(expected + np.outer(column, row))
    assert_same_bits(gs.matmul(a, b, accumulator="float16", device=cpu(target)), expected)


def test_the_kernel_for_few_rows_refuses_to_sum_in_half():
    with pytest.raises(ValueError, match="cannot sum in float16"):
        gs.matmul(*float_operands(2, 3, 4, dtype="float16"), accumulator="float16", config=FewRows())


@pytest.mark.parametrize("config", [Blocked(), FewRows()], ids=repr)
@pytest.mark.parametrize("threads", [1, 3], ids=["whole", "split"])
def test_a_deep_positive_sum_stays_accurate(config, threads, monkeypatch):
    monkeypatch.setattr(splits, "thread_count", lambda: threads)
    rng, k = np.random.default_rng(0), 2_000_000 + threads
    a, b = rng.random((1, k), np.float32), column_major(rng.random((k, 2), np.float32))
    assert_same_bits(check_floats(a, b, "cpu", config=config), gs.matmul(a, b, config=config))


def test_a_split_k_is_finished_once(monkeypatch):
    monkeypatch.setattr(splits, "thread_count", lambda: 4)
    m, k, n = 7, 20_011, 33
    a, b = float_operands(m, k, n, batch=(2,))
    check_guarded(a, b, "cpu", alpha=0.5, bias=random_floats((n,)), activation="relu")
    check_guarded(a, weights(k, n, batch=(2,)), "cpu", bias=random_floats((m, 1)))
    check(*quantized_operands(m, 2 * k, n, per=("row", "column")), "cpu", bias=np.arange(n))


def test_overlapping_windows_of_b_in_a_split_k(monkeypatch):
    """A thread meets two parts of different depths that start at the same address."""
    monkeypatch.setattr(splits, "thread_count", lambda: 3)
    monkeypatch.setattr(cuts, "thread_count", lambda: 1)
    a, signal = random_floats((64, 2100)), random_floats((2420, 64))
    check_floats(a, np.lib.stride_tricks.sliding_window_view(signal, 2100, axis=0)[::320].mT, "cpu")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_one_row_reads_packed_weights_in_streams(dtype, monkeypatch):
    monkeypatch.setattr(configs, "_CACHED_BYTES", 0)
    device = CpuDevice(TARGETS["avx2"])
    for k in 3, 67, 9001:
        a, b = float_operands(1, k, 37, dtype="float32" if dtype == "int8" else dtype)
        b = weights(k, 37) if dtype == "int8" else b
        check_floats(a, b, device, packed=True)
        if dtype == "int8":
            check(*quantized_operands(1, k, 37), device, packed=True)
    assert arrange(
        problem_of(a, gs.pack_rhs(b, device=device), device=device), device.target, None
    ).job.tiles.in_streams


@pytest.mark.parametrize("target", ["host", "avx2"])
def test_threads_share_the_rows_of_a_narrow_b(target, monkeypatch):
    monkeypatch.setattr(splits, "thread_count", lambda: 3)
    device = CpuDevice(TARGETS[target])
    a, b = float_operands(3, 2001, 501)
    assert arrange(problem_of(a, b), device.target, None).split.parts == 3
    check_floats(a, b, device, bias=random_floats((501,)))
    check(*quantized_operands(1, 7001, 501, per=("tensor", "column")), device)
