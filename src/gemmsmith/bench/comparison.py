"""One workload, several libraries: check each answer, then time the right ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

import numpy as np

from gemmsmith.bench.answer_key import AnswerKey
from gemmsmith.bench.contender import Contender, Entry
from gemmsmith.bench.shapes import Shape
from gemmsmith.bench.timing import Effort, median_seconds
from gemmsmith.bench.workload import Workload


@dataclass(frozen=True)
class Outcome:
    """A right answer and its time, or why there is no time."""

    status: Literal["right", "wrong", "failed"]
    seconds: float | None = None
    reason: str | None = None
    error: float | None = None
    """Of a right float answer, as `AnswerKey.error` gives it."""

    @staticmethod
    def of_error(error: Exception) -> Outcome:
        first_line = str(error).strip().partition("\n")[0]
        return Outcome("failed", reason=f"{type(error).__name__}: {first_line}")


@dataclass(frozen=True)
class Comparison:
    shape: Shape
    values_checked: int
    outcomes: dict[str, Outcome]
    """By entry name."""

    def ratio(self, name: str, peers: Sequence[str]) -> float | None:
        """The best right peer's time over that of `name`: above 1, `name` is the faster."""
        own = self.outcomes[name].seconds
        rivals = [seconds for peer in peers if (seconds := self.outcomes[peer].seconds)]
        return min(rivals) / own if own and rivals else None


@dataclass(frozen=True)
class Trial:
    """A contender yet to be made, and the judge of its answers."""

    name: str
    prepare: Callable[[], Contender]
    fault: Callable[[np.ndarray], str | None]
    error: Callable[[np.ndarray], float | None] = lambda answer: None


def compare(
    workload: Workload,
    entries: Sequence[Entry],
    effort: Effort,
    announce: Callable[[str], object] = lambda step: None,
) -> Comparison:
    """`announce` is told of each step as it starts, and is never called while the clock runs."""
    announce("reference")

    @cache
    def with_key(variant: Callable[[Workload], Workload] | None) -> tuple[Workload, AnswerKey]:
        own = variant(workload) if variant else workload
        return own, AnswerKey(own)

    def trial(entry: Entry) -> Trial:
        own, key = with_key(entry.variant)
        return Trial(entry.name, partial(entry.prepare, own), partial(key.fault, tolerance=entry.tolerance), key.error)

    outcomes = check_and_time([trial(entry) for entry in entries], effort, announce)
    return Comparison(workload.shape, with_key(None)[1].size, outcomes)


def check_and_time(
    trials: Sequence[Trial], effort: Effort, announce: Callable[[str], object] = lambda step: None
) -> dict[str, Outcome]:
    right: dict[str, Contender] = {}
    outcomes: dict[str, Outcome] = {}
    for trial in trials:
        announce(f"checking {trial.name}")
        try:
            contender = trial.prepare()
            outcomes[trial.name] = _check(trial, contender)
        except Exception as error:  # Each library raises its own kinds, and the others can still be timed.
            outcomes[trial.name] = Outcome.of_error(error)
        if outcomes[trial.name].status == "right":
            right[trial.name] = contender
    announce("timing")
    for name, seconds in median_seconds(right, effort).items():
        outcomes[name] = replace(outcomes[name], seconds=seconds)
    return outcomes


def _check(trial: Trial, contender: Contender) -> Outcome:
    # Two answers: the first call compiles and plans, and the timed ones take the path of the second.
    for index in (0, -1):
        answer = contender.to_numpy(contender.calls[index]())
        if fault := trial.fault(answer):
            return Outcome("wrong", reason=fault)
    return Outcome("right", error=trial.error(answer))
