"""Estimating the cycles that a way to compute a product takes.

A kernel is bound by the work of its busiest compute unit, by the waits of groups that have too little company, or
by memory. These overlap imperfectly, so they are joined by a norm and not by their maximum.
"""

from __future__ import annotations

from math import hypot

from gemmsmith.epilogue.output import at_most_clamps
from gemmsmith.kernels.gpu.arithmetic import Arithmetic
from gemmsmith.kernels.gpu.choice import Choice
from gemmsmith.kernels.gpu.choosing.costs import FOR_BYTES, FOR_FLOATS, Costs
from gemmsmith.kernels.gpu.choosing.ways import block_of
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.copies import TURNED_ROWS
from gemmsmith.kernels.gpu.few_rows import FewRows
from gemmsmith.kernels.gpu.fragments import WARP
from gemmsmith.kernels.gpu.hardware import RESERVED_BYTES, UNIT_REGISTERS, Gpu
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.operands import CACHE_LINE, Copy, Operand
from gemmsmith.kernels.gpu.tiled import Tiled, uses_tensor_cores
from gemmsmith.problem import Product
from gemmsmith.sizes import ceil_div, round_up

_MOST_RESIDENTS = 32
_STREAMING_THREADS = 768  # that a unit has registers for


def _costs(problem: Product) -> Costs:
    return FOR_FLOATS if problem.is_float else FOR_BYTES


def cycles(problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], choice: Choice) -> float:
    costs, pieces = _costs(problem), max(ceil_div(problem.k, choice.piece_k), 1)
    if isinstance(choice.config, FewRows):
        total = costs.launch + _streaming(problem, gpu, choice.config, choice.copied(operands), pieces)
    else:
        total = costs.launch + _Product(problem, gpu, operands, choice, pieces).cycles()
    for operand, copy in zip(operands, choice.copies, strict=True):
        if copy is not Copy.NONE:
            total += (
                costs.launch + gpu.launch_cycles + _copy_bytes(costs, operand, copy) / gpu.bytes_per_cycle / gpu.units
            )
    if pieces > 1:
        each = costs.piece + costs.piece_result * problem.count * problem.m * problem.n / gpu.units
        total += costs.launch + gpu.launch_cycles + pieces * each
    # However quick its kernels are, a call costs the host its launches and about as much as one more. Among ways with
    # one launch that is the same for all, so there the device's time decides.
    launches = 1 + (pieces > 1) + sum(copy is not Copy.NONE for copy in choice.copies)
    return max(total, (launches + 1) * gpu.launch_cycles) if launches > 1 else total


def _copy_bytes(costs: Costs, operand: Operand, copy: Copy) -> float:
    source, copied = operand.source_of(copy), operand.after(copy)
    if source.is_dense:
        return costs.copied_byte * (source.size + copied.parts * copied.padded_size) / 2
    squares = round_up(source.rows, TURNED_ROWS) * round_up(source.columns, TURNED_ROWS)
    return costs.turned_byte * operand.size * squares / (source.rows * source.columns)


def _streaming(problem: Product, gpu: Gpu, config: FewRows, operands: tuple[Operand, Operand], pieces: int) -> float:
    costs, (m, n), (a, b) = _costs(problem), config.oriented(problem.m, problem.n), config.oriented(*operands)
    rows, columns = block_of(config, operands)
    share = ceil_div(problem.count * ceil_div(m, rows) * ceil_div(n, columns) * pieces, gpu.units)
    turn_elements = config.threads * config.loads * CHUNK // b.itemsize
    turns = ceil_div(ceil_div(problem.k, pieces) * columns, turn_elements)
    element = (
        costs.streamed_element + costs.streamed_product * rows + costs.streamed_skewed * b.itemsize * (not b.is_aligned)
    )
    element += costs.streamed_row * rows * a.itemsize * (not (a.is_aligned and a.runs_along_k) and b.runs_along_k)
    work = share * (turns * turn_elements * element + costs.streamed_sum * rows * columns * config.sharers)
    waits = ceil_div(share * config.threads, _STREAMING_THREADS) * (turns + 1) * costs.streamed_turn
    row = config.sharers * CHUNK if b.runs_along_k else columns * b.itemsize
    memory = (
        (costs.streamed_memory + costs.streamed_short_rows * (CACHE_LINE / row) ** 2)
        * (a.size + b.size)
        / gpu.bytes_per_cycle
        / gpu.units
    )
    return hypot(work, waits, memory)


class _Product:
    """The product's own kernel, in its own orientation."""

    def __init__(self, problem: Product, gpu: Gpu, operands: tuple[Operand, Operand], choice: Choice, pieces: int):
        config = choice.config
        assert isinstance(config, Tiled | Hopper)
        self.problem, self.gpu, self.config, self.pieces = problem, gpu, config, pieces
        self.costs = _costs(problem)
        self.a, self.b = config.oriented(*choice.copied(operands))
        m, n = config.oriented(problem.m, problem.n)
        self.multicast, self.split = (config.multicast, config.split) if isinstance(config, Hopper) else (1, 1)
        self.down, self.across = round_up(ceil_div(m, config.block_m), self.multicast), ceil_div(n, config.block_n)
        self.rows, self.columns = m / self.down, n / self.across
        self.depth = max(ceil_div(min(choice.piece_k, problem.k), self.split), 1)
        self.arithmetic = Arithmetic(problem.a.dtype, problem.b.dtype)
        self.turn_depth = self.arithmetic.depth(config.block_k)
        self.turns = ceil_div(self.depth, self.turn_depth)
        self.is_plain = (
            isinstance(config, Tiled) and problem.is_float and not uses_tensor_cores(problem, gpu.target, config)
        )
        self.result_bytes = 4 if pieces > 1 else problem.out.dtype.itemsize
        self.writes_aligned = problem.n * self.result_bytes % CHUNK == 0

    def cycles(self) -> float:
        costs, config, gpu = self.costs, self.config, self.gpu
        area, steps = config.block_m * config.block_n, self.turns * self.turn_depth
        loads = self._loads(self.a, self.rows) + self._loads(self.b, self.columns) / self.multicast
        loads += costs.padding * steps * (config.block_m - self.rows) * self.a.itemsize
        epilogue = area * self._result_cost()
        if isinstance(config, Hopper):
            warps, residents, slowness, turn = 4 * config.consumers, config.residents, costs.wgmma, costs.hopper_turn
            fragments = steps * config.block_m * self._fragment_cost(self.a)
            own_loads = 0 if self.a.is_aligned else loads
        else:
            warps, residents, slowness, turn = config.threads // WARP, self._residents(), costs.mma, costs.tiled_turn
            fragments = steps * config.block_m * config.warps_n * self._fragment_cost(self.a)
            fragments += steps * config.block_n * config.warps_m * self._fragment_cost(self.b)
            own_loads = loads
            turn += costs.parts_step * self.turn_depth * (self.arithmetic.has_parts and not self.is_plain)

        multiplies = self.arithmetic.factor_bytes * len(self.arithmetic.pairs) * slowness / gpu.multiplies_per_cycle
        products = area * steps * (1 / gpu.floats_per_cycle if self.is_plain else multiplies)
        blocks = self.problem.count * self.down * self.across * self.pieces * self.split
        share = ceil_div(blocks, gpu.units)
        exposed = costs.shared_epilogue if min(share, residents) > 1 else 1
        work = share * (hypot(products, loads, fragments) + exposed * epilogue + warps * costs.warp)
        alone = costs.lone_fragments * fragments + costs.lone_loads * own_loads + costs.lone_epilogue * epilogue
        alone += costs.lone_products * products * min(warps, 4)
        waves = ceil_div(share, residents)
        waits = waves * (costs.block + self.turns * turn + alone / warps)
        crowding = max(self._crowding(self.a, self.rows, blocks), self._crowding(self.b, self.columns, blocks))
        clusters = costs.multicast * (self.multicast > 1)
        if self.split > 1:
            clusters += waves * (costs.split + costs.split_result * self.split * area)
        return hypot(work, waits, self._memory(), crowding) + clusters

    def _loads(self, operand: Operand, lines: float) -> float:
        """Of one block."""
        costs, alignment = self.costs, operand.alignment
        by_alignment = {CACHE_LINE: 1, 64: costs.on_half_lines, 32: costs.on_sectors, CHUNK: costs.on_chunks}
        row = min((min(self.turn_depth, self.depth) if operand.runs_along_k else lines) * operand.itemsize, CACHE_LINE)
        requests = by_alignment.get(alignment, costs.skewed) * (1 + costs.short_rows * (CACHE_LINE / row - 1))
        return lines * self.depth * operand.itemsize * operand.parts * requests * costs.l2_byte

    def _crowding(self, operand: Operand, lines: float, blocks: int) -> float:
        """L2 serves the requests for one line in turn, and a small operand has few lines."""
        requests = blocks * (lines * self.turns if operand.runs_along_k else self.depth)
        cost = self.costs.crowded_aligned_request if operand.is_aligned else self.costs.crowded_request
        return cost * requests / max(operand.size / CACHE_LINE, 1)

    def _result_cost(self) -> float:
        costs = self.costs
        return (
            costs.result
            + costs.turned_result * self.config.swapped
            + costs.activation * (not at_most_clamps(self.problem.epilogue.activation) and self.pieces == 1)
            + costs.unaligned_result * (not self.writes_aligned)
            + costs.tiled_result * isinstance(self.config, Tiled)
        )

    def _memory(self) -> float:
        costs, problem = self.costs, self.problem
        write = costs.write if self.writes_aligned or self.result_bytes >= 4 else costs.unaligned_write
        written = problem.count * problem.m * problem.n * self.result_bytes * self.pieces
        return costs.memory * (self.a.size + self.b.size + write * written) / self.gpu.bytes_per_cycle / self.gpu.units

    def _residents(self) -> int:
        config, is_aligned = self.config, self.a.is_aligned and self.b.is_aligned
        local_bytes = config.stages * (config.block_m + config.block_n) * (config.block_k + CHUNK * (not is_aligned))
        registers = config.block_m * config.block_n + config.threads * (48 if is_aligned else 80)
        by_memory = self.gpu.local_bytes // (local_bytes + RESERVED_BYTES)
        return max(min(by_memory, UNIT_REGISTERS // registers, _MOST_RESIDENTS), 1)

    def _fragment_cost(self, operand: Operand) -> float:
        """Of an element, for each warp that reads it."""
        costs, size = self.costs, operand.itemsize
        if self.is_plain:
            return costs.plain_element
        by_byte = costs.skewed_byte if operand.runs_along_k else costs.skewed_transposed_byte / size
        converting = costs.split_element if size == 4 else costs.widened_element * (size < self.arithmetic.factor_bytes)
        return size * (costs.fragment_byte if operand.is_aligned else by_byte) + converting
