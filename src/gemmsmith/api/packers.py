"""From the signature of an operand to what packs or unpacks it. All of their checks are here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np

from gemmsmith.api.operands import Operand
from gemmsmith.api.results import prefixed
from gemmsmith.api.sites import locate, read
from gemmsmith.backend import Launch, Native
from gemmsmith.layout import Layout
from gemmsmith.packing import Packing
from gemmsmith.problem import MAX_FOLDED_ROWS, Access, Reshape, merge_batch
from gemmsmith.sizes import batch_strides


class Packer(ABC):
    """For one kind of operand, on one device. It holds no array."""

    def __init__(self, operand: Operand, argument: str, device: object):
        self._operand, self._argument, self._given = operand, argument, operand.layout
        self.site = locate(device, {argument: self._given}, prefixed(f"{argument}'s ", operand.spec))
        self._device, self._fetched = self.site.device, self.site.fetched(self._given)

    @abstractmethod
    def pack(self, data: Native) -> tuple[Native, Native, Operand]:
        """The packed buffer, the same elements as products read them, and what those are to a product."""

    @abstractmethod
    def _fill(self, plain: Native, buffer: Native) -> None: ...

    def unpack(self, buffer: Native) -> Native:
        plain = self._device.empty(self._given.shape, self._given.element)
        if prod(self._given.shape):
            self._fill(plain, buffer)
        return plain

    def _layout_in(self, buffer: Native, batch: tuple[int, ...], matrix_bytes: int) -> Layout:
        """Only the batch axes have strides."""
        shape, strides = self._given.shape, (*batch_strides(batch, matrix_bytes), 0, 0, 0)
        return Layout(shape, strides[: len(shape)], self._given.element, read(buffer, "")[1].kind, self._device.place)

    def _packed(self, layout: Layout, packing: Packing | None) -> Operand:
        return self._operand._replace(
            signature=layout,
            packed_for=self._device,
            packing=packing,
            packed_as=self._argument,
            origin=self._given.kind,
        )


class _OwnPacker(Packer):
    """Matrices that a broadcast repeats are packed once."""

    @cached_property
    def _distinct(self) -> tuple[int, ...]:
        return self._given.without_repeats().shape[:-2]

    def pack(self, data: Native) -> tuple[Native, Native, Operand]:
        buffer = self._device.pack(self.site.fetch(data, self._given), *self._walk(self._distinct, self._fetched))
        return buffer, buffer, self._packed(self._layout_in(buffer, self._distinct, buffer.shape[1]), None)

    def _fill(self, plain: Native, buffer: Native) -> None:
        layout = self._layout_in(buffer, self._distinct, buffer.shape[1])
        self._device.unpack(plain, buffer, *self._walk(layout.shape[:-2], layout))

    def _walk(self, batch: tuple[int, ...], layout: Layout) -> tuple[tuple[int, ...], int, int, Access]:
        """The batch, K, N and access as a device takes them. A vector is one column."""
        shape, is_vector = self._given.shape, len(self._given.shape) == 1
        *_, k, n = shape + (1,) * is_vector
        merged, (access,) = merge_batch(
            batch, [Access("b", layout.element, layout.steps(len(shape)) + (0,) * is_vector)]
        )
        return merged, k, n, access


class _AclPacker(Packer):
    def __init__(self, operand: Operand, argument: str, device: object, packing: Packing):
        super().__init__(operand, argument, device)
        shape, self._packing = self._given.shape, packing
        if packing.as_3d and len(shape) < 3:
            raise ValueError(f"a has shape {shape}, but as_3d needs (..., D, H, K); use as_3d=False")
        if packing.strip_lines > MAX_FOLDED_ROWS:
            raise ValueError(
                f"layout puts {packing.strip_lines} lines side by side, but holds at most 2**30 lines; "
                f"use a smaller {'v0' if argument == 'a' else 'h0'}"
            )
        problem = self._problem(self._fetched, unpacks=False)
        if problem.all_lines > MAX_FOLDED_ROWS:
            raise ValueError(f"{argument} has shape {shape}, but a layout holds at most 2**30 lines; split it")
        self._shape = *shape[: -3 if packing.as_3d else -2], *problem.packed_shape[-2:]
        self._packs = self._device.reshape(problem)
        self._result: Operand | None = None

    def _problem(self, plain: Layout, unpacks: bool) -> Reshape:
        """A vector is one line."""
        shape = self._given.shape
        *batch, lines, k = (1,) * (len(shape) == 1) + shape
        access = Access("plain", plain.element, plain.steps(len(batch) + 2))
        if self._argument == "b" and len(shape) > 1:
            lines, k, access = k, lines, access.transposed()
        merged, (access,) = merge_batch(tuple(batch), [access], keeps_last=self._packing.as_3d)
        return Reshape(merged, lines, k, access, self._packing, unpacks)

    def pack(self, data: Native) -> tuple[Native, Native, Operand]:
        device, has_elements = self._device, prod(self._shape) > 0
        buffer = readable = device.empty(self._shape, self._given.element)
        if has_elements:
            self._packs((buffer, self.site.fetch(data, self._given)))
            readable = device.as_image(buffer) if self._packing.image else buffer
        if not device.reads_packings:
            buffer.setflags(write=False)
            readable = np.array(data, self._given.element, order="K")
        self._result = self._result or self._describe(buffer, readable)
        return buffer, readable, self._result

    def _describe(self, buffer: Native, readable: Native) -> Operand:
        *batch, strips, width = self._shape
        layout = self._layout_in(buffer, tuple(batch), strips * width * self._given.dtype.itemsize)
        has_planes = self._packing.as_3d and layout.shape[-3] > 1  # a single one may broadcast
        packing = replace(self._packing, as_3d=has_planes, image=self._packing.image and readable is not buffer)
        return self._packed(layout if self._device.reads_packings else read(readable, "")[1], packing)

    @cached_property
    def _unpacks(self) -> Launch:
        dense = self._given._replace(strides=(0,) * len(self._given.shape)).densified()
        return self._device.reshape(self._problem(dense, unpacks=True))

    def _fill(self, plain: Native, buffer: Native) -> None:
        self._unpacks((plain, buffer))


@lru_cache(maxsize=1024)
def find_packer(fields: tuple[Any, ...], argument: str, packing: Packing | None, device: Any) -> Packer:
    operand = Operand(*fields)
    operand.check(argument, takes_any_bits=packing is not None)
    return _AclPacker(operand, argument, device, packing) if packing else _OwnPacker(operand, argument, device)
