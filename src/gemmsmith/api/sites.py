"""Finding the device for a call, and moving host arrays there and back."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gemmsmith.arrays import Array, Kind, inspect, is_instance
from gemmsmith.arrays.cupy import CUPY
from gemmsmith.arrays.pytorch import CUDA_TENSORS
from gemmsmith.backend import Device, Native
from gemmsmith.cache import once
from gemmsmith.errors import DeviceError
from gemmsmith.layout import Layout, laid_out

# Backends are imported on first use: each takes longer to load than the rest of the package.


@once
def _cpu() -> Device:
    from gemmsmith.cpu import CpuDevice

    return CpuDevice()


def _opencl_devices() -> tuple[Device, ...]:
    from gemmsmith.opencl import default_devices

    return default_devices()


def _cuda_devices() -> tuple[Device, ...]:
    with suppress(DeviceError):  # naming one says what is missing
        from gemmsmith.cuda import default_devices

        return default_devices()
    return ()


def device_at(place: Any, *kinds: Kind) -> Device:
    """The device for arrays of these kinds."""
    if place is None:
        return _cpu()
    if isinstance(place, int):
        from gemmsmith.cuda import device_of

        return device_of(place).serving(kinds)
    from gemmsmith.opencl import device_of_queue

    return device_of_queue(place)


def devices() -> list[Device]:
    """The CPU, then each CUDA device, then each OpenCL device, GPUs first."""
    return [_cpu(), *_cuda_devices(), *_opencl_devices()]


def find_device(given: Any) -> Device:
    """The device that `device=` takes a name, or an array library's own device or queue, to mean."""
    if isinstance(given, Device):
        return given
    if type(given).__name__ == "CommandQueue":
        return device_at(given)
    if is_instance(given, "cupy.cuda", "Device"):
        return device_at(given.id, CUPY)
    if is_instance(given, "torch", "device"):
        gpus = sys.modules["torch"].cuda
        if given.type == "cuda" and gpus.is_available():
            gpus.init()
            return device_at(gpus.current_device() if given.index is None else given.index, CUDA_TENSORS)
        given = str(given)
    if not isinstance(given, str):
        raise TypeError(f"device is {given!r}; pass a name, an entry of gs.devices(), or a library's device or queue")
    if given == "cpu":
        return _cpu()
    if match := re.fullmatch(r"cuda(?::([0-9]+))?", given):
        return device_at(int(match[1] or 0))
    for device in _opencl_devices():
        if device.name in (given, f"{given}:0"):
            return device
    hint = "install an OpenCL driver, or " if re.fullmatch("opencl(:0)?", given) else ""
    raise DeviceError(f"there is no device {given!r}; {hint}use one of {', '.join(map(str, devices()))}")


@dataclass(frozen=True)
class Site:
    """Where a call runs, and the kind of array that its caller gets back."""

    device: Device
    kind: Kind

    def moves(self, layout: Layout) -> bool:
        """Whether kernels must work on a copy of such an array."""
        return layout.place != self.device.place or not layout.is_addressable

    def fetched(self, layout: Layout) -> Layout:
        """The layout of what `fetch` returns."""
        return layout.without_repeats().densified() if self.moves(layout) else layout

    def fetch(self, native: Native, layout: Layout) -> Native:
        return self.device.upload(laid_out(native, self.fetched(layout))) if self.moves(layout) else native

    def collect(self, result: Native) -> Native:
        """A new array from the device, moved to where the caller's kind lives."""
        return self.device.download(result) if self.kind.on_host else result

    def deliver(self, result: Native) -> Array:
        return self.kind.export(self.collect(result))


def locate(
    given: object,
    operands: Mapping[str, Layout],
    others: Mapping[str, Layout],
    packed: Mapping[str, Layout] = {},
    kind: Kind | None = None,
) -> Site:
    """The site for `device=given`. Host operands move only if that, or a packed operand, says where.

    The result has the first operand's kind, unless `kind` is given.
    """
    on_devices = {name: each for name, each in {**operands, **others}.items() if each.place is not None}
    for name, layout in on_devices.items():
        if not layout.is_addressable:
            raise ValueError(f"{name} is unaligned or byte-swapped, which a device cannot read; copy it")
    queues = {name: layout.place for name, layout in on_devices.items()}
    places = [*queues.values(), *(layout.place for layout in packed.values())]
    device = device_at(places[0]) if places else None
    if isinstance(given, str) and device is not None and given in (device.name, device.name.partition(":")[0]):
        given = device
    if given is not None or device is None:
        device = find_device("cpu" if given is None else given)
    for name, queue in queues.items():
        if queue != device.place:
            other = device_at(queue)
            if other.name == device.name:
                raise ValueError(f"{name} is on another queue of {device}; put all arrays on one queue")
            raise ValueError(f"{name} is on {other}, but the call runs on {device}; move it with gs.to_device")
    for name, layout in packed.items():
        if layout.place != device.place:
            other = device_at(layout.place)
            if other.name == device.name:
                partner = "b" if name == "a" else "a"
                raise ValueError(
                    f"{name} was packed for another queue of {device}; pass device={partner}.queue to pack"
                )
            raise ValueError(f"{name} was packed for {other}, but the call runs on {device}; pack it for that device")
    if given is None and not packed:
        for name, layout in operands.items():
            if layout.place != device.place:
                raise ValueError(
                    f"{name} is on the host, but {next(iter(queues))} is on {device}; "
                    f"move it with gs.to_device, or pass device={device.name!r}"
                )
    kinds = [layout.kind for layout in (*on_devices.values(), *packed.values())]
    kind = kind or next(iter({**operands, **packed}.values())).kind
    return Site(device.serving(kinds if kind.on_host else [kind, *kinds]), kind)  # the first allocates the result


def read(array: Array, argument: str) -> tuple[Native, Layout]:
    native, signature = inspect(array, argument)
    return native, Layout.of(signature)


def to_host(array: Array) -> np.ndarray:
    """A view of a host array, or a copy of one on a device."""
    native, layout = read(array, "x")
    return device_at(layout.place, layout.kind).download(native)
