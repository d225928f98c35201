"""PyTorch and CuPy on CUDA: their arrays, streams, allocators and graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_libraries import LIBRARIES, library_named
from support import (
    assert_same_bits,
    check,
    on_device,
    on_host,
    operands,
    quantized_operands,
    random_bias,
    requantize_for,
)

import gemmsmith as gs
from gemmsmith import reference

STAGES = {"activation": "relu", "requantize": requantize_for(80)}
# (m, k, n, layout): one launch, a copy before the product, and scratch for the pieces of K
SHAPES = {"plain": (200, 80, 144, "NT"), "copied": (600, 601, 603, "TN"), "deep": (9, 40_000, 11, "NT")}


@pytest.fixture(params=LIBRARIES)
def library(request, cuda_device):
    return library_named(request.param)


def resident(library, shape="plain", seed=0):
    m, k, n, layout = SHAPES[shape]
    a, b = quantized_operands(m, k, n, layout=layout, per=("row", "column"), seed=seed)
    return on_device(library.device, a, b, random_bias(n, seed=seed))


def expected_of(a, b, bias, **stages):
    return reference.matmul(on_host(a), on_host(b), bias=on_host(bias), **stages)


@pytest.mark.parametrize("out_dtype", ["int32", "int64", "float32", "float16", "bfloat16"])
def test_results_are_the_librarys_own(library, out_dtype):
    a, b, bias = resident(library)
    for _ in range(3):
        assert isinstance(check(a, b, None, bias=bias, out_dtype=out_dtype), library.array_type)


def test_parameters_on_the_device_are_read_at_each_call(library):
    a, b = operands(70, 80, 48, layout="NT")
    host = np.linspace(0.1, 0.2, 48, dtype=np.float32), np.arange(70, dtype=np.uint8)
    data_a, data_b, scale, zero_point = on_device(library.device, a, b, *host)
    left, right = gs.Quantized(data_a, 0.5, zero_point, per="row"), gs.Quantized(data_b, scale, per="column")
    assert isinstance(right.scale, library.array_type)
    for factor in 1, 2, 4:
        expected = reference.matmul(
            gs.Quantized(a, 0.5, host[1], per="row"), gs.Quantized(b, factor * host[0], per="column")
        )
        assert_same_bits(gs.matmul(left, right), expected)
        scale *= 2


@pytest.mark.parametrize("shape", SHAPES)
def test_work_goes_on_the_current_stream_and_the_host_does_not_wait(library, shape):
    a, b, bias = resident(library, shape)
    later = resident(library, shape, seed=1)[0]
    expected = expected_of(gs.Quantized(later.data, a.scale, a.zero_point), b, bias, **STAGES)
    gs.matmul(a, b, bias=bias, **STAGES)
    library.device.synchronize()
    with library.new_stream() as stream:
        gs.matmul(a, b, bias=bias, **STAGES)
        resident(library, shape)[0].data[...] = later.data  # CuPy compiles a kernel for this
        library.keep_busy()
        a.data[...] = later.data
        result = gs.matmul(a, b, bias=bias, **STAGES)
        assert library.is_busy(stream)
        assert_same_bits(result, expected)


def test_two_streams_share_no_scratch(library):
    calls = [resident(library, "deep", seed) for seed in range(2)]
    streams, results = [library.new_stream() for _ in calls], []
    library.device.synchronize()
    for _ in range(20):
        for stream, (a, b, bias) in zip(streams, calls, strict=True):
            with stream:
                results.append(gs.matmul(a, b, bias=bias))
    library.device.synchronize()
    expected = [expected_of(*call) for call in calls]
    for index, result in enumerate(results):
        assert_same_bits(result, expected[index % 2])


@pytest.mark.parametrize(("size", "out_scale"), [(512, 0.16), (2049, 0.32)], ids=["aligned", "both copied"])
def test_each_product_waits_for_the_one_before(library, size, out_scale):
    """By graph, since Python is too slow to have a kernel queued while the one before it runs."""
    host = [gs.Quantized(x, 0.01) for x in operands(size, size, size, dtypes=("int8", "int8"), layout="NT")]
    requantize = gs.Requantize(out_scale, 0, "int8")

    def chain(x, w):
        """The latest result is A and B by turns."""
        for turn in range(6):
            x = gs.Quantized(gs.matmul(*((x, w) if turn % 2 else (w, x)), requantize=requantize).data, 0.01)
        return x

    on_gpu = on_device(library.device, *host)
    replay, x = library.captured(lambda: chain(*on_gpu))
    replay()
    expected = chain(*host)  # on the CPU, which is quicker than the reference
    assert len(np.unique(expected.data)) > 16
    assert_same_bits(x, expected.data)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("packs", [False, True], ids=["plain", "packed"])
def test_a_graph_replays_on_new_data(library, shape, packs):
    a, b, bias = resident(library, shape)
    weights = gs.pack_rhs(b) if packs else b
    replay, result = library.captured(lambda: gs.matmul(a, weights, bias=bias, **STAGES))
    for seed in 1, 2:
        new_a, _, new_bias = resident(library, shape, seed)
        a.data[...], bias[...] = new_a.data, new_bias
        replay()
        assert_same_bits(result, expected_of(a, b, bias, **STAGES))


def test_a_graph_keeps_its_host_parameters_for_as_long_as_it_lives(library):
    from gemmsmith.cuda_runtime import captured

    a, b = on_device(library.device, *operands(70, 80, 48))
    library.device.release_memory()
    before = len(captured._held)

    def call():
        return gs.matmul(a, gs.Quantized(b, np.linspace(1, 2, 48), per="column"), bias=np.arange(48.0))

    expected = on_host(call())
    replay, result = library.captured(call)
    gc.collect()
    library.device.release_memory()
    clutter = [gs.to_device(np.full(48, 7, np.float32), "cuda") for _ in range(50)]
    replay()
    assert_same_bits(result, expected)
    assert len(captured._held) > before
    del replay, clutter
    gc.collect()
    library.eventually(lambda: library.device.release_memory() or len(captured._held) <= before)


def test_what_would_wait_is_refused_under_capture_and_spoils_nothing(library):
    a, b, bias = resident(library)
    calls = []

    def call():
        if calls:
            with pytest.raises(OverflowError, match="int64"):
                gs.matmul(a, b, bias=bias, out_dtype="int32")
            with pytest.raises(gs.DeviceError, match="captured"):
                gs.to_numpy(bias)
        else:
            gs.matmul(a, b, bias=bias, out_dtype="int32")
        calls.append(None)
        return gs.matmul(a, b, bias=bias, out_dtype="int64")

    replay, result = library.captured(call)
    replay()
    assert_same_bits(result, expected_of(a, b, bias, out_dtype="int64"))


def test_quantizing_can_be_captured(library):
    x = gs.to_device(random_bias((40, 96), "float32"), library.device)
    replay, result = library.captured(lambda: gs.quantize(x, per="row"))
    x *= 3
    replay()
    assert_same_bits(result, reference.quantize(on_host(x), "uint8", per="row")[0])


def test_a_result_too_large_for_the_device(library):
    a, b = on_device(library.device, np.ones((1 << 19, 16), np.int8), np.ones((16, 1 << 19), np.int8))
    for _ in range(2):
        with pytest.raises(MemoryError):
            gs.matmul(a, b)
    check(a[:5], b[:, :5], None)


def test_an_operand_left_on_the_host(library):
    a, b = operands(19, 37, 21)
    on_gpu = gs.to_device(a, library.device)
    with pytest.raises(ValueError, match="b is on the host"):
        gs.matmul(on_gpu, b)
    with pytest.raises(ValueError, match="a is on cuda:0"):
        gs.matmul(on_gpu, b, device="cpu")
    with pytest.raises(gs.DeviceError, match="cuda:99"):
        gs.matmul(on_gpu, b, device="cuda:99")
    assert isinstance(check(on_gpu, b, "cuda"), library.array_type)


def test_threads_that_have_no_context_share_a_plan(library):
    calls = [resident(library, seed=seed) for seed in range(4)]
    plan = gs.Plan(*calls[0][:2], bias=calls[0][2])
    outs = [plan(*call) for call in calls]
    for out in outs:
        out[...] = 0
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call, out: [plan(*call, out=out) for _ in range(200)], calls, outs))
    for call, out in zip(calls, outs, strict=True):
        assert_same_bits(out, expected_of(*call))


@pytest.mark.parametrize("other", ["own", *LIBRARIES])
def test_another_librarys_stream_is_kept_in_order(library, other):
    a, b = operands(200, 80, 144, layout="NT")
    left = gs.to_device(a, library.device)
    if other == "own":
        right = gs.to_device(b, "cuda")
        with library.new_stream():
            assert isinstance(check(left, right, None), library.array_type)
        return
    guest = library_named(other)
    right, source = on_device(guest.device, np.zeros_like(b), b)
    gs.matmul(left, right)
    library.device.synchronize()
    with library.new_stream(), guest.new_stream():
        guest.keep_busy()
        right[...] = source
        result = gs.matmul(left, right)
        right[...] = 0
        assert isinstance(result, library.array_type)
        assert_same_bits(result, reference.matmul(a, b))


def test_tensors_and_autograd(cuda_device):
    torch = (library := library_named("torch")).module
    a, b = on_device(library.device, *quantized_operands(19, 32, 21))
    bias, out = torch.nn.Parameter(torch.ones(21, device="cuda")), torch.zeros(19, 21, device="cuda")
    for _ in range(3):
        with torch.no_grad():
            version = out._version
            gs.matmul(a, b, bias=bias, out=out)
            assert out._version > version
        with pytest.raises(ValueError, match="requires grad"):
            gs.matmul(a, b, bias=bias, out=out)
    with pytest.raises(TypeError, match="dense"):
        gs.matmul(a.data.to_sparse(), b.data)


def test_a_tensor_that_has_lost_its_memory(cuda_device):
    a, b = on_device(library_named("torch").device, *operands(19, 32, 21))
    for _ in range(2):
        gs.matmul(a, b)
    b.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="memory"):
        gs.matmul(a, b)


def test_a_capture_of_the_other_operands_stream_is_refused(cuda_device):
    library = library_named("torch")
    a, b = operands(19, 32, 21)
    ours, theirs = gs.to_device(a, cuda_device), gs.to_device(b, library.device)
    left = gs.to_device(a, library.device)

    def call():
        if library.module.cuda.is_current_stream_capturing():
            with pytest.raises(gs.DeviceError, match="captured"):
                gs.matmul(ours, theirs)
        else:
            gs.matmul(ours, theirs)
        return gs.matmul(left, theirs)

    replay, result = library.captured(call)
    replay()
    assert_same_bits(result, reference.matmul(a, b))


def test_a_scale_outlives_changes_to_the_callers_tensor(cuda_device):
    torch = (library := library_named("torch")).module
    a, b = on_device(library.device, *operands(19, 32, 21))
    scale = torch.full((1, 21), 0.5, device="cuda")
    right = gs.Quantized(b, scale)
    before = on_host(gs.matmul(a, right))
    scale.data = scale.data.half()
    assert_same_bits(gs.matmul(a, right), before)


def test_a_packed_a_keeps_its_library_beside_the_other(cuda_device):
    torch, cupy = map(library_named, LIBRARIES)
    a, b = operands(37, 23, 51)
    for own, other in (torch, cupy), (cupy, torch):
        packed = gs.pack_lhs(gs.to_device(a, own.device), gs.LhsLayout(4, 4, 2, True, False))
        result = gs.matmul(packed, gs.to_device(b, other.device))
        assert isinstance(result, own.array_type) and isinstance(gs.unpack(packed), own.array_type)
        assert_same_bits(result, reference.matmul(a, b))
