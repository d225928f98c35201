"""Compiling CUDA C with NVRTC, which needs no GPU."""

from __future__ import annotations

from typing import Any

from gemmsmith.cuda_runtime.driver import nvrtc
from gemmsmith.errors import DeviceError
from gemmsmith.kernels.gpu.target import HOPPER_CAPABILITY

# A fused multiply-add would round differently from the other devices.
_OPTIONS = ("--fmad=false", "--prec-div=true", "--ftz=false", "--disable-warnings")


def _checked(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if status:
        raise DeviceError(f"NVRTC failed with {status.name}")
    return values[0] if len(values) == 1 else values


def version() -> tuple[int, int]:
    try:
        major, minor = _checked(nvrtc.nvrtcVersion())
    except RuntimeError as error:
        raise DeviceError(f"NVRTC was not found ({str(error).strip()}); install gemmsmith's `cuda` extra") from None
    return major, minor


def require_driver_for_compiler(driver: tuple[int, int]) -> None:
    if driver[0] < (major := version()[0]):
        raise DeviceError(
            f"NVIDIA's driver is for CUDA {driver[0]}, and cannot load what NVRTC {major} compiles; "
            f"update it, or pip install 'cuda-bindings[all]<{driver[0] + 1}'"
        )


def options_for(capability: tuple[int, int]) -> tuple[str, ...]:
    """A GPU that is newer than the compiler gets PTX, which its driver finishes."""
    number, compiler = 10 * capability[0] + capability[1], f"NVRTC {version()[0]}"
    known = [each for each in _checked(nvrtc.nvrtcGetSupportedArchs()) if each <= number]
    if not known:
        raise DeviceError(f"{compiler} does not compile for sm_{number}; pip install 'cuda-bindings[all]<13'")
    architecture = (
        f"sm_{number}" + "a" * (capability == HOPPER_CAPABILITY) if number in known else f"compute_{max(known)}"
    )
    return (f"--gpu-architecture={architecture}", *_OPTIONS)


def compile_source(source: str, options: tuple[str, ...]) -> tuple[bytes, str]:
    """What the driver loads, and the compiler's log."""
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"gemmsmith.cu", 0, [], []))

    def fetched(part: str) -> bytes:
        content = bytearray(_checked(getattr(nvrtc, f"nvrtcGet{part}Size")(program)))
        _checked(getattr(nvrtc, f"nvrtcGet{part}")(program, content))
        return bytes(content)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = fetched("ProgramLog").rstrip(b"\0").decode()
        if status:
            raise DeviceError(f"NVRTC failed with {status.name}: {log}")
        return fetched("PTX" if "=compute_" in options[0] else "CUBIN"), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)
