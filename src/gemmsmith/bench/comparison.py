"""One workload, several libraries: check each answer, then time the right ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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


def compare(
    workload: Workload,
    entries: Sequence[Entry],
    effort: Effort,
    announce: Callable[[str], object] = lambda step: None,
) -> Comparison:
    """`announce` is told of each step as it starts, and is never called while the clock runs."""
    announce("reference")
    shared_key = AnswerKey(workload)

    def trial(entry: Entry) -> Trial:
        own = entry.variant(workload) if entry.variant else workload
        key = AnswerKey(own) if entry.variant else shared_key
        return Trial(entry.name, partial(entry.prepare, own), partial(key.fault, tolerance=entry.tolerance))

    outcomes = check_and_time([trial(entry) for entry in entries], effort, announce)
    return Comparison(workload.shape, shared_key.size, outcomes)


def check_and_time(
    trials: Sequence[Trial], effort: Effort, announce: Callable[[str], object] = lambda step: None
) -> dict[str, Outcome]:
    right: dict[str, Contender] = {}
    outcomes: dict[str, Outcome] = {}
    for trial in trials:
        announce(f"checking {trial.name}")
        try:
            contender = trial.prepare()
            # Two answers: the first call compiles and plans, and the timed ones take the path of the second.
            answers = (contender.to_numpy(contender.calls[index]()) for index in (0, -1))
            fault = next(filter(None, map(trial.fault, answers)), None)
        except Exception as error:  # Each library raises its own kinds, and the others can still be timed.
            first_line = str(error).strip().partition("\n")[0]
            outcomes[trial.name] = Outcome("failed", reason=f"{type(error).__name__}: {first_line}")
            continue
        if fault:
            outcomes[trial.name] = Outcome("wrong", reason=fault)
        else:
            right[trial.name] = contender
    announce("timing")
    for name, seconds in median_seconds(right, effort).items():
        outcomes[name] = Outcome("right", seconds)
    return {trial.name: outcomes[trial.name] for trial in trials}
