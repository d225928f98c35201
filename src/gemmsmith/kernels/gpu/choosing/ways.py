"""The ways to run a candidate: with or without copies of its operands, and with K whole or cut."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from gemmsmith.dtypes import BYTES, FLOAT32
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.arithmetic import suits_tensor_cores
from gemmsmith.kernels.gpu.choice import Choice, Config, Way, piece_depth
from gemmsmith.kernels.gpu.choosing.candidates import Candidate, can_stream, depth_bytes
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.hopper.run import is_mappable
from gemmsmith.kernels.gpu.operands import Copy, Operand
from gemmsmith.kernels.gpu.tiled import Tiled, uses_tensor_cores
from gemmsmith.problem import Product
from gemmsmith.sizes import ceil_div

_LEAST_PART = 512  # of K's bytes, for one group
_LEAST_READS = 16  # of each element, for a copy to be worth a thought


def ways_to_run(
    problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], config: Candidate, is_forced: bool
) -> Iterator[Choice]:
    """With each set of copies, and each way to cut K."""
    of_a, of_b = _worthy_copies(problem, gpu, operands, config, is_forced)
    is_one_chain = _is_one_chain(problem, gpu, config)
    for copies, (cut, pieces) in product(product(of_a, of_b), _cuts(problem, gpu, operands, config, is_forced)):
        yield Choice(cut, piece_depth(problem, pieces, is_one_chain), copies)


def choice_for(problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], way: Way) -> Choice | None:
    """None if that kernel cannot read these operands, or sum as the product must. It may still lack room."""
    config = way.kernel
    if (
        (problem.sums_in_half and not (isinstance(config, Blocks) and way.pieces == 1))
        or (isinstance(config, FewRows) and not can_stream(problem, config))
        or (isinstance(config, Hopper) and not gpu.has_warpgroups)
        or way.copies not in product(*possible_copies(problem, gpu, operands, config))
    ):
        return None
    return Choice(config, piece_depth(problem, way.pieces, _is_one_chain(problem, gpu, config)), way.copies)


def possible_copies(problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], config: Config) -> list[list[Copy]]:
    """For each operand. They include turning it, which the heuristic does only where it must."""
    if isinstance(config, Blocks):
        return [[Copy.NONE]] * 2
    found = _worthy_copies(problem, gpu, operands, config, is_forced=True)
    for copies, operand in zip(found, operands, strict=True):
        if isinstance(config, Tiled) and operand.size and not operand.runs_along_k and Copy.ALONG_K not in copies:
            copies.append(Copy.ALONG_K)
    return found


def _is_one_chain(problem: Product, gpu: Gpu, config: Config) -> bool:
    if isinstance(config, Tiled):
        return not uses_tensor_cores(problem, gpu.target, config)
    return isinstance(config, Blocks)


def _worthy_copies(
    problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], config: Candidate, is_forced: bool
) -> list[list[Copy]]:
    is_hopper = isinstance(config, Hopper)
    # A forced tile may fit only with aligned rows.
    reuse = (_LEAST_READS, _LEAST_READS) if is_forced else (problem.n, problem.m)
    read_by_wgmma = config.oriented(False, is_hopper)
    return [
        [copy for copy in _copies(problem, operand, reads, gpu, as_b) if operand.after(copy).is_dense or not is_hopper]
        for operand, reads, as_b in zip(operands, reuse, read_by_wgmma, strict=True)
    ]


def _aligning(floats: Operand) -> Copy:
    return Copy.ALONG_K if floats.has_short_runs else Copy.ALIGNED


def _copies_for_wgmma(problem: Product, operand: Operand) -> list[Copy]:
    if operand.access.dtype == FLOAT32:
        return [Copy.PARTS] * suits_tensor_cores(problem)
    if problem.is_float:
        return [Copy.NONE, _aligning(operand)] * (suits_tensor_cores(problem) and operand.access.dtype not in BYTES)
    return [Copy.NONE, Copy.ALONG_K] if operand.runs_along_k else [Copy.ALONG_K]


def _copies(problem: Product, operand: Operand, reads: int, gpu: Gpu, is_read_by_wgmma: bool) -> list[Copy]:
    """`reads` is how often the product uses each element."""
    if is_read_by_wgmma:
        return [copy for copy in _copies_for_wgmma(problem, operand) if is_mappable(operand.after(copy))]
    # Without a matrix instruction, bytes that run across K are read one by one however they are aligned.
    copy = _aligning(operand) if problem.is_float else Copy.ALIGNED if gpu.target.mma else Copy.ALONG_K
    copied = operand.after(copy)
    gains = copied.alignment > operand.alignment or copied.runs_along_k != operand.runs_along_k
    return [Copy.NONE] + [copy] * (gains and operand.size > 0 and (reads >= _LEAST_READS or not operand.is_dense))


def block_of(config: Candidate, operands: tuple[Operand, Operand]) -> tuple[int, int]:
    """Its rows and columns, in the kernel's orientation."""
    if not isinstance(config, FewRows):
        return config.block_m, config.block_n
    streamed = config.oriented(*operands)[1]
    return config.rows, config.block_n(streamed.runs_along_k, streamed.itemsize)


def _cuts(
    problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], config: Candidate, is_forced: bool
) -> list[tuple[Candidate, int]]:
    """A result with too few blocks to fill the device is shared out along K: in a cluster, in pieces, or both."""
    m, n = config.oriented(problem.m, problem.n)
    block_m, block_n = block_of(config, operands)
    blocks = problem.count * ceil_div(m, block_m) * ceil_div(n, block_n)
    busy_threads = 1024 if isinstance(config, FewRows) else 256
    room = gpu.units * (config.residents if isinstance(config, Hopper) else max(busy_threads // config.threads, 1))
    most = min(room // blocks, depth_bytes(problem) // _LEAST_PART)
    cuts = [(config, 1), *((config, pieces) for pieces in {most // 4, most // 2, most} if pieces > 1)]
    if isinstance(config, Hopper) and config.cluster == 1 and not is_forced:
        # Larger clusters leave units idle, since each must lie within one part of the chip.
        splits = [2] * (most >= 2) + [4] * (most >= 4 and 8 * blocks <= gpu.units)
        cuts += [(replace(config, split=split), 1) for split in splits]
    return cuts
