"""Tuning a list of shapes under a budget, and filing each result as soon as it is known."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import gemmsmith as gs
from gemmsmith import tuned
from gemmsmith.api.shortcuts import forget_calls
from gemmsmith.bench import Outcome, Recipe, Shape, release_memory
from gemmsmith.dtypes import FLOAT_NAMES, as_dtype
from gemmsmith.tuned.keys import workpiece_of
from gemmsmith.tuning.compilers import Compilers
from gemmsmith.tuning.rig import Rig
from gemmsmith.tuning.search import MODES, Search
from gemmsmith.tuning.shape_list import expand, layout_of

type FilePath = str | os.PathLike[str]
type Shapes = FilePath | Sequence[int] | Iterable[Sequence[int] | str]


@dataclass(frozen=True)
class Tuning:
    """What was found for one shape in one layout."""

    shape: tuple[int, int, int, int]
    """M, N, K and batch."""
    layout: str
    untuned_seconds: float
    tuned_seconds: float
    config: object
    """Which `config=` takes. None where nothing beat the heuristic, and then the two times are the same."""
    trials: dict[object, Outcome] = field(repr=False)
    """Each config that was tried, with its rough time or why it was skipped."""

    @property
    def speedup(self) -> float:
        return self.untuned_seconds / self.tuned_seconds


def tune(
    shapes: Shapes,
    *,
    dtype: object = "int8",
    layout: str | Sequence[str] | None = None,
    weight_only: bool = False,
    device: object = "cpu",
    mode: str = "normal",
    seconds: float | None = None,
    file: FilePath | None = None,
) -> list[Tuning]:
    """Find the fastest way to run these shapes on a device, and have later calls use it.

    `shapes` is (M, N, K) or (M, N, K, batch), a list of those, or the path of a CSV file. `dtype` is "int8" for all
    8-bit products, or a float's; with `weight_only` B is 8-bit beside it. `layout` says how A and B are stored: N is
    plain, T transposed and P packed by `pack_rhs`. The default is "NN", "NT" and "NP". `mode` is "rapid", "normal" or
    "exhaustive", and `seconds` the budget for all shapes together. `file` takes the place of the user's tuning file.
    """
    tuner = Tuner(
        shapes,
        dtype=dtype,
        layout=layout,
        weight_only=weight_only,
        device=device,
        mode=mode,
        seconds=seconds,
        file=file,
    )
    tuner.run()
    if tuner.shortfall:
        warnings.warn(tuner.shortfall, RuntimeWarning, stacklevel=2)
    return tuner.results


class Tuner:
    """Takes `tune`'s arguments, and checks them all, and the file, before any work is done."""

    def __init__(
        self,
        shapes: Shapes,
        *,
        dtype: object,
        layout: str | Sequence[str] | None,
        weight_only: bool,
        device: object,
        mode: str,
        seconds: float | None,
        file: FilePath | None,
    ):
        if not isinstance(mode, str) or mode not in MODES:
            raise ValueError(f"mode is {mode!r}; use one of {', '.join(MODES)}")
        if seconds is not None and not (isinstance(seconds, Real) and seconds > 0):
            raise ValueError(f"seconds is {seconds!r}; pass a number above 0")
        name = str(as_dtype(dtype, "dtype", ("int8", "uint8", *FLOAT_NAMES))).removeprefix("u")
        if weight_only and name not in FLOAT_NAMES:
            raise ValueError(f"weight-only products have a float A, but dtype is {name}; give one such as float16")
        self.shapes, self.device = expand(shapes, layout), gs.device(device)
        self.recipe = Recipe(name, self.device.is_gpu, weight_only)
        self.path = (tuned.file.default_path() if file is None else tuned.file.expanded(file)).absolute()
        tuned.file.check_editable(self.path)
        self._mode, self._seconds = MODES[mode], seconds
        self.results: list[Tuning] = []

    @property
    def shortfall(self) -> str:
        left = self.shapes[len(self.results) :]
        return f"time ran out before {len(left)} of {len(self.shapes)} products, from {left[0]} on" if left else ""

    def run(self, announce: Callable[[int, str], object] = lambda done, step: None) -> None:
        """`announce` is never called while the clock runs. After an interrupt, `results` has what was filed."""
        with closing(Compilers(self.device)) as compilers:
            for shape, deadline in self._schedule():
                self._tune(shape, deadline, compilers, announce)
                release_memory(self.device)

    def _schedule(self) -> Iterator[tuple[Shape, float]]:
        """Each shape has an even share of the time that is left."""
        end = time.monotonic() + (self._seconds or math.inf)
        for done, shape in enumerate(self.shapes):
            now = time.monotonic()
            if done and now >= end:
                return
            yield shape, now + ((end - now) / (len(self.shapes) - done) if self._seconds else self._mode.seconds)

    def _tune(
        self, shape: Shape, deadline: float, compilers: Compilers, announce: Callable[[int, str], object]
    ) -> None:
        device, done = self.device, len(self.results)
        announce(done, f"{shape} untuned")
        rig = Rig(device, self.recipe.workload(shape), compilers)
        search = Search(
            device.space(rig.problem),
            rig,
            has_time=lambda: time.monotonic() < deadline,
            announce=lambda tried: announce(done, f"{shape} config {tried + 1}"),
        )
        earlier = tuned.config_for(device, rig.problem, [self.path])
        try:
            search.run(self._mode, earlier)
            self._conclude(shape, rig, search)
        except KeyboardInterrupt:
            if search.has_news and len(self.results) == done:
                self._conclude(shape, rig, search)
            raise

    def _conclude(self, shape: Shape, rig: Rig, search: Search) -> None:
        config, untuned_seconds, tuned_seconds = search.verdict()
        workpiece = workpiece_of(rig.problem)
        assert workpiece is not None
        notes: dict[str, Any] = {
            "untuned_us": round(untuned_seconds * 1e6, 2),
            "tuned_us": round(tuned_seconds * 1e6, 2),
        }
        tuned.store(self.path, self.device, workpiece, config, notes)
        forget_calls()
        sizes = shape.m, shape.n, shape.k, shape.batch
        self.results.append(Tuning(sizes, layout_of(shape), untuned_seconds, tuned_seconds, config, search.outcomes))
