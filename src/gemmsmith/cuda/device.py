"""A GPU as a device, on the stream and with the allocator of one array library."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from gemmsmith.arrays import inspect
from gemmsmith.arrays.dlpack import OWN_ARRAYS
from gemmsmith.arrays.kind import CudaLibrary
from gemmsmith.backend import Device, Direct, Identity, Launch, Native, bits_of
from gemmsmith.cache import once
from gemmsmith.cuda import compiler
from gemmsmith.cuda.card import Card
from gemmsmith.cuda.launch import launcher
from gemmsmith.cuda_runtime import captured
from gemmsmith.cuda_runtime.driver import checked, cu, driver_version, follow, gpu_count, is_capturing, on_gpu
from gemmsmith.cuda_runtime.pool import pool_of
from gemmsmith.dtypes import UINT8, DType
from gemmsmith.errors import DeviceError
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.device import GpuDevice, ProductLaunch
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.frame import Source
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.runs import Run
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.problem import Product
from gemmsmith.sizes import span

_PER_THREAD_STREAM = 2
_span = lru_cache(maxsize=4096)(span)


_number_getters: dict[type, Callable[[Native], int]] = {np.ndarray: bits_of, captured.Captured: attrgetter("address")}


def _as_number(array: Native) -> int:
    """What a kernel takes for an array: its address, or the bits of a host scalar."""
    if type(array) not in _number_getters:
        library = inspect(array, "")[1][3]
        assert isinstance(library, CudaLibrary)
        _number_getters[type(array)] = library.address
    return _number_getters[type(array)](array)


@dataclass(frozen=True)
class _Launch:
    by_numbers: Callable[[tuple[int, ...]], None]

    def __call__(self, arrays: tuple[Native, ...]) -> None:
        self.by_numbers(tuple(map(_as_number, arrays)))


class CudaDevice(GpuDevice):
    """`guests` are the other libraries whose arrays a call has. Their streams go before and after its work."""

    is_gpu = True
    configs = (Blocks, FewRows, Tiled, Hopper)
    config_advice = "not for CUDA; use gs.Blocks, or FewRows, Tiled or Hopper from gemmsmith.cuda"

    def __init__(self, card: Card, library: CudaLibrary, guests: tuple[CudaLibrary, ...]):
        self._card, self._library, self.gpu, self.peaks = card, library, card.gpu, card.peaks
        self.name, self.description = f"cuda:{card.index}", card.description
        self.place = self._index = card.index
        self._stream = library.stream_getter(card.index)
        self._guest_streams = [guest.stream_getter(card.index) for guest in guests]
        self._allocator = lru_cache(maxsize=1024)(lambda shape, dtype: library.allocator(shape, dtype, card.index))

    def serving(self, kinds: Iterable[Any]) -> Device:
        libraries = dict.fromkeys(kind if isinstance(kind, CudaLibrary) else OWN_ARRAYS for kind in kinds)
        return device_of(self._index, *libraries) if libraries else self

    def identity(self) -> Identity:
        return Identity(
            "cuda", self.description, "CUDA {}.{}, NVRTC {}.{}".format(*driver_version(), *compiler.version())
        )

    def release_memory(self) -> None:
        self._refuse_capture("release memory")
        captured.drop_unused()
        pool_of(self._index).trim()

    def synchronize(self) -> None:
        self._refuse_capture("wait for the GPU")
        pool_of(self._index).drain()

    def can_wait(self) -> bool:
        if not (stream := self._stream()):
            return True
        status, capture = cu.cuStreamIsCapturing(stream)
        if not status:
            return not capture
        with on_gpu(self._index):
            return not is_capturing(stream)

    def _refuse_capture(self, action: str) -> None:
        if not self.can_wait():
            raise DeviceError(f"a CUDA graph is being captured, and cannot {action}; do that outside the capture")

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Native:
        return self._allocator(shape, dtype)()

    def upload(self, host: np.ndarray) -> Native:
        self._refuse_capture("copy an array from the host")
        array = self._begin_upload(host)
        with on_gpu(self._index):  # the caller may change the host's array next
            checked(cu.cuStreamSynchronize(self._stream()))
        return array

    def _begin_upload(self, host: np.ndarray) -> Native:
        if host.flags.c_contiguous:
            array = self.empty(host.shape, host.dtype)
        else:
            array = self._library.transposed(self.empty(host.mT.shape, host.dtype))
        if host.size:
            with on_gpu(self._index):
                checked(cu.cuMemcpyHtoDAsync(_as_number(array), host.ctypes.data, host.nbytes, self._stream()))
        return array

    def _upload_without_waiting(self, host: np.ndarray) -> Native:
        snapshot = host.copy("K")
        array = self._begin_upload(snapshot)
        pool_of(self._index).hold(snapshot, self._stream())
        return array

    def constants(self, arrays: tuple[Native, ...], kept: dict[object, tuple[Native, ...]]) -> tuple[Native, ...]:
        """Each stream has its own copies, since only that stream knows when they are ready and when they are free."""
        stream = self._stream()
        if stream and not self.can_wait():
            return self._with_uploads(arrays, lambda host: captured.upload_for_graph(host, self._index, stream))
        key = self, stream, stream == _PER_THREAD_STREAM and threading.get_ident()
        if key not in kept:
            kept[key] = self._with_uploads(arrays, self._upload_without_waiting)
        return kept[key]

    def download(self, array: Native) -> np.ndarray:
        self._refuse_capture("copy an array to the host")
        shape, strides, dtype, _, _ = inspect(array, "x")[1]
        if 0 in shape:
            return np.empty(shape, dtype)
        low, high = span(shape, strides, dtype.itemsize)
        memory, address, stream = np.empty(high - low, UINT8), _as_number(array), self._stream()
        with on_gpu(self._index), self._among_guests(stream):
            checked(cu.cuMemcpyDtoHAsync(memory.ctypes.data, address + low, memory.size, stream))
            checked(cu.cuStreamSynchronize(stream))
        pool_of(self._index).tidy()
        view = np.ndarray(shape, dtype, memory, -low, strides)
        return view.copy("K") if 2 * view.nbytes < memory.size else view

    def may_overlap(self, out: Native, arrays: tuple[Native, ...]) -> bool:
        low, high = _extent(out)
        extents = [_extent(array) for array in arrays if type(array) not in (np.ndarray, captured.Captured)]
        return any(start < high and low < end for start, end in extents)

    def check(self, problem: Product, config: object) -> None:
        if isinstance(config, Hopper) and not self.gpu.has_warpgroups:
            raise ValueError(f"config is {config!r}, but {self} is not a Hopper GPU; use gemmsmith.cuda.Tiled")
        super().check(problem, config)

    def starts_aligned(self, array: Native) -> bool:
        return not _as_number(array) % CHUNK

    def precompile(self, source: Source) -> None:
        self._card.compiled(source, lambda binary: None, owner=None)

    def launcher(self, runs: Sequence[Run], scratch: Sequence[tuple[int, DType]] = ()) -> Launch:
        steps = [launcher(self._card, run, self._stream) for run in runs]
        allocators, address = [self._allocator((size,), dtype) for size, dtype in scratch], self._library.address

        def launch_all(numbers: tuple[int, ...]) -> None:
            borrowed = [allocate() for allocate in allocators]
            numbers += tuple(map(address, borrowed))
            for step in steps:
                step(numbers)

        launch: Launch = _Launch(launch_all if scratch or len(steps) > 1 else steps[0])

        def launch_among_guests(arrays: tuple[Native, ...]) -> None:
            with self._among_guests(self._stream()):
                launch(arrays)

        return launch_among_guests if self._guest_streams else launch

    def direct(self, launch: Launch) -> Direct | None:
        if isinstance(launch, ProductLaunch) and isinstance(launch.when_aligned, _Launch):
            return Direct(launch.when_aligned.by_numbers, self._library, CHUNK, _as_number, self._allocator)
        return None

    @contextmanager
    def _among_guests(self, stream: int) -> Iterator[None]:
        """A graph cannot wait for a stream outside its capture, so there the order is the caller's to keep."""
        others = {current() for current in self._guest_streams} - {stream}
        if not others or not self.can_wait():
            yield
            return
        with on_gpu(self._index):
            if any(map(is_capturing, others)):
                raise DeviceError("another library's stream is being captured; pass a in that library's arrays")
            for other in others:
                follow(stream, other)
            yield
            for other in others:
                follow(other, stream)


def _extent(array: Native) -> tuple[int, int]:
    shape, strides, dtype, _, _ = inspect(array, "")[1]
    (low, high), address = _span(shape, strides, dtype.itemsize), _as_number(array)
    return address + low, address + high


@once
def _cards() -> tuple[Card, ...]:
    return tuple(map(Card, range(gpu_count())))


_devices: dict[tuple[object, ...], CudaDevice] = {}


def device_of(index: int, library: CudaLibrary = OWN_ARRAYS, *guests: CudaLibrary) -> CudaDevice:
    key = index, library, *guests
    if key not in _devices:
        cards = _cards()
        if not 0 <= index < len(cards):
            found = ", ".join(f"cuda:{card.index}" for card in cards) or "no GPU"
            raise DeviceError(f"there is no device 'cuda:{index}'; NVIDIA's driver sees {found}")
        _devices.setdefault(key, CudaDevice(cards[index], library, guests))
    return _devices[key]


def default_devices() -> tuple[Device, ...]:
    return tuple(device_of(card.index) for card in _cards())
