"""Wall-clock timing of contenders that share a process and its cores."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass

from gemmsmith.bench.contender import Contender

# A sample is long enough to hide the clock's cost or, on a queue, the wait for its first and last call.
_SAMPLE_SECONDS = 0.0002
_WARM_UP_SHARE = 0.25

_IDLE_PROBE_SECONDS = 0.025
_IDLE_PROBES = 40
_IDLE_CPU_SHARE = 0.1


@dataclass(frozen=True)
class Effort:
    """Each contender is timed for about `seconds` in all, in `rounds` turns.

    With a `rest` before each sample, a device never works for long enough to be slowed by its power limit.
    Contenders that all use one pool of threads need not wait for each other's to go idle.
    """

    seconds: float = 0.5
    rounds: int = 5
    rest: float = 0.0
    queued_sample_seconds: float = 0.02
    waits_for_idle: bool = True

    def __post_init__(self) -> None:
        if not (0 < self.seconds < math.inf and self.rounds >= 1):
            raise ValueError(f"cannot time for {self.seconds} seconds in {self.rounds} rounds")
        if not 0 <= self.rest < math.inf:
            raise ValueError(f"cannot rest for {self.rest} seconds")


def median_seconds(contenders: Mapping[str, Contender], effort: Effort) -> dict[str, float]:
    return {name: statistics.median(times) for name, times in turn_seconds(contenders, effort).items()}


def turn_seconds(contenders: Mapping[str, Contender], effort: Effort) -> dict[str, list[float]]:
    """Each contender's time for one product in each round. They take turns, so that a busy spell slows them all."""
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(effort.rounds):
        for name, contender in contenders.items():
            if effort.waits_for_idle and not contender.on_gpu:
                _wait_for_idle_threads()
            turns[name].append(_take_turn(contender, effort))
    return turns


def _wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their last task, on the cores that the next contender needs."""
    for _ in range(_IDLE_PROBES):
        before = time.process_time()
        time.sleep(_IDLE_PROBE_SECONDS)
        if time.process_time() - before < _IDLE_CPU_SHARE * _IDLE_PROBE_SECONDS:
            return


def _take_turn(contender: Contender, effort: Effort) -> float:
    seconds = effort.seconds / effort.rounds
    least = _SAMPLE_SECONDS if contender.synchronize is None else effort.queued_sample_seconds
    repeats = _warm_up(contender, seconds * _WARM_UP_SHARE, least)
    deadline = time.perf_counter() + seconds
    samples: list[float] = []
    while not samples or time.perf_counter() < deadline:
        if effort.rest:
            time.sleep(effort.rest)
        samples.append(_sample(contender, repeats))
    return statistics.median(samples) / (repeats * len(contender.calls) * contender.products_per_call)


def _warm_up(contender: Contender, seconds: float, least: float) -> int:
    """Wake threads, caches and clocks, and find how many repeats fill a sample of the `least` seconds."""
    deadline = time.perf_counter() + seconds
    repeats = 1
    while True:
        if _sample(contender, repeats) < least:
            repeats *= 2
        elif time.perf_counter() >= deadline:
            return repeats


def _sample(contender: Contender, repeats: int) -> float:
    calls = list(contender.calls) * repeats
    start = time.perf_counter()
    for call in calls:
        call()
    if contender.synchronize is not None:
        contender.synchronize()
    seconds = time.perf_counter() - start
    if contender.drain is not None:
        contender.drain()
    return seconds
