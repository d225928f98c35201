"""The native half of the thread pool: sharing out a call's tasks without the GIL.

The caller posts a job and opens a gate, and works on it too. Each thread starts on its own run of tasks, which
keeps its cache warm, and then helps with the others'. The caller never waits for a worker that has not come in.
"""

from __future__ import annotations

from gemmsmith.kernels.cpu.code import I8, I64, POINTER, VOID, Code, Reg, Variable, new_module, vector
from gemmsmith.kernels.cpu.target import Target
from gemmsmith.kernels.cpu.task import HEADER, NOTES_BYTES

# Byte offsets in the shared state. What different threads write is kept apart, as CPUs fetch lines in pairs.
SPACING = 128
YIELD_FUNCTION, _TAKEN = 0, 8
_GATE, _FIELDS, _POINTERS = SPACING, SPACING + 8, SPACING + 16  # the gate counts up, and is open while odd
_INSIDE = 2 * SPACING
COUNTERS = 3 * SPACING

_MAX_ARRAYS = 32
_SPINS_PER_YIELD = 32
_IDLE_SPINS = 200 * _SPINS_PER_YIELD


def pool_source(target: Target, tuple_items_offset: int, array_data_offset: int) -> str:
    """`run(fields, arrays, scratch, state)` takes a tuple of NumPy arrays. Workers call `serve`."""
    module = new_module(target)
    with Code(module, target, "drain", [POINTER, POINTER, POINTER, POINTER, I64]) as code:
        _drain(code)
    with Code(module, target, "run", [POINTER] * 4) as code:
        _run(code, tuple_items_offset, array_data_offset)
    with Code(module, target, "serve", [POINTER, POINTER, I64]) as code:
        _serve(code)
    return str(module)


def _header(fields: Reg, name: str) -> Reg:
    return (fields + 8 * HEADER.index(name)).load()


def _read(address: Reg) -> Reg:
    return address.code.emit("load_atomic", address, "seq_cst", 8, typ=I64)


def _update(operation: str, address: Reg, operand: int) -> Reg:
    return address.code.emit("atomic_rmw", operation, address, address.code.constant(operand), "seq_cst")


def _first_task(fields: Reg, thread: Reg) -> Reg:
    return _header(fields, "tasks") * thread // _header(fields, "threads")


def _clear_notes(scratch: Reg) -> None:
    scratch.store(scratch.code.constant(0, vector(I8, NOTES_BYTES)))


def _relax(state: Reg, spins: Variable) -> None:
    code = state.code
    spins.set(spins.get() + 1)
    if code.target.triple.startswith("x86_64"):
        code.call("llvm.x86.sse2.pause", VOID)
    with code.when((spins.get() % _SPINS_PER_YIELD).equals(0)):
        code.call_address((state + YIELD_FUNCTION).load())


def _drain(code: Code) -> None:
    fields, pointers, scratch, state, thread = code.arguments
    threads = _header(fields, "threads")
    _clear_notes(scratch)
    with code.loop(thread, thread + threads) as turn:
        owner = turn % threads
        counter, end = state + COUNTERS + owner * SPACING, _first_task(fields, owner + 1)
        with code.repeat_while(lambda: _read(counter) < end):
            index = _update("add", counter, 1)
            with code.when(index < end):
                code.call_address(_header(fields, "function"), fields, pointers, scratch, index)


def _run(code: Code, tuple_items_offset: int, array_data_offset: int) -> None:
    fields, arrays, scratch, state = code.arguments
    pointers = code.allocate(vector(I64, _MAX_ARRAYS))
    with code.loop(0, _header(fields, "arrays")) as index:
        array = (arrays + tuple_items_offset + index * 8).load(POINTER)
        (pointers + index * 8).store((array + array_data_offset).load())

    # While another caller has the workers, this one works alone.
    shares = Variable(_header(fields, "threads") > 1)
    with code.when(shares.get()):
        shares.set(_update("xchg", state + _TAKEN, 1).equals(0))
    with code.when(shares.get() ^ 1):
        _clear_notes(scratch)
        with code.loop(0, _header(fields, "tasks")) as index:
            code.call_address(_header(fields, "function"), fields, pointers, scratch, index)
    with code.when(shares.get()):
        with code.loop(0, _header(fields, "threads")) as thread:
            (state + COUNTERS + thread * SPACING).store(_first_task(fields, thread))
        (state + _FIELDS).store(fields)
        (state + _POINTERS).store(pointers)
        _update("add", state + _GATE, 1)
        code.call("drain", VOID, fields, pointers, scratch, state, code.constant(0))
        _update("add", state + _GATE, 1)
        spins = Variable(code.constant(0))
        with code.repeat_while(lambda: _read(state + _INSIDE) > 0):
            _relax(state, spins)
        _update("xchg", state + _TAKEN, 0)


def _serve(code: Code) -> None:
    """Take part in jobs, and return once none has wanted this worker for a while."""
    state, scratch, thread = code.arguments
    spins, served = Variable(code.constant(0)), Variable(code.constant(0))
    with code.repeat_while(lambda: spins.get() < _IDLE_SPINS):
        gate = _read(state + _GATE)
        with code.when((gate & 1).equals(1) & gate.differs(served.get())):
            served.set(gate)
            _update("add", state + _INSIDE, 1)
            # The job's memory lasts only while the gate is open or someone who saw it open is inside.
            with code.when(_read(state + _GATE).equals(gate)):
                fields, pointers = (state + _FIELDS).load(POINTER), (state + _POINTERS).load(POINTER)
                with code.when(thread < _header(fields, "threads")):
                    code.call("drain", VOID, fields, pointers, scratch, state, thread)
                    spins.set(code.constant(0))
            _update("sub", state + _INSIDE, 1)
        _relax(state, spins)
