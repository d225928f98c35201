"""Running cases in worker processes, any of which a driver may crash or hang."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import wait

import gemmsmith as gs
from gemmsmith.conformance.cases import Case, Outcome
from gemmsmith.conformance.chunks import Chunk, chunks
from gemmsmith.conformance.worker import Broken, Reply, Worker

DEFAULT_TIMEOUT = 300


def run(
    cases: Iterable[Case], device: gs.Device, jobs: int = 1, timeout: float = DEFAULT_TIMEOUT
) -> Generator[Outcome, None, None]:
    """Each case's outcome, as it becomes known. Closing the generator stops the workers."""
    runnable = []
    for case in cases:
        if reason := case.method.why_not_on(device):
            yield Outcome(case, "skipped", reason)
        else:
            runnable.append(case)
    pool = _Pool(chunks(runnable), device.name, timeout)
    try:
        yield from pool.outcomes(jobs)
    finally:
        pool.stop()


@dataclass
class _Inquiry:
    """A bundle that broke. Its work was queued together, so its cases run again singly to show which is to blame."""

    cause: str
    size: int
    left: int
    is_explained: bool = False

    def judged(self, cause: str | None) -> str | None:
        """A break that no case repeats on its own is still a failure, which the last of them bears."""
        self.left -= 1
        self.is_explained |= cause is not None
        if self.left or self.is_explained:
            return cause
        return f"{self.cause}, while it ran with {self.size - 1} other cases, each of which then passed alone"


class _Pool:
    def __init__(self, work: list[Chunk], device_name: str, timeout: float):
        self._chunks, self._device_name, self._timeout = deque(work), device_name, timeout
        self._workers: list[Worker] = []
        self._stopped: list[Worker] = []
        self._inquiries: dict[str, _Inquiry] = {}

    def outcomes(self, jobs: int) -> Iterator[Outcome]:
        for _ in range(min(jobs, len(self._chunks))):
            self._hire()
        while self._workers:
            patience = min(worker.deadline for worker in self._workers) - time.monotonic()
            ready = wait([worker.connection for worker in self._workers], patience)
            for worker in [x for x in self._workers if x.connection in ready or x.deadline <= time.monotonic()]:
                reply = worker.reply()
                outcomes = self._concluded(worker, reply)
                self._carry_on(worker, reply)
                yield from outcomes

    def stop(self) -> None:
        for worker in list(self._workers):
            self._dismiss(worker)
        for worker in self._stopped:
            worker.join()

    def _hire(self) -> Worker:
        self._workers.append(Worker(self._device_name, self._timeout))
        return self._workers[-1]

    def _dismiss(self, worker: Worker) -> None:
        worker.stop()
        self._workers.remove(worker)
        self._stopped.append(worker)

    def _concluded(self, worker: Worker, reply: Reply) -> list[Outcome]:
        bundle = worker.running
        if not isinstance(reply, Broken):
            return [self._outcome(case, cause) for case, cause in zip(bundle, reply, strict=True)]
        if not bundle:
            raise gs.DeviceError(f"a worker could not start on {self._device_name} ({reply.cause}); try fewer jobs")
        if len(bundle) == 1:
            return [self._outcome(bundle[0], reply.cause)]
        inquiry = _Inquiry(reply.cause, len(bundle), len(bundle))
        self._inquiries |= {case.name: inquiry for case in bundle}
        worker.waiting.extendleft([case] for case in reversed(bundle))
        return []

    def _outcome(self, case: Case, cause: str | None) -> Outcome:
        if inquiry := self._inquiries.pop(case.name, None):
            cause = inquiry.judged(cause)
        return Outcome(case, "passed") if cause is None else Outcome(case, "failed", cause)

    def _carry_on(self, worker: Worker, reply: Reply) -> None:
        if not worker.waiting and self._chunks:
            worker.waiting.extend(self._chunks.popleft())
        if not worker.waiting:
            self._dismiss(worker)
        elif isinstance(reply, Broken) and reply.is_fatal:
            self._dismiss(worker)
            self._hire().waiting = worker.waiting
        else:
            worker.start_next()
