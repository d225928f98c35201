"""Searching a space of configs, and making sure of the winner."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import inf
from statistics import median
from typing import NamedTuple

import gemmsmith as gs
from gemmsmith.api.route import UNTUNED
from gemmsmith.backend import Space
from gemmsmith.bench import Outcome
from gemmsmith.tuning.rig import Rig


class Mode(NamedTuple):
    seeds: int | None
    """How many of the most promising configs are tried first."""
    steps: int | None
    """How many more are tried, each a neighbour of the fastest that has any left."""
    reach: float
    """The walk goes on only from configs within this factor of the best time."""
    seconds: float
    """For each product, where no budget is given."""
    is_wide: bool = False


MODES = {
    "rapid": Mode(seeds=6, steps=0, reach=1, seconds=10),
    "normal": Mode(seeds=16, steps=32, reach=1.05, seconds=60),
    "exhaustive": Mode(seeds=None, steps=None, reach=1.25, seconds=600, is_wide=True),
}

_FINALISTS, _FINAL_ROUNDS = 4, 3
# Noise alone wins this many of the rounds once in a hundred times.
_DUEL_ROUNDS, _DUEL_WINS = 11, 10
_LEAST_GAIN = 1.02


class Verdict(NamedTuple):
    """`config` is None where the heuristic stays."""

    config: object
    untuned_seconds: float
    tuned_seconds: float


class Search:
    """`outcomes` has each config that was tried."""

    def __init__(self, space: Space, rig: Rig, has_time: Callable[[], bool], announce: Callable[[int], object]):
        self._space, self._rig, self._has_time, self._announce = space, rig, has_time, announce
        self.outcomes: dict[object, Outcome] = {}
        self._seen = {None, space.fingerprint(space.heuristic)}
        self._earlier: list[object] = []
        untuned = self._try(UNTUNED)
        if untuned.seconds is None:
            raise gs.DeviceError(f"the untuned product is no measure to tune by ({untuned.status}: {untuned.reason})")
        self._seconds = {space.heuristic: untuned.seconds}

    def run(self, mode: Mode, earlier: object) -> None:
        """What an `earlier` search found competes again, so that a short search does not undo a long one."""
        self._try_each([earlier] * (earlier is not None), 1)
        self._earlier = list(self.outcomes)
        if mode.is_wide:  # so that a budget that runs out has bought no less than a normal search
            self._explore(MODES["normal"])
        self._explore(mode)

    def _explore(self, mode: Mode) -> None:
        self._try_each(self._space.seeds(mode.is_wide), mode.seeds)
        spent: set[object] = set()
        last = inf if mode.steps is None else len(self.outcomes) + mode.steps
        while len(self.outcomes) < last and self._has_time():
            most = mode.reach * min(self._seconds.values())
            fast = [config for config, seconds in self._seconds.items() if seconds <= most and config not in spent]
            if not fast:
                return
            start = min(fast, key=self._seconds.__getitem__)
            spent.add(start)
            self._try_each(self._space.neighbours(start), None if last == inf else int(last) - len(self.outcomes))

    def _try_each(self, configs: Sequence[object], most: int | None) -> None:
        """A search tries one config however short its time is."""
        unseen = islice(self._unseen(configs), most)
        while (self._has_time() or not self.outcomes) and (batch := list(islice(unseen, self._rig.batch_size))):
            self._rig.prepare(batch)
            for config in batch:
                self._announce(len(self.outcomes))
                self.outcomes[config] = outcome = self._try(config)
                if outcome.seconds is not None:
                    self._seconds[config] = outcome.seconds
                if not self._has_time():
                    return

    def _unseen(self, configs: Sequence[object]) -> Iterator[object]:
        for config in configs:
            if (fingerprint := self._space.fingerprint(config)) not in self._seen:
                self._seen.add(fingerprint)
                yield config

    def _try(self, config: object) -> Outcome:
        outcome = self._rig.check(config)
        if outcome.status != "right":
            return outcome
        try:
            return replace(outcome, seconds=min(self._rig.time([config], 2)[0]))
        except (MemoryError, gs.DeviceError) as error:
            return Outcome.of_error(error)

    @property
    def has_news(self) -> bool:
        """Whether a config that this search found was the fastest so far."""
        return min(self._seconds, key=self._seconds.__getitem__) not in (self._space.heuristic, *self._earlier)

    def verdict(self) -> Verdict:
        """The least of many noisy times flatters its config, so each stage measures afresh."""
        timed = sorted((each for each in self.outcomes if each in self._seconds), key=self._seconds.__getitem__)
        finalists = list(dict.fromkeys([*timed[:_FINALISTS], *(each for each in self._earlier if each in timed)]))
        untuned, *others = map(median, self._rig.time([UNTUNED, *finalists], _FINAL_ROUNDS))
        for seconds, config in sorted(zip(others, finalists, strict=True), key=lambda pair: pair[0]):
            if seconds * _LEAST_GAIN <= untuned and (verdict := self._duel(config)):
                return verdict
        return Verdict(None, untuned, untuned)

    def _duel(self, config: object) -> Verdict | None:
        untuned, tuned = self._rig.time([UNTUNED, config], _DUEL_ROUNDS)
        wins = sum(new < old for old, new in zip(untuned, tuned, strict=True))
        if wins < _DUEL_WINS or median(tuned) * _LEAST_GAIN > median(untuned):
            return None
        if self._rig.replays:  # A replay hides what further launches cost the host, which plain calls pay.
            before, after = map(median, self._rig.time([UNTUNED, config], _DUEL_ROUNDS, as_calls=True))
            if after > before * _LEAST_GAIN:
                return None
        return Verdict(config, median(untuned), median(tuned))
