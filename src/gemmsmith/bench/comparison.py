"""One workload, several libraries: check each answer, then time the right ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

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


def compare(
    workload: Workload,
    entries: Sequence[Entry],
    effort: Effort,
    announce: Callable[[str], object] = lambda step: None,
) -> Comparison:
    """`announce` is told of each step as it starts, and is never called while the clock runs."""
    announce("reference")
    key = AnswerKey(workload)
    right: dict[str, Contender] = {}
    outcomes: dict[str, Outcome] = {}
    for entry in entries:
        announce(f"checking {entry.name}")
        try:
            contender = entry.prepare(workload)
            # Two answers: the first call compiles and plans, and the timed ones take the path of the second.
            answers = (contender.to_numpy(contender.calls[index]()) for index in (0, -1))
            fault = next(filter(None, (key.fault(answer, entry.tolerance) for answer in answers)), None)
        except Exception as error:  # Each library raises its own kinds, and the others can still be timed.
            first_line = str(error).strip().partition("\n")[0]
            outcomes[entry.name] = Outcome("failed", reason=f"{type(error).__name__}: {first_line}")
            continue
        if fault:
            outcomes[entry.name] = Outcome("wrong", reason=fault)
        else:
            right[entry.name] = contender
    announce("timing")
    for name, seconds in median_seconds(right, effort).items():
        outcomes[name] = Outcome("right", seconds)
    return Comparison(workload.shape, key.size, {entry.name: outcomes[entry.name] for entry in entries})
