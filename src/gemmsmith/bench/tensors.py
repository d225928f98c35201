"""Host arrays as torch tensors on a device."""

from __future__ import annotations

import weakref

import numpy as np
import torch
from torch import Tensor

import gemmsmith as gs
from gemmsmith.bench.workload import Operands, Workload

# By the array's id and the device, for as long as the array lives.
_uploads: dict[tuple[int, str], Tensor] = {}


def copy_to(device: str, array: np.ndarray) -> Tensor:
    """A new tensor with the array's layout. An array is uploaded once, so it must not change afterwards."""
    key = id(array), device
    if key not in _uploads:
        _uploads[key] = torch.from_numpy(array).to(device, copy=True)
        weakref.finalize(array, _uploads.pop, key)
    return _uploads[key].clone()


def quantized_operands(device: str, workload: Workload) -> Operands:
    """A new copy of A, B and the bias. Scales for each column go to the device too, and scalars stay as they are."""
    a, b = workload.a, workload.b
    scale, per = (copy_to(device, b.scale.flatten()), "column") if b.scale.ndim else (b.scale, "tensor")
    return (
        gs.Quantized(copy_to(device, a.data), a.scale, a.zero_point),
        gs.Quantized(copy_to(device, b.data), scale, b.zero_point, per=per),
        None if workload.bias is None else copy_to(device, workload.bias),
    )


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
