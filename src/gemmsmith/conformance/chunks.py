"""Sharing out cases so that each kernel is compiled once, and the device is seldom waited for."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Hashable, Iterable

from gemmsmith.conformance.cases import Case

# Cases with one problem, which are queued together.
type Bundle = list[Case]
# Bundles that share their kernels, and therefore go to one worker.
type Chunk = list[Bundle]

# A case's own cost on the host, as the number of values that take as long to check.
_CASE_COST = 50_000


def chunks(cases: Iterable[Case]) -> list[Chunk]:
    """The heaviest first, so that the workers finish together."""
    grouped: dict[Hashable, dict[str, Bundle]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        grouped[type(case.problem), case.problem.kernels, case.method.kernels][case.problem.name].append(case)
    found = [list(bundles.values()) for bundles in grouped.values()]
    # Neighbours share a packing kernel, which workers that took them together would each compile.
    random.Random(0).shuffle(found)
    return sorted(found, key=_cost, reverse=True)


def _cost(chunk: Chunk) -> int:
    return sum(len(bundle) * (_CASE_COST + bundle[0].problem.size) for bundle in chunk)
