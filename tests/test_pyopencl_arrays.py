"""The caller's own PyOpenCL arrays: their queue, their views, and parameters that stay on the device."""

import functools
import threading
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from support import (
    assert_same_bits,
    every_rounding,
    on_device,
    operands,
    quantized_operands,
    random_bias,
    random_bytes,
    requantize_for,
)

import gemmsmith as gs
from gemmsmith import reference

BAD_SCALES = [0.0, -0.0, -0.5, np.nan, np.inf, -np.inf]

# Each cuts a (2, 19, 19) view from a (4, 45, 45) array, on the host or the device alike.
VIEWS = {
    "offset": lambda x: x.reshape(-1)[3:725].reshape(2, 19, 19),
    "padded": lambda x: x[1:3, 2:21, 3:22],
    "transposed": lambda x: x[1:3, 2:21, 3:22].transpose((0, 2, 1)),
    "strided": lambda x: x[::2, 1:39:2, 3:41:2],
    "reversed": lambda x: x[2:0:-1, 19:0:-1, 19:0:-1],
}
every_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


@functools.cache
def private_queue(device):
    """A queue in a context that the package has never seen."""
    hardware = gs.to_device(np.zeros(1, np.uint8), device).queue.device
    return cl.CommandQueue(cl.Context([hardware]))


@pytest.fixture
def queue(opencl_device):
    return private_queue(opencl_device)


@pytest.fixture
def upload(queue):
    return lambda array: cl_array.to_device(queue, np.asarray(array, order="C"))


def with_device_parameters(q, upload):
    return gs.Quantized(upload(q.data), upload(q.scale), upload(np.asarray(q.zero_point).astype(q.data.dtype)))


def test_results_stay_on_the_callers_queue(queue, upload):
    a, b = operands(19, 37, 21)
    product = gs.matmul(upload(a), upload(b))
    real = gs.finish(product, scale=0.5)
    q = gs.quantize(real)
    for result in (product, real, q.data, q.dequantize(), gs.matmul(upload(a), gs.pack_rhs(upload(b)))):
        assert isinstance(result, cl_array.Array)
        assert result.queue == queue
    assert_same_bits(product.get(), reference.matmul(a, b))
    assert_same_bits(q.data.get(), reference.quantize(reference.finish(product.get(), scale=0.5))[0])


def test_work_is_ordered_with_the_callers_own(upload):
    a, b = operands(190, 370, 210)
    device_a = upload(a)
    device_a.fill(3)
    result = gs.matmul(device_a, upload(b))
    device_a.fill(0)
    assert_same_bits((result + result).get(), 2 * reference.matmul(np.full_like(a, 3), b))


@every_view
def test_operand_and_bias_views(upload, view):
    a, b, bias = *operands(45, 45, 45, batch=(4,)), random_bias((4, 45, 45))
    result = gs.matmul(view(upload(a)), view(upload(b)), bias=view(upload(bias)))
    assert_same_bits(result, reference.matmul(view(a), view(b), bias=view(bias)))


@every_view
def test_to_numpy_of_views(upload, view):
    x = random_bias((4, 45, 45))
    assert_same_bits(gs.to_numpy(view(upload(x))), view(x))


@every_view
def test_only_the_view_given_as_out_is_written(upload, view):
    a, b = operands(19, 37, 19, batch=(2,))
    expected = np.full((4, 45, 45), 99, np.int32)
    whole = upload(expected)
    out = view(whole)
    assert gs.matmul(upload(a), upload(b), out=out) is out
    view(expected)[...] = reference.matmul(a, b)
    assert_same_bits(whole.get(), expected)


def test_out_overlaps_an_operand(upload):
    stack, b = random_bytes((3, 150, 150), "int8"), random_bytes((150, 150), "int8")
    requantize = gs.Requantize(2000.0, 0, "int8")
    for source, target in ((0, 0), (0, 1), (1, 0)):
        memory = upload(stack)
        result = gs.matmul(memory[source:][:2], upload(b), requantize=requantize, out=memory[target:][:2])
        assert_same_bits(result, reference.matmul(stack[source:][:2], b, requantize=requantize))


def test_out_overlaps_the_bias(upload):
    a, b, bias = *operands(150, 37, 150), random_bias((150, 150))
    out = upload(bias)
    gs.matmul(upload(a), upload(b), bias=out[0], out=out)
    assert_same_bits(out, reference.matmul(a, b, bias=bias[0]))


def test_an_overflow_leaves_out_unwritten(upload):
    a, b = operands(19, 37, 21)
    out = upload(np.full((19, 21), 99, np.int32))
    with pytest.raises(OverflowError, match="int64"):
        gs.matmul(upload(a), upload(b), bias=upload(np.full(21, 2**31 - 1, np.int32)), out=out)
    assert np.all(out.get() == 99)


def test_a_host_bias_beside_device_operands(upload):
    a, b, bias = *operands(19, 37, 21), random_bias(21)
    assert_same_bits(gs.matmul(upload(a), upload(b), bias=bias), reference.matmul(a, b, bias=bias))


def test_operands_on_different_devices(opencl_device, upload):
    a, b = operands(19, 37, 21)
    for call in (
        lambda: gs.matmul(upload(a), gs.to_device(b, opencl_device)),
        lambda: gs.matmul(upload(a), gs.pack_rhs(b, device="cpu")),
        lambda: gs.matmul(*on_device(opencl_device, a, b), device="cpu"),
    ):
        with pytest.raises(ValueError, match="opencl"):
            call()


@pytest.mark.parametrize("per", [("tensor", "tensor"), ("row", "column")], ids="-".join)
def test_a_plan_reads_device_parameters_afresh(upload, per):
    a, b = quantized_operands(19, 37, 21, per=per)
    device_a, device_b = with_device_parameters(a, upload), with_device_parameters(b, upload)
    plan = gs.Plan(device_a, device_b)
    assert_same_bits(plan(device_a, device_b), reference.matmul(a, b))
    device_a.scale.fill(0.5)
    device_b.zero_point.fill(-128)
    expected = reference.matmul(gs.Quantized(a.data, 0.5, a.zero_point), gs.Quantized(b.data, b.scale, -128))
    assert_same_bits(plan(device_a, device_b), expected)


def test_packing_snapshots_device_parameters(upload):
    a, b = quantized_operands(19, 37, 21, per=("row", "column"))
    device_b = with_device_parameters(b, upload)
    packed = gs.pack_rhs(device_b)
    device_b.scale.fill(0.5)
    device_b.zero_point.fill(-128)
    assert_same_bits(gs.matmul(with_device_parameters(a, upload), packed), reference.matmul(a, b))


def with_bad_scales():
    """Operands with bad scales in their first rows and columns. Two negative ones must not cancel."""
    pair = quantized_operands(19, 37, 21, per=("row", "column"))
    a, b = (SimpleNamespace(data=q.data, scale=q.scale.copy(), zero_point=q.zero_point) for q in pair)
    a.scale.flat[:6] = b.scale.flat[:6] = BAD_SCALES
    return a, b


def test_bad_device_scales_give_nan(upload):
    a, b = with_bad_scales()
    device_a, device_b = with_device_parameters(a, upload), with_device_parameters(b, upload)
    result = gs.matmul(device_a, device_b, activation="relu").get()
    assert_same_bits(result, reference.matmul(a, b, activation="relu"))
    assert np.isfinite(result).sum() == 13 * 15
    assert_same_bits(device_a.dequantize(), reference.dequantize(a))


@every_rounding
def test_bad_device_scales_give_the_output_zero_point(upload, rounding):
    a, b = with_bad_scales()
    stages = {"activation": gs.activations.Clamp(1, 5), "requantize": requantize_for(37, "int8", rounding)}
    result = gs.matmul(with_device_parameters(a, upload), with_device_parameters(b, upload), **stages)
    assert_same_bits(result, reference.matmul(a, b, **stages))
    assert np.sum(result.data.get() != result.zero_point) == 13 * 15


def test_device_parameters_are_not_converted(upload):
    data = upload(random_bytes((4, 6)))
    with pytest.raises(TypeError, match="zero_point"):
        gs.Quantized(data, 1.0, upload(np.zeros((4, 1), np.int32)))
    with pytest.raises(TypeError, match="scale"):
        gs.Quantized(data, upload(np.ones((4, 1), np.float64)))
    with pytest.raises(TypeError, match="bias"):
        gs.matmul(data, data.T, bias=upload(np.zeros(4, np.int64)))


def test_numpy_integers_in_a_shape_do_not_wrap_the_bound(opencl_device):
    queue, k = opencl_device.place, np.int32(40_001)
    a, b = (cl_array.empty(queue, shape, np.uint8) for shape in ((1, k), (k, 1)))
    for x in a, b:
        x.set(np.full(x.shape, 255, np.uint8))
    assert gs.matmul(a, b, out_dtype="int64").get().item() == 255 * 255 * 40_001


def test_a_read_only_buffer_is_refused_as_out(opencl_device):
    queue = opencl_device.place
    out = cl_array.Array(queue, (2, 2), np.int32, data=cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, 16))
    with pytest.raises(ValueError, match="read-only"):
        gs.matmul(*on_device(opencl_device, *operands(2, 3, 2)), out=out)


def test_an_unordered_queue_keeps_a_dropped_result_for_those_who_read_it(opencl_device):
    context = opencl_device.place.context
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    a, b = operands(16, 16, 16)
    result, copy = gs.matmul(*on_device(queue, a, b)), cl_array.empty(queue, (16, 16), np.int32)
    queue.finish()
    gate = cl.UserEvent(context)
    copy.add_event(cl.enqueue_copy(queue, copy.data, result.data, byte_count=copy.nbytes, wait_for=[gate]))
    del result
    opener = threading.Timer(0.2, gate.set_status, [cl.command_execution_status.COMPLETE])
    opener.start()
    gs.to_device(np.zeros((16, 16), np.int32), queue)
    opener.join()
    assert_same_bits(copy, reference.matmul(a, b))


def test_packed_weights_show_only_copies_of_device_parameters(opencl_device):
    a, b = operands(3, 4, 5)
    scale = np.full(5, 0.5, np.float32)
    packed = gs.pack_rhs(gs.Quantized(*on_device(opencl_device, b, scale), per="column"))
    packed.scale.set(np.full((1, 5), 9, np.float32))
    assert_same_bits(gs.matmul(a, packed), reference.matmul(a, gs.Quantized(b, 0.5)))


def test_weights_packed_for_another_queue_say_so(opencl_device):
    a, b = operands(3, 4, 5)
    with pytest.raises(ValueError, match=r"device=a\.queue"):
        gs.matmul(gs.to_device(a, cl.CommandQueue(opencl_device.place.context)), gs.pack_rhs(b, device=opencl_device))


def test_idle_memory_can_be_given_back(opencl_device):
    device = gs.device(cl.CommandQueue(opencl_device.place.context))
    gs.matmul(*operands(64, 8, 64), device=device)
    assert device._memory._pool.held_blocks > 0
    device.release_memory()
    assert device._memory._pool.held_blocks == 0
