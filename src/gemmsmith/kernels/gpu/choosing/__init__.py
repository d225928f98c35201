"""Choosing a way to compute a product: the candidate that fits on the device with the least estimated time."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.choice import Choice, Config, Way, unfinished
from gemmsmith.kernels.gpu.choosing import candidates
from gemmsmith.kernels.gpu.choosing.blocks import in_blocks
from gemmsmith.kernels.gpu.choosing.estimate import cycles
from gemmsmith.kernels.gpu.choosing.ways import choice_for, ways_to_run
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.hopper.run import design_of
from gemmsmith.kernels.gpu.operands import Operand
from gemmsmith.kernels.gpu.tiled import Tiled, local_bytes, tiled_key
from gemmsmith.problem import Product

# Matrices this small would leave most of even one fragment empty.
_TINY_RESULT = 64
_TINY_DEPTH = 64

# Estimates that differ by less than this are the same.
_SAME_SHARE = 0.01
_SAME_CYCLES = 400


def best_choice(problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], forced: Config | None) -> Choice:
    """Raises ValueError if a `forced` config cannot run the product on this device."""
    if isinstance(forced, Blocks):
        return in_blocks(problem, gpu, forced)
    if any(problem.packings):
        if forced is not None:
            raise ValueError(f"config is {forced!r}, which cannot read ACL's layouts; use gs.Blocks, or leave it out")
        return in_blocks(problem, gpu, None)
    if problem.sums_in_half and forced is not None:
        raise ValueError(f"config is {forced!r}, which cannot sum in float16; use gs.Blocks")
    if isinstance(forced, FewRows) and not candidates.can_stream(problem, forced):
        raise ValueError(f"config is {forced!r}, which needs a float a, and with swapped a float b; use Tiled")
    is_tiny = problem.m * problem.n <= _TINY_RESULT and problem.k <= _TINY_DEPTH and problem.count > gpu.units
    if forced is None and is_tiny:
        return in_blocks(problem, gpu, Blocks(2, 2, 4))
    configs = [forced] if forced else [] if problem.sums_in_half else candidates.configs(problem, gpu)
    choices = [each for config in configs for each in ways_to_run(problem, gpu, operands, config, bool(forced))]
    for choice in _ranked(choices, [cycles(problem, gpu, operands, each) for each in choices]):
        if found := fitted(problem, gpu, operands, choice, may_shorten=forced is None):
            return found
    if forced is None:
        return in_blocks(problem, gpu, None)
    if not choices:
        raise ValueError(
            f"config is {forced!r}, which needs a K of 1 or more, rows below 2**31 bytes, at most three batch axes "
            "that cannot be merged (two for float32), and with 8-bit weights in a float product, swapped=True and "
            "zero points within their dtype; use Tiled"
        )
    raise ValueError(
        f"config is {forced!r}, but a group on this device has {gpu.max_threads} threads and "
        f"{gpu.room(getattr(forced, 'residents', 1))} bytes of local memory; use smaller tiles"
    )


def followed(problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], way: Way) -> Choice | None:
    """None if the product cannot be run that way on this device."""
    choice = choice_for(problem, gpu, operands, way)
    if choice is None:
        return None
    if isinstance(way.kernel, Blocks):
        with suppress(ValueError):
            return in_blocks(problem, gpu, way.kernel, way.pieces)
        return None
    return None if any(problem.packings) else fitted(problem, gpu, operands, choice, may_shorten=True)


def _ranked(choices: list[Choice], estimates: list[float]) -> list[Choice]:
    """Of those that are as good as the best, the first kernel listed goes ahead, so that fewer are compiled."""
    good_enough = min(estimates, default=0) * (1 + _SAME_SHARE) + _SAME_CYCLES
    places = {config: place for place, config in enumerate(dict.fromkeys(each.config for each in choices))}

    def rank(index: int) -> tuple[float, ...]:
        return max(estimates[index], good_enough), places[choices[index].config], estimates[index]

    return [choices[index] for index in sorted(range(len(choices)), key=rank)]


def fitted(
    problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], choice: Choice, may_shorten: bool
) -> Choice | None:
    """With as many of its stages as there is room for."""
    config, (a, b) = choice.config, choice.copied(operands)
    assert not isinstance(config, Blocks)
    if isinstance(config, FewRows):
        streamed = config.oriented(a, b)[1]
        has_room = config.local_bytes(streamed.runs_along_k, streamed.itemsize) <= gpu.room(1)
        return choice if has_room and config.threads <= gpu.max_threads else None
    problem = replace(unfinished(problem) if choice.piece_k < problem.k else problem, a=a.in_product, b=b.in_product)
    for stages in range(config.stages, 1, -1) if may_shorten else [config.stages]:
        shortened = replace(config, stages=stages)
        if shortened.threads <= gpu.max_threads and _has_room(problem, gpu, a, b, shortened):
            return replace(choice, config=shortened)
    return None


def _has_room(problem: Product, gpu: Gpu, a: Operand, b: Operand, config: Tiled | Hopper) -> bool:
    if isinstance(config, Hopper):
        return all(
            design_of(problem, gpu, config, (a, b), Operand.result_of(problem, starts_aligned)).local_bytes
            <= gpu.room(config.residents)
            for starts_aligned in (False, True)
        )
    return local_bytes(tiled_key(problem, gpu.target, config), config, (a.is_aligned, b.is_aligned)) <= gpu.room(1)
