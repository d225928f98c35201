"""Timing by CUDA-graph replay, which leaves out Python's time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from gemmsmith.bench.contender import Contender
from gemmsmith.bench.tensors import to_numpy

_WARM_UP_CALLS = 3


def replayed(device: str, calls: Sequence[Callable[[], Tensor]]) -> Contender:
    """A contender that replays all of `calls` as one graph."""
    with torch.cuda.device(device):
        replay = _Replay(calls)
    synchronize = partial(torch.cuda.synchronize, device)
    return Contender([replay], to_numpy, synchronize, products_per_call=len(calls), on_gpu=True)


class _Replay:
    def __init__(self, calls: Sequence[Callable[[], Tensor]]) -> None:
        self._calls = calls  # They hold the operands, and the graph only their addresses.
        # Compiling and cuBLAS's set-up cannot be captured, and must happen away from the default stream.
        torch.cuda.synchronize()
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                calls[0]()
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            for call in calls:
                self._result = call()
        # A kernel that escaped the capture has run once already, and its answer must not pass for the graph's.
        torch.cuda.synchronize()
        self._result.zero_()

    def __call__(self) -> Tensor:
        self._graph.replay()
        return self._result
