"""PyTorch's tensors, on the CPU and on CUDA."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gemmsmith.arrays.kind import Array, CudaLibrary, Kind, Signature
from gemmsmith.backend import Native
from gemmsmith.dtypes import INT16, DType, bfloat16, is_bfloat16
from gemmsmith.errors import DeviceError
from gemmsmith.sizes import dense_strides


def _detached(array: Array, argument: str) -> Array:
    if sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{argument} requires grad, but gemmsmith computes no gradients; "
            f"pass {argument}.detach() or call under torch.no_grad()"
        )
    return array.detach()


class _Tensors(Kind):
    def note_write(self, array: Array) -> None:
        # Autograd must learn of it, or a backward pass would silently use the new values.
        sys.modules["torch"].autograd.graph.increment_version(array)


class _HostTensors(_Tensors):
    takes_natives = False

    def inspect(self, array: Array, argument: str) -> tuple[Native, Signature]:
        return CUDA_TENSORS.inspect(array, argument) if array.is_cuda else super().inspect(array, argument)

    def _host_view(self, array: Array, argument: str) -> Native:
        torch = sys.modules["torch"]
        if array.requires_grad:
            array = _detached(array, argument)
        if not array.is_cpu:
            raise DeviceError(f"{argument} is on {array.device}, which has no backend; pass {argument}.cpu()")
        try:
            if array.dtype is torch.bfloat16:
                return array.view(torch.int16).numpy().view(bfloat16())
            return array.numpy()
        except (TypeError, RuntimeError) as error:
            raise TypeError(f"{argument} must be a plain, dense tensor: {error}") from None

    def export(self, native: Native) -> Array:
        torch = sys.modules["torch"]
        if is_bfloat16(native.dtype):
            return torch.from_numpy(native.view(INT16)).view(torch.bfloat16)
        return torch.from_numpy(native)


@lru_cache(maxsize=4096)
def _cuda_signature(shape: tuple[int, ...], steps: tuple[int, ...], torch_dtype: Any, index: int) -> Signature:
    name = str(torch_dtype).removeprefix("torch.")
    dtype = bfloat16() if name == "bfloat16" else np.dtype(name)
    return tuple(shape), tuple(step * dtype.itemsize for step in steps), dtype, CUDA_TENSORS, index


class _CudaTensors(_Tensors, CudaLibrary):
    """Where a public function would take a good part of a launch's time, this calls what PyTorch's compiler does."""

    def address_of(self, name: str) -> str:
        return f"{name}.data_ptr()"

    def likeness(self, name: str, example: Array, constant: Callable[[object], str]) -> list[str]:
        conditions = [
            f"{name}.dtype is {constant(example.dtype)}",
            f"{name}.device == {constant(example.device)}",
            f"{name}.shape == {constant(example.shape)}",
            f"{name}.is_contiguous()"
            if example.is_contiguous()
            else f"{name}.stride() == {constant(example.stride())}",
        ]
        if example.is_floating_point():
            is_grad_enabled = constant(sys.modules["torch"].is_grad_enabled)
            conditions += [f"not ({name}.requires_grad and {is_grad_enabled}())", f"not {name}.is_neg()"]
        return conditions

    def inspect(self, array: Array, argument: str) -> tuple[Native, Signature]:
        if array.requires_grad:
            array = _detached(array, argument)
        try:
            if array.is_neg() or (not array.data_ptr() and array.numel()):
                raise TypeError("its memory does not hold its values")
            return array, _cuda_signature(array.shape, array.stride(), array.dtype, array.get_device())
        except (TypeError, RuntimeError) as error:
            raise TypeError(f"{argument} must be a plain, dense tensor: {error}") from None

    def all_alike(self, examples: Mapping[str, Array], constant: Callable[[object], str]) -> str:
        """The compiler's guard is far quicker, but also refuses a repeated tensor and another autograd mode."""
        plainly, tensors = super().all_alike(examples, constant), list(examples.values())
        guards = getattr(sys.modules["torch"]._C._dynamo.guards, "TensorGuards", None)
        if guards is None or any(each.requires_grad for each in tensors):
            return plainly
        sizes, strides = [list(each.shape) for each in tensors], [list(each.stride()) for each in tensors]
        guard = guards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
        return f"{constant(guard.check)}({', '.join(examples)}) or {plainly}"

    def after_write(self, name: str, constant: Callable[[object], str]) -> list[str]:
        return [f"{constant(sys.modules['torch']._C._increment_version)}(({name},))"]

    def alias(self, native: Native) -> Native:
        return native.detach()

    def stream_getter(self, index: int) -> Callable[[], int]:
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, index)

    def allocator(self, shape: tuple[int, ...], dtype: DType, index: int) -> Callable[[], Native]:
        torch = sys.modules["torch"]
        empty = partial(torch.empty_strided, shape, dense_strides(shape, 1))  # quicker than `torch.empty`
        torch_dtype, device = getattr(torch, dtype.name), torch.device("cuda", index)

        def allocate() -> Native:
            try:
                return empty(dtype=torch_dtype, device=device)
            except torch.OutOfMemoryError as error:
                raise MemoryError(str(error)) from None

        return allocate


TENSORS, CUDA_TENSORS = _HostTensors(), _CudaTensors()
