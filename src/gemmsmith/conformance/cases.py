"""A case is a problem, which fixes the operands and the right answer, and a method of computing it."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

import gemmsmith as gs
from gemmsmith.conformance.methods import Method, joined


@dataclass(frozen=True)
class Shape:
    """A is `(*batch, M, K)`, or `(*batch, planes, M, K)` with the same B for every plane."""

    m: int
    n: int
    k: int
    batch: tuple[int, ...] = ()
    planes: int = 0
    shares_b: bool = False

    def __str__(self) -> str:
        batch = self.batch and "batch" + "x".join(map(str, self.batch))
        planes = self.planes and f"planes{self.planes}"
        return joined(f"{self.m}x{self.n}x{self.k}", batch, planes, self.shares_b and "shared")

    @property
    def rows(self) -> tuple[int, ...]:
        """All but the last axis of A and of the result."""
        return (*self.batch, self.planes, self.m) if self.planes else (*self.batch, self.m)

    @property
    def of_b(self) -> tuple[int, ...]:
        return (self.k, self.n) if self.shares_b else (*self.batch, self.k, self.n)


class Problem(ABC):
    @cached_property
    def name(self) -> str:
        return joined(*self._words())

    @abstractmethod
    def _words(self) -> tuple[object, ...]:
        """The parts of its name."""

    @property
    @abstractmethod
    def kernels(self) -> Hashable:
        """Equal for problems that a method is likely to compute with the same kernels. Only speed depends on it."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many values a method's result has."""

    @abstractmethod
    def faults(self, methods: Sequence[Method], device: gs.Device) -> list[str | None]:
        """What is wrong with each method's result, if anything. All are queued before any is read."""

    def random(self) -> np.random.Generator:
        return np.random.default_rng(zlib.crc32(self.name.encode()))


class Case(NamedTuple):
    grid: str
    problem: Problem
    method: Method
    is_nightly: bool = False

    @property
    def name(self) -> str:
        return f"{self.grid}/{self.problem.name}/{self.method.name}"


class Outcome(NamedTuple):
    case: Case
    status: Literal["passed", "failed", "skipped"]
    cause: str = ""


class Cross(NamedTuple):
    """Every one of these problems by every one of these methods."""

    problems: Sequence[Problem]
    methods: Sequence[Method] = (Method(),)


class Grid(NamedTuple):
    name: str
    precommit: Sequence[Cross] = ()
    nightly: Sequence[Cross] = ()

    def cases(self, nightly: bool = False) -> list[Case]:
        """The precommit cases, and then those that only the nightly run has."""
        cases = {case.name: case for case in self._crossed(self.precommit, False)}
        for case in self._crossed(self.nightly if nightly else (), True):
            cases.setdefault(case.name, case)
        return list(cases.values())

    def _crossed(self, crosses: Sequence[Cross], is_nightly: bool) -> Iterator[Case]:
        return (Case(self.name, *pair, is_nightly) for cross in crosses for pair in product(*cross))
