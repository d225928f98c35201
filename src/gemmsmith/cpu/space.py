"""The configs that tuning tries on the CPU."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from itertools import product
from typing import Any

from gemmsmith.backend import Space
from gemmsmith.cpu import configs
from gemmsmith.cpu.arrangement import Arrangement, arrange
from gemmsmith.cpu.configs import Blocked, Config, FewRows
from gemmsmith.cpu.threads import thread_count
from gemmsmith.kernels.cpu.target import Target
from gemmsmith.problem import Product
from gemmsmith.sizes import ceil_div

_MOST_ROWS_IN_PLACE = 256  # beyond which reading B again and again has no chance
_MOST_SPLIT_RESULTS = 1 << 18
_WIDE_SIZES = {"block_m": (0, 24, 96, 384), "block_n": (0, 32, 128, 512), "block_k": (0, 256, 1024)}


class CpuSpace(Space):
    heuristic: Config

    def __init__(self, problem: Product, target: Target):
        self._problem, self._target = problem, target
        self._untuned = arrange(problem, target, None)
        self.heuristic = replace(self._untuned.config, swapped=self._untuned.is_swapped)

    def seeds(self, is_wide: bool) -> list[object]:
        """Each kernel in each orientation, then the heuristic's neighbours, then a grid of blocks."""
        kernels = [
            kind(swapped=swapped)
            for swapped, kind in product((False, True), configs.KERNELS)
            if kind is not FewRows or (self._problem.n if swapped else self._problem.m) <= _MOST_ROWS_IN_PLACE
        ]
        found = [*kernels, *self.neighbours(self.heuristic)]
        for kernel in kernels * is_wide:
            names = [name for name in _WIDE_SIZES if hasattr(kernel, name)]
            grid: Any = (
                dict(zip(names, sizes, strict=True)) for sizes in product(*map(_WIDE_SIZES.__getitem__, names))
            )
            found += [replace(kernel, **sizes) for sizes in grid]
        return found

    def neighbours(self, config: Config) -> list[object]:
        arranged = self._arranged(config)
        if arranged is None:
            return []
        cut, numbers = arranged.job.cut, arranged.job.numbers
        sizes = {"block_n": (cut.n, numbers["n"]), "block_m": (cut.m, numbers["m"])}
        if isinstance(config, Blocked | FewRows):
            sizes["block_k"] = numbers["block_k"], numbers["k"]
        steps: list[dict[str, Any]] = [{"threads": each} for each in (max(cut.threads // 2, 1), 2 * cut.threads)]
        for name, (size, whole) in sizes.items():
            # Whole numbers of blocks, so that the last is not a sliver
            blocks = ceil_div(whole, max(size, 1))
            counts = (blocks // 2, 2 * blocks, blocks - 1, blocks + 1, blocks // 4) * hasattr(config, name)
            steps += [{name: ceil_div(whole, count)} for count in counts if count > 0]
        if self._problem.count * self._problem.m * self._problem.n <= _MOST_SPLIT_RESULTS:
            steps += [{"pieces": each} for each in (1, thread_count(), 2 * thread_count())]
        return [replace(config, **step) for step in steps]

    def fingerprint(self, config: Config) -> Hashable:
        arranged = self._untuned if config is self.heuristic else self._arranged(config)
        if arranged is None:
            return None
        job = arranged.job
        return type(config).__name__, arranged.is_swapped, job.batch, job.cut, job.numbers.get("block_k")

    def _arranged(self, config: Config) -> Arrangement | None:
        try:
            configs.check(self._problem, self._target, config)
            return arrange(self._problem, self._target, config)
        except ValueError:
            return None
