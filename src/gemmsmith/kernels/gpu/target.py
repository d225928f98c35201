"""What a GPU and its language offer the kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gemmsmith.kernels.gpu.dots import PORTABLE_DOT, PTX_DOT, Dot


@dataclass(frozen=True)
class Dialect:
    """Kernels use OpenCL's names for types, `min` and `max`, and the macros that `preamble` defines."""

    preamble: str
    float64_preamble: str
    half_preamble: str = ""


OPENCL = Dialect(
    preamble="""\
#pragma OPENCL FP_CONTRACT OFF
#define KERNEL(threads, residents) __kernel __attribute__((reqd_work_group_size(threads, 1, 1)))
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define LOCAL_MEMORY(bytes) __local __attribute__((aligned(128))) uchar memory[bytes]
#define LOCAL_ADDRESS(pointer) ((uint)(size_t)(pointer))
#define THREAD ((int)get_local_id(0))
#define GROUP ((uint)get_group_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define AWAIT_INPUTS
#define ATOMIC_MAX atomic_max
#define BITCAST(type, value) as_##type(value)
#define WORDS(x, y, z, w) ((uint4)(x, y, z, w))
#define VECTOR(type) (type)
#define LOAD_VECTOR(type, count, element, from) as_##type(vload##count(0, (__global const element *)(from)))""",
    float64_preamble="#pragma OPENCL EXTENSION cl_khr_fp64 : enable",
    # A driver that does not advertise half has no `fma` for it.
    half_preamble="""\
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
FUNCTION half half_fma(half x, half y, half z) {
  #pragma OPENCL FP_CONTRACT ON
  #ifdef cl_khr_fp16
  return fma(x, y, z);
  #else
  return x * y + z;
  #endif
}""",
)

# `long` is redefined because it has 32 bits on Windows. From Hopper on, a kernel may be started before the one
# ahead of it has ended: AWAIT_INPUTS waits for that, and then lets the next one start in turn.
CUDA = Dialect(
    preamble="""\
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long long ulong;
#define long long long
#define __asm__ asm
#define KERNEL(threads, residents) extern "C" __global__ __launch_bounds__(threads, residents)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define LOCAL_MEMORY(bytes) extern __shared__ __align__(1024) uchar memory[]
#define LOCAL_ADDRESS(pointer) ((uint)__cvta_generic_to_shared(pointer))
#define THREAD ((int)threadIdx.x)
#define GROUP blockIdx.x
#define BARRIER __syncthreads()
#if __CUDA_ARCH__ >= 900
#define AWAIT_INPUTS __asm__ volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory")
#else
#define AWAIT_INPUTS
#endif
#define ATOMIC_MAX atomicMax
template <class To, class From> FUNCTION To bitcast(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
#define BITCAST(type, value) bitcast<type>(value)
#define WORDS make_uint4
#define VECTOR(type) make_##type
template <class To, class From> FUNCTION To load(const From *from) { To to; memcpy(&to, from, sizeof to); return to; }
#define LOAD_VECTOR(type, count, element, from) load<type>((const element *)(from))""",
    float64_preamble="",
)


@dataclass(frozen=True)
class Mma:
    """A warp's matrix instruction, with the PTX that feeds it. Integer sums wrap.

    `spelling` takes its depth `k`, and PTX's types for the sums and the two factors. A float sum keeps
    `guard_bits` more than float32 has while products join it, and drops the rest of each.
    """

    m: int
    n: int
    spelling: str
    guard_bits: int = 1

    def __post_init__(self) -> None:
        if (self.m, self.n) != (16, 8):
            raise ValueError(f"no fragment layout is known for {self}")


MMA_SYNC = Mma(16, 8, "mma.sync.aligned.m16n8k{k}.row.col.{0}.{1}.{2}.{0}")


@dataclass(frozen=True)
class Target:
    dialect: Dialect
    dot: Dot = PORTABLE_DOT
    mma: Mma | None = None
    rounds_division: bool = True
    computes_in_half: bool = False

    @property
    def portable(self) -> Target:
        """Without the device's own instructions."""
        return replace(self, dot=PORTABLE_DOT, mma=None)


MMA_CAPABILITY = (8, 0)
HOPPER_CAPABILITY = (9, 0)


def nvidia_target(dialect: Dialect, capability: tuple[int, int]) -> Target:
    """The instructions of a compute capability, for a compiler that takes inline PTX."""
    mma = replace(MMA_SYNC, guard_bits=2) if capability == HOPPER_CAPABILITY else MMA_SYNC
    return Target(
        dialect, PTX_DOT if capability >= (6, 1) else PORTABLE_DOT, mma if capability >= MMA_CAPABILITY else None
    )
