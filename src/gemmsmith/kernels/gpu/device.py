"""What the GPU backends share: all but their memory and the way they launch a run."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from math import prod
from typing import Any, ClassVar

from gemmsmith.backend import Device, Launch, Native, Space
from gemmsmith.dtypes import FLOAT64, UINT8, DType
from gemmsmith.epilogue.values import Value, walk
from gemmsmith.errors import DeviceError
from gemmsmith.kernels.gpu.blocked.run import reshape_run
from gemmsmith.kernels.gpu.choice import Request, Way
from gemmsmith.kernels.gpu.choosing.blocks import favoured_blocks, packings_for
from gemmsmith.kernels.gpu.frame import Source
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.operands import as_bits, dense_access, packed_pitch
from gemmsmith.kernels.gpu.runs import Run, align_run, sweep_run
from gemmsmith.kernels.gpu.schedule import Schedule, StartsAligned, choose
from gemmsmith.packing import Packing
from gemmsmith.problem import Access, Product, Reshape, Sweep, element_of


class GpuDevice(Device):
    gpu: Gpu
    reads_packings = True
    configs: ClassVar[tuple[type, ...]]
    config_advice: ClassVar[str]

    @abstractmethod
    def starts_aligned(self, array: Native) -> bool:
        """Whether the first byte lies on a chunk. A plan's signature does not say."""

    @abstractmethod
    def launcher(self, runs: Sequence[Run], scratch: Sequence[tuple[int, DType]] = ()) -> Launch:
        """Compile runs over a launch's arrays, followed by scratch arrays of these sizes and dtypes."""

    @abstractmethod
    def precompile(self, source: Source) -> None:
        """Leave a kernel in the disk cache, for another process to load."""

    def gpu_for(self, problem: Product) -> Gpu:
        """With whatever is found out only when a product needs it."""
        return self.gpu

    def check(self, problem: Product, config: Any) -> None:
        self._check_float64(problem.result())
        if config is not None:
            if not issubclass(type(config.kernel if type(config) is Way else config), self.configs):
                raise TypeError(f"config is {config!r}, which is {self.config_advice}")
            if problem.count * problem.m * problem.n:
                choose(problem, self.gpu, config, StartsAligned())

    def _check_float64(self, *results: Value) -> None:
        if not self.gpu.has_float64 and any(value.dtype == FLOAT64 for value in walk(results)):
            raise DeviceError(f"this rounding multiplies in float64, which {self} lacks; use another, or the CPU")

    def product(self, problem: Product, config: Any) -> Launch:
        return ProductLaunch(self, problem, config, config)

    def tuned_product(self, problem: Product, config: Any) -> Launch:
        """Tuning says nothing about arrays that do not start on chunks."""
        return ProductLaunch(self, problem, config, None)

    def space(self, problem: Product) -> Space:
        from gemmsmith.kernels.gpu.space import GpuSpace

        return GpuSpace(problem, self.gpu_for(problem))

    def config_fields(self, config: Way) -> dict[str, Any]:
        return config.fields()

    def read_config(self, fields: Mapping[str, Any]) -> Way:
        return Way.read(fields, self.configs)

    def sweep(self, problem: Sweep) -> Launch:
        self._check_float64(*problem.results)
        return self.launcher([sweep_run(problem, self.gpu, tuple(range(len(problem.accesses))))])

    def pack(self, b: Native, batch: tuple[int, ...], k: int, n: int, access: Access) -> Native:
        """Each column becomes an aligned row. Its sum costs nothing to take while multiplying, and is not kept."""
        shape = prod(batch), n * packed_pitch(k, access.dtype) * access.dtype.itemsize
        packed = self.empty(shape, UINT8)
        if prod(shape):
            _packer(self, batch, k, n, access)((packed, b))
        return packed

    def unpack(self, out: Native, packed: Native, batch: tuple[int, ...], k: int, n: int, access: Access) -> None:
        source = as_bits(replace(access, strides=(*access.strides[:-2], 1, packed_pitch(k, access.dtype))), "source")
        dense = dense_access("out", source.dtype, batch, k, n)
        self.sweep(Sweep(batch, k, n, (dense,), (source,), (element_of(source),), reduces=False))((out, packed))

    def reshape(self, problem: Reshape) -> Launch:
        @cache
        def launch_for(starts_aligned: bool) -> Launch:
            return self.launcher([reshape_run(problem, self.gpu, starts_aligned, (0, 1))])

        return lambda arrays: launch_for(all(map(self.starts_aligned, arrays)))(arrays)

    def packings_for(self, count: int, m: int, n: int, dtype: DType) -> tuple[Packing, Packing]:
        blocks = favoured_blocks(m, n, count, dtype.itemsize, self.gpu)
        return packings_for(replace(blocks, m0=max(blocks.m0, 2)), m, n, self.gpu)


class ProductLaunch:
    """The kernels depend on whether the arrays start on chunks, which only a call shows."""

    def __init__(self, device: GpuDevice, problem: Product, config: Request, when_unaligned: Request):
        self._device, self._problem, self._config, self._when_unaligned = device, problem, config, when_unaligned
        self._launches: dict[tuple[bool, ...], Launch] = {}
        self._ignores_out = not device.gpu.has_warpgroups
        self.when_aligned = self._prepare(StartsAligned())

    def _prepare(self, starts_aligned: StartsAligned) -> Launch:
        config = self._config if all(starts_aligned) else self._when_unaligned
        schedule = Schedule(self._problem, self._device.gpu_for(self._problem), config, starts_aligned)
        return self._launches.setdefault(starts_aligned, self._device.launcher(schedule.runs, schedule.scratch))

    def __call__(self, arrays: tuple[Native, ...]) -> None:
        is_aligned = self._device.starts_aligned
        found = is_aligned(arrays[1]), is_aligned(arrays[2]), self._ignores_out or is_aligned(arrays[0])
        (self._launches.get(found) or self._prepare(StartsAligned(*found)))(arrays)


@lru_cache(maxsize=256)
def _packer(device: GpuDevice, batch: tuple[int, ...], k: int, n: int, access: Access) -> Launch:
    out = dense_access("out", access.dtype, batch, n, packed_pitch(k, access.dtype))
    return device.launcher([align_run(batch, n, k, out, access.transposed(), device.gpu, (0, 1))])
