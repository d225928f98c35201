"""The CPU as a device."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gemmsmith.backend import Device, Identity, Launch, Space
from gemmsmith.cpu import configs
from gemmsmith.cpu.arrangement import arrange
from gemmsmith.cpu.jit import addresses, compiler_name, host_target
from gemmsmith.cpu.jobs import Job, packing_job, sweep_job
from gemmsmith.cpu.keys import packed_storage
from gemmsmith.cpu.packing import bits, from_panels, reshape
from gemmsmith.cpu.space import CpuSpace
from gemmsmith.cpu.splits import Split
from gemmsmith.cpu.threads import SCRATCH_BYTES, aligned_bytes, shared_pool, thread_count
from gemmsmith.kernels.cpu.microkernel import microkernels
from gemmsmith.kernels.cpu.panels import packed_size
from gemmsmith.kernels.cpu.target import Target
from gemmsmith.problem import Access, Product, Reshape, Sweep
from gemmsmith.records import fields_of, record_from
from gemmsmith.sizes import ceil_div


class CpuDevice(Device):
    """This machine's cores. A `target` other than the host's must be one that the host can run."""

    name, is_gpu, place = "cpu", False, None
    empty = staticmethod(np.empty)  # type: ignore[assignment]

    def __init__(self, target: Target | None = None):
        self.target = target or host_target()
        dot = f"{8 * self.target.vector_bytes}-bit dot products of {'bytes' if self.target.dot.ways == 4 else 'int16'}"
        self.description = f"{self.target.cpu}, {thread_count()} threads, {dot}"

    def release_memory(self) -> None:
        """Results come from NumPy, so none is kept."""

    def synchronize(self) -> None:
        """Calls on the CPU have finished when they return."""

    def upload(self, host: np.ndarray) -> np.ndarray:
        return host

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def may_overlap(self, out: np.ndarray, arrays: tuple[np.ndarray, ...]) -> bool:
        return any([np.may_share_memory(out, array) for array in arrays if array.shape])  # noqa: C419 (quicker)

    def identity(self) -> Identity:
        return Identity("cpu", f"{self.target.cpu}, {thread_count()} threads", compiler_name())

    def space(self, problem: Product) -> Space:
        return CpuSpace(problem, self.target)

    def config_fields(self, config: Any) -> dict[str, Any]:
        return fields_of(config)

    def read_config(self, fields: Mapping[str, Any]) -> object:
        return record_from(fields, configs.KERNELS)

    def check(self, problem: Product, config: Any) -> None:
        configs.check(problem, self.target, config)
        if config is not None and problem.count * problem.m * problem.n:
            arrange(problem, self.target, config)

    def product(self, problem: Product, config: Any) -> Launch:
        _, is_swapped, split, job = arrange(problem, self.target, config)
        launch = self._split_launch(split, job) if split else self._launch(job)
        return (lambda arrays: launch((arrays[0], arrays[2], arrays[1], *arrays[3:]))) if is_swapped else launch

    def _split_launch(self, split: Split, job: Job) -> Launch:
        multiply, finish = self._launch(job), self.sweep(split.sweep())
        shape, dtype = split.shape, split.whole.epilogue.product_dtype

        def launch(arrays: tuple[np.ndarray, ...]) -> None:
            partials = np.empty(shape, dtype)
            multiply((partials, *arrays[1:]))
            finish((arrays[0], *partials, *arrays[3:]))

        return launch

    def sweep(self, problem: Sweep) -> Launch:
        return self._launch(sweep_job(problem, self.target))

    def pack(self, b: np.ndarray, batch: tuple[int, ...], k: int, n: int, access: Access) -> np.ndarray:
        if configs.packs_as_columns(access.dtype, n, self.target):
            size = access.dtype.itemsize
            packed = aligned_bytes(prod(batch) * n * k * size).reshape(prod(batch), n * k * size)
            columns = bits(b, (*batch, n, k), access.transposed().strides)
            packed.view(columns.dtype).reshape(columns.shape)[...] = columns
        else:
            shape = prod(batch), packed_size(self.target, packed_storage(self.target, access.dtype), k, n)[1]
            packed = aligned_bytes(prod(shape)).reshape(shape)
            packed[:] = 0  # padding would otherwise show whatever the memory held
            if packed.size:
                self._launch(packing_job(self.target, batch, k, n, access))((packed, b))
        packed.setflags(write=False)
        return packed

    def unpack(
        self, out: np.ndarray, packed: np.ndarray, batch: tuple[int, ...], k: int, n: int, access: Access
    ) -> None:
        if configs.packs_as_columns(access.dtype, n, self.target):
            matrices = packed.view(access.dtype).reshape(-1, n, k).mT
        else:
            matrices = from_panels(packed, k, n, access.dtype, self.target)
        steps = tuple(stride * access.dtype.itemsize // packed.shape[1] for stride in access.strides[:-2])
        out.reshape(*batch, k, n)[...] = matrices[bits(np.arange(len(packed)), batch, steps)]

    def reshape(self, problem: Reshape) -> Launch:
        return partial(reshape, problem)

    def _launch(self, job: Job) -> Launch:
        cut, items = job.cut, prod(job.batch)
        blocks_m, blocks_n = ceil_div(job.numbers["m"], cut.m), ceil_div(job.numbers["n"], cut.n)
        tasks = ceil_div(items, cut.items) * blocks_m * blocks_n
        threads = min(cut.threads, tasks)
        numbers = job.numbers | {
            "function": addresses(job.source.text, self.target, ("task",))[0],
            "tasks": tasks,
            "threads": threads,
            "items": items,
            "block_items": cut.items,
            "block_m": cut.m,
            "block_n": cut.n,
            "blocks_m": blocks_m,
            "blocks_n": blocks_n,
        }
        *offsets, end = job.scratch_offsets()
        numbers |= {f"scratch.{name}": offset for name, offset in zip(job.areas, offsets, strict=True)}
        assert end <= SCRATCH_BYTES
        tiles = job.tiles
        callees = addresses(microkernels(tiles), self.target, tuple(tiles.names)) if tiles else ()
        return shared_pool().launcher(job.source.table(numbers, job.batch, job.accesses, callees), threads)
