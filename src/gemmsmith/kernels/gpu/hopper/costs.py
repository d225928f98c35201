"""Choosing the Hopper kernel's tiles, and which operands to copy first, by estimating the time of each way."""

from __future__ import annotations

from dataclasses import replace

from gemmsmith.kernels.gpu.choice import Choice, piece_depth
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.hopper.run import design_of
from gemmsmith.kernels.gpu.operands import Operand
from gemmsmith.kernels.gpu.product import unfinished
from gemmsmith.problem import Product

_RESERVED_BYTES = 1024  # of local memory, for each group


def suits(problem: Product, gpu: Gpu) -> bool:
    return gpu.has_warpgroups and max(problem.m, problem.n) > 32 and problem.k > 0


def room_for_group(gpu: Gpu, residents: int) -> int:
    return (gpu.local_bytes + _RESERVED_BYTES) // residents - _RESERVED_BYTES


def fitted(problem: Product, gpu: Gpu, a: Operand, b: Operand, choice: Choice) -> Choice | None:
    """With as many of its stages as there is room for."""
    config = choice.config
    first = unfinished(problem) if choice.piece_k < problem.k else problem
    design = design_of(first, gpu, config, (a.after(choice.copies[0]), b.after(choice.copies[1])))
    for stages in range(config.stages, 1, -1):
        if replace(design, config=replace(design.config, stages=stages)).local_bytes <= room_for_group(
            gpu, config.residents
        ):
            return replace(choice, config=replace(config, stages=stages)) if design.registers else None
    return None


def choose(problem, gpu, a, b, config):
    if config is not None:
        return Choice(config, piece_depth(problem))
    return fitted(problem, gpu, a, b, Choice(Hopper(64, 64, 128, 1, 4, 2, swapped=True), piece_depth(problem)))
