"""Packing an operand, in the device's own layout or in one of ACL's, and unpacking it."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from gemmsmith.api.matmul import route_of
from gemmsmith.api.operands import Operand, Packed, PackedLhs, PackedRhs, read_operand, snapshot
from gemmsmith.api.quantized import Quantized, assemble
from gemmsmith.api.results import prefixed
from gemmsmith.api.sites import Site, locate, read
from gemmsmith.arrays import Array
from gemmsmith.backend import Device, Launch, Native
from gemmsmith.layout import Layout
from gemmsmith.packing import LhsLayout, Packing, RhsLayout
from gemmsmith.parameters import Parameters
from gemmsmith.problem import MAX_FOLDED_ROWS, Access, Reshape, merge_batch
from gemmsmith.sizes import batch_strides


def pack_lhs(a: Array | Quantized, layout: LhsLayout, device: object = None) -> PackedLhs:
    """Snapshot a left operand, with its parameters, in one of ACL's layouts."""
    if not isinstance(layout, LhsLayout):
        raise TypeError(f"layout is {layout!r}; pass a gs.LhsLayout")
    return PackedLhs(*_pack(a, "a", layout.packing, device), layout)


def pack_rhs(b: Array | Quantized, layout: RhsLayout | None = None, device: object = None) -> PackedRhs:
    """Snapshot weights, with their parameters, in one of ACL's layouts or else in the device's own."""
    if not isinstance(layout, RhsLayout | None):
        raise TypeError(f"layout is {layout!r}; pass a gs.RhsLayout, or leave it out")
    return PackedRhs(*_pack(b, "b", layout.packing if layout else None, device), layout)


def choose_layouts(a: Array | Quantized, b: Array | Quantized, device: object = None) -> tuple[LhsLayout, RhsLayout]:
    """The layouts of ACL's in which a GPU is expected to multiply such operands fastest."""
    route = route_of(a, b, device=device, out_dtype="float32")
    count, m, n = (max(size, 1) for size in (prod(route.batch), route.m, route.n))
    of_a, of_b = route.device.packings_for(count, m, n, route.a.layout.element)
    return (
        LhsLayout(of_a.p0, of_a.k0, of_a.g0, of_a.interleave, transpose=not of_a.along_k),
        RhsLayout(of_b.p0, of_b.k0, of_b.g0, of_b.interleave, transpose=of_b.along_k),
    )


def _pack(
    given: Array | Quantized, argument: str, packing: Packing | None, device: object
) -> tuple[Native, Native, Parameters, Operand]:
    """The buffer, what products read, the parameters, and the `Operand`."""
    if isinstance(given, Packed):
        raise TypeError(f"{argument} is packed already; pass the original, or gs.unpack({argument})")
    data, parameters, fields = read_operand(given, argument)
    operand = Operand(*fields)
    operand.check(argument, takes_any_bits=packing is not None)
    layout = operand.layout
    site = locate(device, {argument: layout}, prefixed(f"{argument}'s ", operand.spec))
    target, fetched = site.device, site.fetched(layout)
    if packing is None:  # matrices that a broadcast repeats are packed once
        buffer = readable = target.pack(
            site.fetch(data, layout), *_weights_of(layout.without_repeats().shape[:-2] + layout.shape[-2:], fetched)
        )
        strides = batch_strides(layout.without_repeats().shape[:-2], buffer.shape[1])
    else:
        problem = _reshape_of(layout.shape, fetched, argument, packing, unpacks=False)
        buffer = target.empty(_packed_shape(problem, layout.shape), layout.element)
        _run(target, problem, buffer, site.fetch(data, layout))
        readable = target.as_image(buffer) if packing.image and prod(buffer.shape) else buffer
        strides = batch_strides(tuple(buffer.shape[:-2]), prod(buffer.shape[-2:]) * layout.dtype.itemsize)
        # One plane is not 3D, and may broadcast.
        packing = replace(packing, as_3d=packing.as_3d and layout.shape[-3] > 1, image=readable is not buffer)
    if isinstance(buffer, np.ndarray):
        buffer.setflags(write=False)
    rank, kind = len(layout.shape), read(buffer, argument)[1].kind
    signature = Layout(layout.shape, (*strides, 0, 0, 0)[:rank], layout.element, kind, target.place)
    if packing and not target.reads_packings:
        readable = _from_layout(target, buffer, signature, argument, problem.packing)
        signature = read(readable, argument)[1]
    if operand.is_quantized:
        parameters = parameters.mapped(snapshot)
    packed = Operand(signature, parameters.spec, operand.is_quantized, target, packing, argument, layout.kind)
    return buffer, readable, parameters, packed


def _weights_of(shape: tuple[int, ...], layout: Layout) -> tuple[tuple[int, ...], int, int, Access]:
    """The batch, K, N and access of a b of `shape`, to which `layout` broadcasts. A vector is one column."""
    is_vector = len(shape) == 1
    *batch, k, n = shape + (1,) * is_vector
    merged, (access,) = merge_batch(
        tuple(batch), [Access("b", layout.element, layout.steps(len(shape)) + (0,) * is_vector)]
    )
    return merged, k, n, access


def _reshape_of(shape: tuple[int, ...], plain: Layout, argument: str, packing: Packing, unpacks: bool) -> Reshape:
    """A vector is one line."""
    *batch, lines, k = (1,) * (len(shape) == 1) + shape
    access = Access("plain", plain.element, plain.steps(len(batch) + 2))
    if argument == "b" and len(shape) > 1:
        lines, k, access = k, lines, access.transposed()
    if packing.as_3d and not batch:
        raise ValueError(f"a has shape {shape}, but as_3d needs (..., D, H, K); use as_3d=False")
    merged, (access,) = merge_batch(tuple(batch), [access], keeps_last=packing.as_3d)
    problem = Reshape(merged, lines, k, access, packing, unpacks)
    if problem.all_lines > MAX_FOLDED_ROWS:
        raise ValueError(f"{argument} has shape {shape}, but a layout holds at most 2**30 lines; split it")
    return problem


def _packed_shape(problem: Reshape, shape: tuple[int, ...]) -> tuple[int, ...]:
    return *shape[: -3 if problem.packing.as_3d else -2], *problem.packed_shape[-2:]


@lru_cache(maxsize=1024)
def _launch(device: Device, problem: Reshape) -> Launch:
    return device.reshape(problem)


def _run(device: Device, problem: Reshape, out: Native, source: Native) -> None:
    if prod(out.shape):
        _launch(device, problem)((out, source))


def _from_layout(device: Device, buffer: Native, logical: Layout, argument: str, packing: Packing) -> Native:
    plain = device.empty(logical.shape, logical.dtype)
    _run(device, _reshape_of(logical.shape, read(plain, argument)[1], argument, packing, unpacks=True), plain, buffer)
    return plain


def unpack(packed: PackedLhs | PackedRhs) -> Array | Quantized:
    """A new copy of the operand that was packed, in its own kind of array."""
    if not isinstance(packed, Packed):
        raise TypeError(f"packed is a {type(packed).__name__}; pass what pack_lhs or pack_rhs returned")
    operand, device = packed._operand, packed.device
    logical = operand.layout
    if packed.layout:
        plain = _from_layout(device, packed._data, logical, operand.packed_as, packed.layout.packing)
    else:
        plain = device.empty(logical.shape, logical.dtype)
        if prod(logical.shape):
            device.unpack(plain, packed._data, *_weights_of(logical.shape, logical))
    data = Site(device, operand.origin).deliver(plain)
    return assemble(data, packed._parameters.mapped(snapshot)) if operand.is_quantized else data
