"""How a product is run: its orientation, the parts of K, and the job."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from gemmsmith.cpu import configs
from gemmsmith.cpu.configs import Config
from gemmsmith.cpu.jobs import Job, product_job
from gemmsmith.cpu.splits import Split
from gemmsmith.cpu.threads import SCRATCH_BYTES
from gemmsmith.kernels.cpu.target import Target
from gemmsmith.problem import Product


class Arrangement(NamedTuple):
    config: Config
    is_swapped: bool
    split: Split | None
    job: Job


def arrange(problem: Product, target: Target, config: Config | None) -> Arrangement:
    """Raises ValueError if the config's sizes do not fit. Compiles nothing."""
    wanted = config or Config()
    if problem.packed and configs.packs_as_columns(problem.b.dtype, problem.n, target):
        strides = (*problem.b.strides[:-2], int(problem.k > 1), problem.k * (problem.n > 1))
        problem = replace(problem, packed=False, b=replace(problem.b, strides=strides))
    is_swapped = configs.wants_transposing(problem, target) if wanted.swapped is None else wanted.swapped
    if is_swapped:
        problem = problem.transposed()
    if split := Split.of(problem, target, wanted.pieces):
        problem = split.product()
    config = config or configs.choose(problem, target)
    job = product_job(problem, target, config)
    if job.scratch_offsets()[-1] > SCRATCH_BYTES:
        raise ValueError(f"config is {config!r}, whose blocks do not fit in a thread's memory; use smaller ones")
    if split:
        job = replace(job, numbers=job.numbers | {"short_parts": split.parts - 1, "part_k": split.depth})
    return Arrangement(config, is_swapped, split, job)
