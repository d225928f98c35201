"""How the roles wait for each other: barriers among threads, and the ring of stages."""

from __future__ import annotations

from gemmsmith.kernels.gpu.code import Code, operands
from gemmsmith.kernels.gpu.fragments import WARP, meet_warp
from gemmsmith.kernels.gpu.hopper.config import WARPGROUP, Hopper

# Numbered barriers. 0 is the whole group's.
_CONSUMERS, _HANDOVER, _FIRST_OWN = 1, 2, 3

_MBARRIER_BYTES = 8
_AWAIT_PHASE = """\
FUNCTION void await_phase(uint barrier, uint phase) {
  __asm__ volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
      :: "r"(barrier), "r"(phase) : "memory");
}"""


def meet_warpgroup(code: Code) -> None:
    code.ptx(f"bar.sync %0, {WARPGROUP};", (), operands("r", f"{_FIRST_OWN} + consumer"), touches_memory=True)


def any_in_warpgroup(code: Code, condition: str) -> str:
    """Meets too."""
    found = code.let("uint", "found", 0)
    text = f"{{ .reg .pred p; setp.ne.u32 p, %2, 0; bar.red.or.pred p, %1, {WARPGROUP}, p; selp.u32 %0, 1, 0, p; }}"
    inputs = operands("r", f"{_FIRST_OWN} + consumer", f"(uint)({condition})")
    code.ptx(text, operands("=r", found), inputs, touches_memory=True)
    return found


def meet_consumers(code: Code, config: Hopper) -> None:
    code.ptx(f"bar.sync {_CONSUMERS}, {config.consumers * WARPGROUP};", touches_memory=True)


def hand_over(code: Code, waits: bool) -> None:
    """One consumer waits until the other has passed."""
    code.ptx(f"bar.{'sync' if waits else 'arrive'} {_HANDOVER}, {2 * WARPGROUP};", touches_memory=True)


def arrive_in_cluster(code: Code, publishes: bool = False) -> None:
    """To publish this thread's writes takes a slow fence."""
    code.ptx(f"barrier.cluster.arrive.{'release' if publishes else 'relaxed'};", touches_memory=True)


def await_cluster(code: Code) -> None:
    code.ptx("barrier.cluster.wait;", touches_memory=True)


def in_peer(code: Code, address: str, rank: str) -> str:
    """The same place in the local memory of another group of the cluster."""
    mapped = code.let("uint", "remote", 0)
    code.ptx("mapa.shared::cluster.u32 %0, %1, %2;", operands("=r", mapped), operands("r", address, rank))
    return mapped


def ring_bytes(config: Hopper) -> int:
    return 2 * config.stages * _MBARRIER_BYTES


class Ring:
    """The stages, each with a barrier that says it is full and one that says it is empty.

    Each role has its own `stage` and `phase`, which go on from one block to the next. `has_loaders` says that the
    producer's own threads write tiles too, and not only the copy engine.
    """

    def __init__(self, code: Code, config: Hopper, stage_bytes: int, offset: int, has_loaders: bool):
        self.code, self.config, self._stage_bytes, self._offset = code, config, stage_bytes, offset
        self._has_loaders = has_loaders
        code.functions["await_phase"] = _AWAIT_PHASE
        code("uint stage = 0, phase = 0;")

    @property
    def tiles(self) -> str:
        """The present stage's offset in local memory."""
        return f"stage * {self._stage_bytes}"

    def full(self, stage: str = "stage") -> str:
        return f"LOCAL_ADDRESS(memory) + {self._offset} + {stage} * {_MBARRIER_BYTES}"

    def _empty(self, stage: str = "stage") -> str:
        return self.full(f"({self.config.stages} + {stage})")

    def set_up(self) -> None:
        code, config = self.code, self.config
        fillers = 1 + WARPGROUP * self._has_loaders
        own, remote = WARP if self._has_loaders else 1, config.multicast - 1  # arrivals for each warp: see `release`
        readers = WARPGROUP // WARP * config.consumers * (own + remote)
        with code.block(f"if (THREAD < {config.stages})"):
            for barrier, count in (self.full("THREAD"), fillers), (self._empty("THREAD"), readers):
                code.ptx(f"mbarrier.init.shared::cta.b64 [%0], {count};", (), operands("r", barrier), True)
            code.ptx("fence.mbarrier_init.release.cluster;", touches_memory=True)
        if config.multicast > 1:
            arrive_in_cluster(code)
            await_cluster(code)
        else:
            code("BARRIER;")

    def advance(self) -> None:
        self.code(f"if (++stage == {self.config.stages}) stage = 0, phase ^= 1;")

    def await_empty(self) -> None:
        self.code(f"await_phase({self._empty()}, phase ^ 1);")

    def await_full(self) -> None:
        self.code(f"await_phase({self.full()}, phase);")

    def expect(self, size: int) -> None:
        """The stage is not full until the copy engine has written this many bytes."""
        text = f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], {size};"
        self.code.ptx(text, (), operands("r", self.full()), touches_memory=True)

    def expect_own_copies(self) -> None:
        """The stage is not full until what this thread has begun with `cp.async` has arrived."""
        self.code.ptx("cp.async.mbarrier.arrive.shared::cta.b64 [%0];", (), operands("r", self.full()), True)
        _arrive(self.code, "cta", self.full())

    def release(self, stage: str) -> None:
        """This warp has read a stage. Each group whose producer writes to that stage is told."""
        code, barrier, groups = self.code, self._empty(stage), self.config.multicast
        meet_warp(code)
        # One thread can speak for its warp, but a race checker that sees the loaders' writes does not know that.
        with code.block("" if self._has_loaders else "if (lane == 0)"):
            _arrive(code, "cta", barrier)
        if groups > 1:
            with code.block("if (lane == 0)"):
                _arrive(code, "cluster", in_peer(code, barrier, "cluster_rank ^ 1"))


def _arrive(code: Code, space: str, barrier: str) -> None:
    code.ptx(f"mbarrier.arrive.shared::{space}.b64 _, [%0];", (), operands("r", barrier), touches_memory=True)
