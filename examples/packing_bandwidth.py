"""Time packing into ACL's layouts beside a plain copy, on an OpenCL device.

    python examples/packing_bandwidth.py [MEGABYTES]

Each operand has the layout that `gs.choose_layouts` picks for it. Bandwidth counts bytes read and bytes written.
"""

import statistics
import sys
import time
from functools import partial

import numpy as np
import pyopencl as cl

import gemmsmith as gs

CALLS, ROUNDS = 20, 7


def seconds(device, call):
    """The median time of a call in a full queue."""
    samples = []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        device.synchronize()
        samples.append((time.perf_counter() - start) / CALLS)
    return statistics.median(samples[1:])


def sample(x):
    return gs.to_numpy(x)[::7, ::11].tobytes()


def main(megabytes=256):
    device = gs.device("opencl")
    size = int(megabytes) << 20
    bits = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    source, target = gs.to_device(bits, device), gs.to_device(bits, device)
    copy = seconds(device, partial(cl.enqueue_copy, source.queue, target.data, source.data, byte_count=size))
    print(f"{device.description}: a copy of {megabytes} MB runs at {2 * size / copy / 1e9:.0f} GB/s")
    for dtype in "int8", "float16", "float32":
        plain = gs.to_device(bits.view(dtype).reshape(1 << size.bit_length() // 2 - 1, -1), device)
        for stored, x in ("N", plain), ("T", plain.T):
            sides = (gs.pack_lhs, gs.choose_layouts(x, x.T)[0]), (gs.pack_rhs, gs.choose_layouts(x.T, x)[1])
            for pack, layout in sides:
                if sample(gs.unpack(pack(x, layout))) != sample(x):
                    sys.exit(f"{layout} lost something")
                print(f"{dtype:8} {stored}  {copy / seconds(device, partial(pack, x, layout)):4.0%}  {layout}")


if __name__ == "__main__":
    main(*sys.argv[1:])
