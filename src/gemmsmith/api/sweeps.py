"""Running an epilogue expression over whole arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import lru_cache

from gemmsmith.api.sites import Site
from gemmsmith.arrays import Signature, inspect, transposed
from gemmsmith.backend import Device, Launch, Native
from gemmsmith.dtypes import INT32, DType
from gemmsmith.epilogue.formats import stored
from gemmsmith.epilogue.values import Value, constant
from gemmsmith.layout import Layout
from gemmsmith.problem import Access, Sweep, element_of, merge_axes

Inputs = Mapping[str, Value]

# (inputs, *settings) -> a value for each output. It keys the plan, so it is a module-level function.
Formula = Callable[..., tuple[Value, ...]]


def access(name: str, layout: Layout, rank: int) -> Access:
    return Access(name, layout.element, layout.steps(rank), by_value=layout.place is None and not layout.shape)


@lru_cache(maxsize=1024)
def _prepare(
    device: Device,
    shape: tuple[int, ...],
    names: tuple[str, ...],
    signatures: tuple[Signature, ...],
    formula: Formula,
    settings: tuple[Hashable, ...],
    reduces: bool,
) -> Launch:
    shape, count = tuple(map(int, shape)), len(signatures) - len(names)
    names = (*(f"out{index}" for index in range(count)), *names)
    accesses = [access(name, Layout.of(x), len(shape)) for name, x in zip(names, signatures, strict=True)]
    leader = accesses[count if reduces else 0]
    order = sorted(range(len(shape)), key=lambda axis: -abs(leader.strides[axis]))
    sizes, strides = merge_axes(
        [shape[axis] for axis in order], [[each.strides[axis] for axis in order] for each in accesses]
    )
    missing = max(3 - len(sizes), 0)
    *batch, rows, columns = (1,) * missing + sizes
    accesses = [replace(x, strides=(0,) * missing + steps) for x, steps in zip(accesses, strides, strict=True)]
    outputs, inputs = tuple(accesses[:count]), tuple(accesses[count:])
    values = formula({each.name: element_of(each) for each in inputs}, *settings)
    results = tuple(stored(value, each.dtype) for value, each in zip(values, outputs, strict=True))
    return device.sweep(Sweep(tuple(batch), rows, columns, outputs, inputs, results, reduces))


def sweep(
    device: Device,
    shape: tuple[int, ...],
    outputs: tuple[Native, ...],
    inputs: Mapping[str, Native],
    formula: Formula,
    *settings: Hashable,
    reduces: bool = False,
) -> None:
    """Run `formula` at each index of `shape`, to which all arrays broadcast. They are on the device already."""
    if 0 not in shape:
        arrays = (*outputs, *inputs.values())
        signatures = tuple([inspect(array, "")[1] for array in arrays])
        _prepare(device, shape, tuple(inputs), signatures, formula, settings, reduces)(arrays)


def _zeros(_: Inputs, count: int) -> tuple[Value, ...]:
    return (constant(0, INT32),) * count


def maxima(
    device: Device,
    shape: tuple[int, ...],
    kept: tuple[int, ...],
    count: int,
    inputs: Mapping[str, Native],
    formula: Formula,
    *settings: Hashable,
) -> tuple[Native, ...]:
    """The greatest of 0 and each of `formula`'s `count` results, reduced to the shape `kept`."""
    outputs = tuple(device.empty(kept, INT32) for _ in range(count))
    sweep(device, kept, outputs, {}, _zeros, count)
    sweep(device, shape, outputs, inputs, formula, *settings, reduces=True)
    return outputs


def _same(inputs: Inputs) -> tuple[Value, ...]:
    return (inputs["source"],)


def copy_into(device: Device, target: Native, source: Native) -> Native:
    sweep(device, target.shape, (target,), {"source": source}, _same)
    return target


def computed_like(
    site: Site, layout: Layout, dtype: DType, inputs: Mapping[str, Native], formula: Formula, *settings: Hashable
) -> Native:
    """A new array of `formula`'s values where the caller's kind lives, transposed in memory if `layout` is."""
    device, shape = site.device, layout.shape
    if not layout.is_transposed:
        result = device.empty(shape, dtype)
        sweep(device, shape, (result,), inputs, formula, *settings)
        return site.collect(result)
    result = device.empty((*shape[:-2], shape[-1], shape[-2]), dtype)
    sweep(device, shape, (transposed(result),), inputs, formula, *settings)
    return transposed(site.collect(result))
