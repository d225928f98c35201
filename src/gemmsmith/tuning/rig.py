"""One product on a device, on which configs are checked and timed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import gemmsmith as gs
from gemmsmith.api.matmul import problem_of
from gemmsmith.bench import Effort, Outcome, Workload
from gemmsmith.bench.answer_key import AnswerKey
from gemmsmith.bench.ours import Placed, can_replay, to_numpy
from gemmsmith.bench.timing import turn_seconds
from gemmsmith.kernels.gpu.device import GpuDevice
from gemmsmith.kernels.gpu.schedule import Schedule, StartsAligned
from gemmsmith.tuning.compilers import Compilers

# A host's timings are noisier than a queue's, and its threads take longer to wake.
_TURN_SECONDS = {True: 0.002, False: 0.008}
_QUEUED_SAMPLE_SECONDS = 0.001


class Rig:
    def __init__(self, device: gs.Device, workload: Workload, compilers: Compilers):
        self._device, self._compilers = device, compilers
        self.replays = can_replay(device)
        self._key, self._placed = AnswerKey(workload), Placed(device, workload, as_tensors=self.replays)
        self._a, self._b, bias = self._placed.sets[0]
        self._keywords = {"bias": bias, "activation": workload.activation, "requantize": workload.requantize}
        self.problem = problem_of(self._a, self._b, **self._keywords)
        self.batch_size = max(compilers.count, 1)
        """How many configs are best prepared together."""
        # Fresh memory may hold the last config's answer, which would pass for that of one that writes nothing.
        self._poison = np.full(workload.result_shape, np.nan if self.problem.is_float else 0, self.problem.out.dtype)

    def prepare(self, configs: Sequence[Any]) -> None:
        device = self._device
        if self._compilers.count and isinstance(device, GpuDevice):
            schedules = (Schedule(self.problem, device.gpu, each, StartsAligned()) for each in configs)
            self._compilers.compile(run.source for schedule in schedules for run in schedule.runs)

    def check(self, config: object) -> Outcome:
        try:
            out = self._on_device(self._poison)
            gs.matmul(self._a, self._b, out=out, config=config, **self._keywords)
            fault = self._key.fault(to_numpy(out))
        except (ValueError, MemoryError, gs.DeviceError) as error:
            return Outcome.of_error(error)
        return Outcome("wrong", reason=fault) if fault else Outcome("right")

    def _on_device(self, host: np.ndarray) -> Any:
        if not self.replays:
            return gs.to_device(host.copy(), self._device)
        from gemmsmith.bench.tensors import copy_to

        return copy_to(self._device.name, host)

    def time(self, configs: Sequence[object], rounds: int, *, as_calls: bool = False) -> list[list[float]]:
        """Each config's seconds in each round. They are those of graph replay where there is any, unless `as_calls`."""
        prepare = self._placed.replay if self.replays and not as_calls else self._placed.calls
        contenders = {str(place): prepare(config) for place, config in enumerate(configs)}
        for contender in contenders.values():
            contender.calls[0]()  # which chooses and loads its kernels
        seconds = rounds * _TURN_SECONDS[self._device.is_gpu]
        effort = Effort(seconds, rounds, queued_sample_seconds=_QUEUED_SAMPLE_SECONDS, waits_for_idle=False)
        return list(turn_seconds(contenders, effort).values())
