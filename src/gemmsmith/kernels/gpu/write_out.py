"""Copying results from local memory to `out`, so that neighbouring threads store neighbouring bytes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gemmsmith.dtypes import DType
from gemmsmith.kernels.gpu.chunks import CHUNK, straddling
from gemmsmith.kernels.gpu.code import Code, word_of
from gemmsmith.kernels.gpu.printer import type_of
from gemmsmith.sizes import ceil_div, power_of_two

_WORD = 4


@dataclass(frozen=True)
class Destination:
    """Where staged runs go: an address, strides in elements, and how many runs and elements exist from there on."""

    corner: str
    run_stride: str
    stride: str
    runs: str
    length: str


@dataclass(frozen=True)
class Staging:
    """`runs` runs of `length` results in local memory, which `workers` threads fill and then write out."""

    dtype: DType
    runs: int
    length: int
    workers: int
    padding: int  # bytes after each run, so that runs begin in different banks

    @property
    def pitch(self) -> int:
        return self.length * self.dtype.itemsize + self.padding

    @property
    def size(self) -> int:
        return self.runs * self.pitch

    def stage(self, code: Code, staged: str, run: str, first: str, values: list[str]) -> None:
        """Store neighbouring results, as one word where they are narrow."""
        size = self.dtype.itemsize
        together = max(min(len(values), _WORD // size), 1)
        for index in range(0, len(values), together):
            type_, value = type_of(self.dtype), values[index]
            if together > 1:
                type_ = "uint" if together * size == _WORD else "ushort"
                value = word_of([f"{x} & {(1 << 8 * size) - 1}" for x in values[index : index + together]], 8 * size)
            code(f"*(LOCAL {type_} *)({staged} + ({run}) * {self.pitch} + ({first} + {index}) * {size}) = {value};")

    def write(self, code: Code, staged: str, worker: str, target: Destination) -> None:
        """In the widest stores that the target's alignment allows."""
        with code.block():
            _Copy(self, code, staged, worker, target).emit()


class _Copy:
    def __init__(self, staging: Staging, code: Code, staged: str, worker: str, target: Destination):
        self.staging, self.code, self.staged, self.worker = staging, code, staged, worker
        self.size, self.type = staging.dtype.itemsize, type_of(staging.dtype)
        self.stride, self.run_bytes = target.stride, staging.length * self.size
        self.corner = code.let("GLOBAL uchar *", "corner", f"(GLOBAL uchar *){target.corner}")
        self.pitch = code.let("long", "pitch", f"{target.run_stride} * {self.size}")
        self.runs = code.let("int", "runs", f"min({target.runs}, {staging.runs})")
        self.bytes = code.let("int", "bytes", f"min({target.length}, {staging.length}) * {self.size}")

    def emit(self) -> None:
        code = self.code
        skew = f"(((int)(size_t){self.corner} | (int){self.pitch} | {self.bytes}) & {CHUNK - 1})"
        with code.block(f"if ({self.stride} == 1 && !{skew})"):
            self._plainly("uint4", CHUNK, "1", unroll=8)
        if self.size < _WORD:
            with code.block(f"else if ({self.stride} == 1)"):
                self._whole_words()
                self._ends()
        with code.block("else"):
            self._plainly(self.type, self.size, self.stride, unroll=2)

    @contextmanager
    def _each_run(self, places: int, unroll: int) -> Iterator[tuple[str, str, list[str]]]:
        """Yields a run's address in local memory and in `out`, and this thread's share of its `places`."""
        code, staging = self.code, self.staging
        across = min(power_of_two(places), staging.workers)
        down = staging.workers // across
        first = code.let("int", "first_run", f"(uint){self.worker} / {across}")
        place = code.let("int", "place", f"(uint){self.worker} % {across}")
        to = code.let("GLOBAL uchar *", "to", f"{self.corner} + {first} * {self.pitch}")
        with code.loop("below", 0, staging.runs, down, unroll) as below:
            with code.block(f"if ({below} < {self.runs} - {first})"):
                own = [f"({place} + {turn * across})" for turn in range(ceil_div(places, across))]
                yield f"{self.staged} + ({first} + {below}) * {staging.pitch}", to, own
            code(f"{to} += {down} * {self.pitch};")

    def _plainly(self, type_: str, size: int, stride: str, unroll: int) -> None:
        with self._each_run(self.run_bytes // size, unroll) as (source, to, places):
            for offset in (f"{place} * {size}" for place in places):
                store = f"*(GLOBAL {type_} *)({to} + {offset} * {stride}) = *(LOCAL {type_} *)({source} + {offset});"
                self.code(f"if ({offset} < {self.bytes}) {store}")

    def _head(self, to: str) -> str:
        """The bytes before a run's first aligned word."""
        return self.code.let("int", "head", f"(int)(0 - (uint)(size_t){to} & {_WORD - 1})")

    def _whole_words(self) -> None:
        with self._each_run(self.run_bytes // _WORD, unroll=4) as (source, to, places):
            head = self._head(to)
            for place in places:
                low, high = (f"((LOCAL uint *)({source}))[{place} + {index}]" for index in (0, 1))
                store = f"*(GLOBAL uint *)({to} + {head} + {place} * {_WORD}) = {straddling(low, high, head)};"
                self.code(f"if ({head} + ({place} + 1) * {_WORD} <= {self.bytes}) {store}")

    def _ends(self) -> None:
        """The results before a run's first whole word, and after its last."""
        code, each_end = self.code, _WORD // self.size
        with self._each_run(2 * each_end, unroll=2) as (source, to, (place,)):
            head, within = self._head(to), f"{place} % {each_end} * {self.size}"
            tail = f"{head} + (max({self.bytes} - {head}, 0) & -{_WORD})"
            offset = code.let("int", "offset", f"({place} < {each_end} ? 0 : {tail}) + {within}")
            store = f"*(GLOBAL {self.type} *)({to} + {offset}) = *(LOCAL {self.type} *)({source} + {offset});"
            code(f"if ({offset} < {self.bytes} && ({place} >= {each_end} || {offset} < {head})) {store}")
