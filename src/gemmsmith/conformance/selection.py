"""Choosing cases by name, or at random."""

from __future__ import annotations

import fnmatch
import random
import re
from collections.abc import Sequence

from gemmsmith.conformance.cases import Case
from gemmsmith.conformance.grids import all_grids


def select(nightly: bool = False, filters: Sequence[str] = (), sample: int | None = None, seed: int = 0) -> list[Case]:
    """The cases that match any filter, or `sample` of them from each grid.

    A filter is a shell pattern for a case's whole name, or for what comes before one of its slashes.
    """
    patterns = {text: re.compile(f"{fnmatch.translate(text)}|{fnmatch.translate(text + '/*')}") for text in filters}
    chosen, unused = [], set(filters)
    for grid in all_grids():
        cases = grid.cases(nightly)
        if filters:
            matches = [(case, {text for text in filters if patterns[text].match(case.name)}) for case in cases]
            cases = [case for case, texts in matches if texts]
            unused.difference_update(*(texts for _, texts in matches))
        if sample is not None and sample < len(cases):
            cases = random.Random(f"{seed} {grid.name}").sample(cases, sample)
        chosen += cases
    if unused:
        mend = "use a grid's name, or a pattern such as '*int8*'" + ("" if nightly else ", or add --nightly")
        names = ", ".join(grid.name for grid in all_grids())
        raise ValueError(f"no case matches {min(unused)!r}; {mend}. The grids are {names}")
    return chosen
