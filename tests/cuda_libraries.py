"""One way to use the streams and graphs of PyTorch and of CuPy."""

import time

import pytest

import gemmsmith as gs

LIBRARIES = ("torch", "cupy")
_BUSY_CYCLES = 400_000_000


class _Library:
    def eventually(self, condition):
        """For what the driver does on a thread of its own."""
        for _ in range(500):
            if condition():
                return
            time.sleep(0.01)
        raise AssertionError("it never happened")


class _Torch(_Library):
    def __init__(self):
        self.module = torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        self.device, self.array_type = gs.device(torch.device("cuda", 0)), torch.Tensor

    def new_stream(self):
        return self.module.cuda.Stream()

    def keep_busy(self):
        self.module.cuda._sleep(_BUSY_CYCLES)

    def is_busy(self, stream):
        return not stream.query()

    def captured(self, call):
        call()
        graph = self.module.cuda.CUDAGraph()
        with self.module.cuda.graph(graph):
            result = call()
        return graph.replay, result


class _CuPy(_Library):
    def __init__(self):
        self.module = cupy = pytest.importorskip("cupy")
        self.device, self.array_type = gs.device(cupy.cuda.Device(0)), cupy.ndarray
        spin = f"for (long long end = clock64() + {_BUSY_CYCLES}; clock64() < end;);"
        self._spin = cupy.RawKernel(f'extern "C" __global__ void spin() {{ {spin} }}', "spin")

    def new_stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    def keep_busy(self):
        self._spin((1,), (1,), ())

    def is_busy(self, stream):
        return not stream.done

    def captured(self, call):
        """CuPy gives a graph no memory of its own, so it gets a pool that nothing else draws on."""
        cupy, pool = self.module, self.module.cuda.MemoryPool()
        self.device.synchronize()
        with self.new_stream() as stream, cupy.cuda.using_allocator(pool.malloc):
            call()
            stream.synchronize()
            stream.begin_capture()
            result = call()
            graph = stream.end_capture()
        return lambda: (graph.launch(), pool), result


def library_named(name):
    return {"torch": _Torch, "cupy": _CuPy}[name]()
