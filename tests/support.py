"""Operands to test with, and the comparison with the reference."""

import ctypes
import importlib
import itertools
import mmap
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import pytest

import gemmsmith as gs
from gemmsmith import reference

BYTE_DTYPES = ("uint8", "int8")
PAIRINGS = tuple(itertools.product(BYTE_DTYPES, repeat=2))
# N: rows are contiguous. T: columns are.
LAYOUTS = ("NN", "NT", "TN", "TT")
ROUNDINGS = ("onnxruntime", "onnx-reference", "acl", "litert-bmm", "litert-fc", "litert-fc-reference")

every_pairing = pytest.mark.parametrize("dtypes", PAIRINGS, ids="-".join)
every_layout = pytest.mark.parametrize("layout", LAYOUTS)
every_rounding = pytest.mark.parametrize("rounding", ROUNDINGS)


def unavailable(reason):
    """Skip the test, except in CI, where everything must run."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def require(module):
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        return unavailable(f"{module} is not installed")


def in_fresh_process(function, *arguments):
    """Call a module-level function where no earlier test has compiled or allocated anything."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@cache
def bare_cpu():
    """This CPU, described as having neither a fused multiply-add nor conversions of float16."""
    from gemmsmith.cpu import CpuDevice, jit  # here, since some tests require that LLVM is not loaded
    from gemmsmith.kernels.cpu.target import describe

    return CpuDevice(describe(jit.host_target().triple, "", frozenset()))


def random_bytes(shape, dtype="uint8", seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8).view(dtype)


def random_bias(shape, dtype="int32", seed=0):
    values = np.random.default_rng(seed).normal(size=shape)
    return (values * (20_000 if np.dtype(dtype).kind == "i" else 2)).astype(dtype)


def column_major(array):
    """The same values, with each matrix stored transposed."""
    return np.ascontiguousarray(array.mT).mT


def operands(m, k, n, *, dtypes=("uint8", "int8"), layout="NN", batch=(), seed=0):
    """Plain random A and B over the whole range of their dtypes."""
    a = random_bytes((*batch, m, k), dtypes[0], 2 * seed)
    b = random_bytes((*batch, k, n), dtypes[1], 2 * seed + 1)
    return tuple(column_major(x) if letter == "T" else x for x, letter in zip((a, b), layout, strict=True))


def quantized(data, per="tensor", seed=0):
    """`data` with random parameters, different for each row or column of each matrix if `per` says so."""
    shape = ()
    if per != "tensor":
        shape = (*data.shape[:-1], 1) if per == "row" else (*data.shape[:-2], 1, data.shape[-1])
    rng = np.random.default_rng([seed, *data.shape])
    # Zero points near the middle keep the accumulators on both sides of zero.
    middle = 128 if data.dtype == np.uint8 else 0
    zero_point = middle + rng.integers(1, 20, shape) * rng.choice([-1, 1], shape)
    return gs.Quantized(data, np.float32(rng.uniform(0.005, 0.02, shape)), zero_point)


def quantized_operands(m, k, n, *, per=("tensor", "tensor"), seed=0, **keywords):
    a, b = operands(m, k, n, seed=seed, **keywords)
    return quantized(a, per[0], 2 * seed), quantized(b, per[1], 2 * seed + 1)


def requantize_for(k, dtype="int8", rounding="onnxruntime"):
    """Spreads a product of `quantized_operands` over the 8-bit range: saturated values would hide errors."""
    return gs.Requantize(0.021 * max(k, 1) ** 0.5, 125 if dtype == "uint8" else -3, dtype, rounding)


STAGES = ("QuantizeDown", "QuantizeDownFixedPoint", "QuantizeDownFloat")


def stage_for(name, k, columns=None, dtype="int8", **bounds):
    """As `requantize_for`, from `gs.stages`. With `columns`, each has a multiplier and a shift of its own."""
    real = np.iinfo(dtype).max / 20_000 / max(k, 1) ** 0.5 / (2 if dtype == "uint8" else 1)
    real *= 2 ** np.random.default_rng(k).uniform(-2, 1, columns)
    offset = 125 if dtype == "uint8" else -3
    if name == "QuantizeDownFloat":
        return gs.stages.QuantizeDownFloat(real, offset, dtype, **bounds)
    multiplier, shift = gs.stages.quantized_multiplier(real)
    if name == "QuantizeDown":
        return gs.stages.QuantizeDown(multiplier >> 22, shift + 9, int(offset / np.mean(real)), dtype, **bounds)
    return gs.stages.QuantizeDownFixedPoint(multiplier, shift, offset, dtype, **bounds)


def on_device(device, *values):
    return tuple(gs.to_device(value, device) for value in values)


def with_aligned_rows(x, device):
    """The same matrices on a device, with each row in memory padded to 16 bytes by another value."""
    if x.data.strides[-2] < x.data.strides[-1]:
        return with_aligned_rows(x.mT, device).mT
    width = x.shape[-1]
    padded = np.pad(x.data, [(0, 0), (0, 0), (0, -width % 16)], constant_values=77)
    return gs.Quantized(gs.to_device(padded, device)[..., :width], x.scale, x.zero_point)


def overwrite(array, values):
    """Change a dense array in place, to the values of another of its kind."""
    if hasattr(array, "__setitem__"):
        array[:] = values
    else:  # our own CUDA arrays, which only a kernel writes
        from gemmsmith.cuda_runtime.driver import checked, cu, on_gpu

        with on_gpu(array.index):
            checked(cu.cuMemcpyDtoD(array.address, values.address, array.nbytes))


class Producer:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **keywords):
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def on_host(value):
    """Copies what lives on a device; host values reach the reference untouched by the package."""
    data = value.data if isinstance(value, gs.Quantized) else value
    if data is None or isinstance(data, np.ndarray | np.generic | int | float | list):
        return value
    return gs.to_numpy(value)


def _with_host_bias(stages):
    return stages | {"bias": on_host(stages.get("bias"))}


def assert_same_bits(actual, expected):
    """Equal in dtype, shape and every bit but a NaN's own. A `Quantized` stands for its data."""
    actual = on_host(actual)
    actual = np.asarray(actual.data if isinstance(actual, gs.Quantized) else actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{expected.itemsize}"
    wrong = (actual.view(bits) != expected.view(bits)) & ~(np.isnan(actual) & np.isnan(expected))
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} values differ in shape {wrong.shape}; "
            f"at {first} found {actual[first]!r}, expected {expected[first]!r}"
        )


def check(a, b, device, *, packed=False, out=None, config=None, **stages):
    """Compare `gs.matmul` with the reference, and return its result. `packed` packs B first."""
    # The reference goes first, since `out` may overlap what it reads.
    expected = reference.matmul(on_host(a), on_host(b), **_with_host_bias(stages))
    if packed:
        b = gs.pack_rhs(b, device=device)
    result = gs.matmul(a, b, device=device, out=out, config=config, **stages)
    assert isinstance(result, gs.Quantized) == isinstance(stages.get("requantize"), gs.Requantize)
    assert_same_bits(result, expected)
    if out is not None:
        assert (result.data if isinstance(result, gs.Quantized) else result) is out
    return result


def check_finish(acc, device, **stages):
    """Compare `gs.finish` with the reference, and return its result's data on the host."""
    expected = reference.finish(acc, **_with_host_bias(stages))
    assert_same_bits(gs.finish(gs.to_device(acc, device), **stages), expected)
    return expected


def guarded(array, side):
    """A copy of a dense array whose "start" or "end" touches a page that kills the process when accessed."""
    page = mmap.PAGESIZE
    usable = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * page), np.uint8)
    mprotect = ctypes.CDLL(None).mprotect
    mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    no_access = 0
    for offset in (0, page + usable):
        assert mprotect(memory.ctypes.data + offset, page, no_access) == 0
    offset = {"start": page, "end": page + usable - array.nbytes}[side]
    copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    copy[...] = array
    return copy
