"""The ways to run a product that tuning tries on a GPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product, zip_longest
from math import inf
from typing import Any

from gemmsmith.backend import Space
from gemmsmith.kernels.blocks import RESHAPES, Blocks
from gemmsmith.kernels.gpu.blocked.items import product_group
from gemmsmith.kernels.gpu.choice import Choice, Config, Way
from gemmsmith.kernels.gpu.choosing import candidates, followed
from gemmsmith.kernels.gpu.choosing.candidates import Candidate
from gemmsmith.kernels.gpu.choosing.estimate import cycles
from gemmsmith.kernels.gpu.choosing.ways import choice_for, possible_copies, ways_to_run
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.schedule import StartsAligned, as_read, choose
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.problem import Product
from gemmsmith.sizes import ceil_div

# Beyond these, sums no longer stay in registers, and compilers take very long to find that out.
_MOST_SUMS_OF_THREAD = 128
_MOST_PRODUCTS_OF_BLOCK = 1024
_LEAST_COLUMNS = 4  # which the heuristic gives a block however narrow the result is

_MOST_SPLIT_RESULTS = 1 << 24  # in all pieces
_HOPELESS = 4  # times the heuristic's estimate

# For each kernel, the fields that a step halves or doubles together
_SCALED: dict[type, tuple[tuple[str, ...], ...]] = {
    Blocks: (("m0",), ("n0",), ("k0",)),
    FewRows: (("sharers",), ("loads",), ("threads",), ("threads", "sharers"), ("rows",)),
    Tiled: (
        *(("block_m",), ("block_n",), ("block_k",), ("warps_m",), ("warps_n",)),
        *(("block_m", "warps_m"), ("block_n", "warps_n")),
    ),
    Hopper: (("block_n",), ("block_k",), ("block_m", "consumers"), ("block_m",), ("split",), ("multicast",)),
}
# and those that it counts up or down.
_COUNTED: dict[type, dict[str, int]] = {
    Blocks: {"m0": 1},
    FewRows: {},
    Tiled: {"stages": 1},
    Hopper: {"residents": 1, "block_n": 32, "stages": 2, "split": 1},
}
_FIRST_BLOCKS = (Blocks(4, 4, 4), Blocks(4, 4, 16), Blocks(2, 2, 16), Blocks(8, 4, 4), Blocks(4, 8, 4))


class GpuSpace(Space):
    """Tiles are ranked by the heuristic's estimate. There is none for register blocks, so those are walked."""

    heuristic: Way

    def __init__(self, problem: Product, gpu: Gpu):
        self._gpu = gpu
        self._problem, self._operands = as_read(problem, StartsAligned())
        self._untuned = choose(problem, gpu, None, StartsAligned())
        self.heuristic = self._way_of(self._untuned)

    def seeds(self, is_wide: bool) -> list[object]:
        problem, gpu = self._problem, self._gpu
        in_blocks = [
            Way(replace(each, m0=min(each.m0, problem.m), n0=min(each.n0, problem.n))) for each in _FIRST_BLOCKS
        ]
        if isinstance(self.heuristic.kernel, Blocks):
            return [*self.neighbours(self.heuristic), *in_blocks, *self._tiles(is_wide)]
        # Matrix instructions leave register blocks little chance.
        tiles, place = self._tiles(is_wide), None if gpu.target.mma else 2
        return [*tiles[:place], in_blocks[0], *(tiles[place:] if place else ()), *in_blocks[1:] * is_wide]

    def _tiles(self, is_wide: bool) -> list[Way]:
        problem, gpu = self._problem, self._gpu
        configs = candidates.configs(problem, gpu)
        if is_wide:
            configs += candidates.configs(problem, replace(gpu, has_warpgroups=False, has_fast_local_memory=True))
            configs += [near for config in configs for near in self._near(config)]
        choices = (ways_to_run(problem, gpu, self._operands, config, False) for config in dict.fromkeys(configs))
        return self._ranked(self._way_of(choice) for each in choices for choice in each)

    def neighbours(self, config: Way) -> list[object]:
        problem, choice = self._problem, self.fingerprint(config)
        way = self._way_of(choice) if choice else config  # with the stages and pieces that it really has
        found = [replace(way, kernel=kernel) for kernel in self._near(way.kernel)]
        for pieces in (way.pieces // 2, 2 * way.pieces, way.pieces - 1, way.pieces + 1):
            if pieces == 1 or 1 < pieces <= _MOST_SPLIT_RESULTS // (problem.count * problem.m * problem.n):
                found.append(replace(way, pieces=pieces))
        for a, b in product(*possible_copies(problem, self._gpu, self._operands, way.kernel)):
            found.append(replace(way, copy_a=a.name.lower(), copy_b=b.name.lower()))
        return [*(found if isinstance(way.kernel, Blocks) else self._ranked(found))]

    def fingerprint(self, config: Way) -> Choice | None:
        choice = followed(self._problem, self._gpu, self._operands, config)
        return choice and replace(choice, piece_k=min(choice.piece_k, self._problem.k))

    def _way_of(self, choice: Choice) -> Way:
        pieces = ceil_div(self._problem.k, choice.piece_k)
        return Way(choice.config, pieces, *(copy.name.lower() for copy in choice.copies))

    def _ranked(self, ways: Iterable[Way]) -> list[Way]:
        estimates = {way: self._estimate(way) for way in ways}
        most = _HOPELESS * self._estimate(self.heuristic)
        return sorted((way for way, each in estimates.items() if each < most), key=estimates.__getitem__)

    def _estimate(self, way: Way) -> float:
        choice = choice_for(self._problem, self._gpu, self._operands, way)
        if choice is None or isinstance(choice.config, Blocks):
            return inf
        return cycles(self._problem, self._gpu, self._operands, choice)

    def _near(self, config: Config) -> Iterator[Any]:
        for step in self._steps_of_blocks(config) if isinstance(config, Blocks) else _steps(config):
            with suppress(ValueError):  # which a record raises for sizes that its kernel cannot have
                if self._is_sensible(near := replace(config, **step)):
                    yield near

    def _steps_of_blocks(self, blocks: Blocks) -> Iterator[dict[str, Any]]:
        """One of each kind comes first, for a search that gets no further."""
        down, across = self._group(blocks)
        groups = [(down // 2, 2 * across), (2 * down, across // 2), (2 * down, across), (down, 2 * across)]
        groups += [(down // 2, across), (down, across // 2), (1, down * across), (down * across, 1)]
        kinds = (
            list(_steps(blocks)),
            [{"down": down, "across": across} for down, across in groups],
            [{"reshape": each} for each in RESHAPES if each != blocks.reshape],
        )
        return (step for steps in zip_longest(*kinds) for step in steps if step)

    def _group(self, blocks: Blocks) -> tuple[int, int]:
        items = ceil_div(self._problem.m, blocks.m0), ceil_div(self._problem.n, blocks.n0)
        group = product_group(blocks, self._gpu, *items)
        return group.down, group.across

    def _is_sensible(self, config: Blocks | Candidate) -> bool:
        problem = self._problem
        if isinstance(config, Blocks):
            rows, columns = config.m0 * max(config.down, 1), config.n0 * max(config.across, 1)
            is_filled = rows < 2 * problem.m and columns < 2 * max(problem.n, _LEAST_COLUMNS)
            sums = config.m0 * config.n0
            return is_filled and sums <= _MOST_SUMS_OF_THREAD and sums * config.k0 <= _MOST_PRODUCTS_OF_BLOCK
        if isinstance(config, FewRows):
            return config.rows < 2 * config.oriented(problem.m, problem.n)[0]
        is_held = config.block_m * config.block_n <= _MOST_SUMS_OF_THREAD * config.threads
        return is_held and candidates.is_filled(problem, config)


def _steps(config: Config) -> Iterator[dict[str, Any]]:
    for halves, names in product((4, 1), _SCALED[type(config)]):
        yield {name: getattr(config, name) * halves // 2 for name in names}
    for name, step in _COUNTED[type(config)].items():
        yield {name: getattr(config, name) + step}
        yield {name: getattr(config, name) - step}
    if isinstance(config, Hopper):
        yield {"swapped": not config.swapped}
