"""Element-wise kernels, and their reductions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from gemmsmith.epilogue.values import Value, Varies, hoistable
from gemmsmith.kernels.cpu import vectors
from gemmsmith.kernels.cpu.code import I32, Reg, Variable, suffix, vector
from gemmsmith.kernels.cpu.target import Target
from gemmsmith.kernels.cpu.task import Slot, Source, Task, Window, contiguous


@cache
def sweep_kernel(target: Target, slots: tuple[Slot, ...], results: tuple[Value, ...], kept: Varies | None) -> Source:
    """`kept` is how a reduction's outputs vary, and None if there is no reduction."""
    task = Task(target, slots)
    with task.each_item() as arrays:
        window = Window(task, arrays, 2 * target.lanes)
        for result in results:
            window.hoist(result, {})
        outputs = dict(zip((each.name for each in slots), results, strict=False))
        if kept is None:
            _store(task, window, outputs)
        elif Varies.BY_COLUMN in kept:
            _reduce_down(task, window, outputs, Varies.BY_ROW in kept)
        else:
            _reduce_across(task, window, outputs)
    return task.source()


def _along_row(
    task: Task, window: Window, outputs: dict[str, Value], row: Reg
) -> Iterator[tuple[Reg, Reg | None, list[Reg]]]:
    """Emit the caller's loop body for each vector of a row, with its column, its count and the results."""
    printer = window.printer(row, 0, None, {})
    known = {value: printer(value) for result in outputs.values() for value in hoistable(result, Varies.BY_ROW)}
    for column, count in task.code.chunks(task.columns, window.lanes):
        computed = map(window.printer(row, column, count, known), outputs.values())
        yield column, count, [each if each.lanes else each.splat(window.lanes) for each in computed]


def _store(task: Task, window: Window, outputs: dict[str, Value]) -> None:
    with task.code.loop(0, task.rows) as row:
        for column, count, values in _along_row(task, window, outputs, row):
            for name, value in zip(outputs, values, strict=True):
                window.store(name, row, column, count, value)


def _raise_to(address: Reg, value: Reg) -> None:
    """Other tasks may share the output. Looking first spares most of the atomic updates."""
    code = address.code
    with code.when(code.emit("load_atomic", address, "monotonic", 4, typ=I32) < value):
        code.emit("atomic_rmw", "max", address, value, "monotonic")


def _reduce_across(task: Task, window: Window, outputs: dict[str, Value]) -> None:
    code, zero = task.code, task.code.constant(0, vector(I32, window.lanes))
    with code.loop(0, task.rows) as row:
        peaks = [Variable(zero) for _ in outputs]
        for _, count, values in _along_row(task, window, outputs, row):
            for peak, value in zip(peaks, values, strict=True):
                peak.set(peak.get().max(vectors.first_lanes(count, window.lanes).select(value, 0) if count else value))
        for name, peak in zip(outputs, peaks, strict=True):
            greatest = code.call(f"llvm.vector.reduce.smax.{suffix(zero.type)}", I32, peak.get())
            _raise_to(window.address(name, row, 0), greatest)


def _reduce_down(task: Task, window: Window, outputs: dict[str, Value], keeps_rows: bool) -> None:
    code, zero = task.code, task.code.constant(0, vector(I32, window.lanes))
    peaks, run = (contiguous(task.area("peaks"), task["peaks_stride"], 4), code.integer(1 if keeps_rows else task.rows))
    with code.loop(0, task.rows, run) as first:
        with code.loop(0, len(outputs)) as index, code.loop(0, task.columns, window.lanes) as column:
            peaks.at(index, column).store(zero)
        with code.loop(first, first + run) as row:
            for column, _, values in _along_row(task, window, outputs, row):
                for position, value in enumerate(values):
                    peaks.at(position, column).store(value.max(peaks.at(position, column).load(zero.type)))
        with code.loop(0, task.columns) as column:
            for position, name in enumerate(outputs):
                _raise_to(window.address(name, first, column), peaks.at(position, column).load(I32))
