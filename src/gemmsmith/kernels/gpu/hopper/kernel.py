"""Assembling the Hopper kernel from its roles."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from gemmsmith.kernels.gpu.code import operands
from gemmsmith.kernels.gpu.fragments import LANES, WARP
from gemmsmith.kernels.gpu.frame import Frame, Source
from gemmsmith.kernels.gpu.grid import enter_block
from gemmsmith.kernels.gpu.hopper.barriers import Ring, ring_bytes
from gemmsmith.kernels.gpu.hopper.config import WARPGROUP, Hopper, Registers
from gemmsmith.kernels.gpu.hopper.consumer import Consumer
from gemmsmith.kernels.gpu.hopper.output import Output, OutputMemory
from gemmsmith.kernels.gpu.hopper.producer import Feed, Producer, feeds_of
from gemmsmith.kernels.gpu.hopper.split import exchanged_bytes, gather_parts, take_part
from gemmsmith.kernels.gpu.product import A, ProductKey, begin_piece


@dataclass(frozen=True)
class Design:
    """All that a kernel is keyed by. `mapped` says of each operand whether the copy engine reads it."""

    key: ProductKey
    config: Hopper
    mapped: tuple[bool, bool]
    runs_down: bool

    @property
    def feeds(self) -> tuple[Feed, Feed]:
        return feeds_of(self.config, self.key.signature.slots[1].dense == A.line_axis, self.mapped)

    @property
    def registers(self) -> Registers | None:
        return self.config.registers(sum(feed.held_chunks for feed in self.feeds))

    @property
    def output(self) -> OutputMemory:
        return OutputMemory(self.key, self.config, self.runs_down)

    @property
    def stages_bytes(self) -> int:
        config = self.config
        return max(config.stages * config.stage_bytes, exchanged_bytes(config) * (config.split > 1))

    @property
    def local_bytes(self) -> int:
        return self.stages_bytes + ring_bytes(self.config) + self.output.size


@cache
def hopper_kernel(design: Design) -> Source:
    config = design.config
    frame = Frame(design.key.signature, config.threads, config.residents, awaits_inputs=False)
    code = frame.code
    frame.declare_memory(design.local_bytes)
    code(LANES)
    # A shuffle tells the compiler that a warp's threads agree.
    code(f"int warp_number = __shfl_sync(~0u, (uint)THREAD / {WARP}, 0);")
    code("int cluster_rank = 0, cluster_number = GROUP;")
    if config.cluster > 1:
        code.ptx(
            "mov.u32 %0, %%cluster_ctarank; mov.u32 %1, %%clusterid.x;",
            operands("=r", "cluster_rank", "cluster_number"),
        )
    ring = Ring(code, config, design.stages_bytes)
    producer = Producer(frame, ring, design.feeds)
    producer.prefetch_maps()
    ring.set_up(producer.fillers)
    code("AWAIT_INPUTS;")
    # Where even a fair share of the registers is too few, the compiler spills.
    registers = design.registers
    trades = registers is not None and registers.producer < registers.consumer
    with code.block(f"if (warp_number < {WARPGROUP // WARP})"):
        if registers and trades:
            code.ptx(f"setmaxnreg.dec.sync.aligned.u32 {registers.producer};")
        _produce(frame, config, producer)
    with code.block("else"):
        if registers and trades:
            code.ptx(f"setmaxnreg.inc.sync.aligned.u32 {registers.consumer};")
        _consume(frame, design, ring)
    return frame.source()


@contextmanager
def _each_block(frame: Frame, config: Hopper) -> Iterator[None]:
    """A cluster's blocks are `clusters` apart. With multicast, each is the rows of all its groups."""
    code = frame.code
    with code.block(
        f"for (uint block = cluster_number; block < (uint){frame['blocks']}; block += {frame['clusters']})"
    ):
        enter_block(frame, "block", config.block_m * config.multicast, config.block_n, strips_of="column")
        if config.multicast > 1:
            code(f"first_row += cluster_rank * {config.block_m};")
            code(f"rows = min(rows - cluster_rank * {config.block_m}, {config.block_m});")
        begin_piece(frame)
        if config.split > 1:
            take_part(frame)
        yield
        if config.split > 1:
            code("break;")


def _produce(frame: Frame, config: Hopper, producer: Producer) -> None:
    with frame.code.block(f"if (THREAD < {producer.threads})"):
        with _each_block(frame, config):
            producer.fill_block()
        if config.multicast > 1:
            producer.outlast_peers()


def _consume(frame: Frame, design: Design, ring: Ring) -> None:
    code, config, (a, b) = frame.code, design.config, design.feeds
    code(f"int consumer = {'warp_number / 4 - 1' if config.consumers > 1 else 0}, warp = warp_number & 3;")
    code(f"int worker = THREAD - {WARPGROUP}, member = THREAD & {WARPGROUP - 1};")
    code("uint tabled = ~0u;")
    with _each_block(frame, config):
        code(f"uint column_block = matrix_number * (uint){frame['in_matrix']} + first_column / {config.block_n};")
        code("bool has_new_columns = column_block != tabled;")
        code("tabled = column_block;")
        code(f"bool sums_columns = has_new_columns && {frame['wants_column_sums']};")
        consumer = Consumer(frame, ring, a.tile, b.tile, "sums_columns")
        output = Output(frame, design.output, design.stages_bytes + ring_bytes(config), consumer)
        consumer.multiply()
        if config.split > 1:
            sums = (consumer.accumulators.values(), consumer.row_sums.values(), consumer.column_sums.values())
            gather_parts(frame, config, [total for each in sums for total in each])
        output.store("has_new_columns")
