"""Compiling OpenCL C, and what a device's compiler can do."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyopencl as cl

from gemmsmith import cache
from gemmsmith.errors import DeviceError
from gemmsmith.kernels.gpu.dots import EXTENSION_DOTS, PORTABLE_DOT
from gemmsmith.kernels.gpu.hardware import Gpu, nvidia_rates
from gemmsmith.kernels.gpu.target import HOPPER_CAPABILITY, OPENCL, nvidia_target

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)

# A driver may add local memory of its own to a kernel's.
DRIVERS_LOCAL_BYTES = 256


def translated(error: cl.Error) -> Exception:
    """One of the errors that the interface promises."""
    if error.code in (*_OUT_OF_MEMORY, cl.status_code.INVALID_BUFFER_SIZE):
        return MemoryError(f"the OpenCL device has no room for this ({error}); use smaller operands")
    return DeviceError(f"OpenCL failed: {error}")


@contextmanager
def driver_errors() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise translated(error) from error


def _rounds_division(device: cl.Device) -> bool:
    return bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)


def build(queue: cl.CommandQueue, source: str, owner: object = None) -> cl.Program:
    context, device = queue.context, queue.device
    options = "-w" + " -cl-fp32-correctly-rounded-divide-sqrt" * _rounds_division(device)
    fresh: list[cl.Program] = []

    def compiled(program: cl.Program) -> cl.Program:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            # False turns off PyOpenCL's own cache.
            program.build(options, devices=[device], cache_dir=False)  # type: ignore[arg-type]
        return program

    def from_source() -> bytes:
        fresh.append(compiled(cl.Program(context, source)))
        return bytes(fresh[0].binaries[fresh[0].devices.index(device)])

    def from_binary(binary: bytes) -> cl.Program:
        return fresh[0] if fresh else compiled(cl.Program(context, [device], [binary]))

    target = f"{device.platform.version}, {device.name}, {device.driver_version}"
    return cache.kernel(source, options, target, from_source, from_binary, owner=(context, device, owner))


def precompile(queue: cl.CommandQueue, source: str) -> None:
    """Also loads the binary, as another process will: some drivers only then finish it, and keep the result."""
    build(queue, source)
    build(queue, source, owner=precompile)


def computes_in_half(queue: cl.CommandQueue) -> bool:
    """Some GPUs' drivers can without saying so, and some drivers compile it and cannot run it."""
    if not queue.device.type & cl.device_type.GPU and "cl_khr_fp16" not in queue.device.extensions:
        return False  # the trial would only print the compiler's complaints
    step = "x[0] = half_fma((half)x[0], (half)x[1], (half)x[2]);"
    numbers = np.array([3, 683, 2], np.float32)  # 2051 rounds up, but 2049 would round down
    try:
        program = build(
            queue, f"{OPENCL.preamble}\n{OPENCL.half_preamble}\n__kernel void trial(__global float *x) {{ {step} }}"
        )
        held = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=numbers)
        cl.enqueue_copy(queue, numbers, held, wait_for=[cl.Kernel(program, "trial")(queue, (1,), None, held)])
    except cl.Error:
        return False
    return bool(numbers[0] == 2052)


def describe(device: cl.Device) -> Gpu:
    extensions, capability, local_bytes = device.extensions.split(), (0, 0), device.local_mem_size
    if "cl_nv_device_attribute_query" in extensions:  # such a driver takes inline PTX
        capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
    if capability == HOPPER_CAPABILITY:
        local_bytes = 227 << 10  # the driver reports 48 KB, yet gives a kernel all that the chip has
    local_bytes -= DRIVERS_LOCAL_BYTES
    target = replace(nvidia_target(OPENCL, capability), rounds_division=_rounds_division(device))
    if target.dot is PORTABLE_DOT:
        offered = (dot for extension, dot in EXTENSION_DOTS.items() if extension in extensions)
        target = replace(target, dot=next(offered, PORTABLE_DOT))
    return Gpu(
        target,
        units=device.max_compute_units,
        max_threads=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_bytes=local_bytes,
        has_fast_local_memory=device.local_mem_type == cl.device_local_mem_type.LOCAL,
        has_float64="cl_khr_fp64" in extensions,
        **nvidia_rates(capability),
    )
