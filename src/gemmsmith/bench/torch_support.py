"""Whether torch can run on a device, asked without importing it in vain."""

from __future__ import annotations

from importlib.util import find_spec

import gemmsmith as gs


def torch_has_cuda() -> bool:
    if not find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()


def torch_shares(device: gs.Device) -> bool:
    """Whether torch's tensors can live on `device`, which torch then knows by the same name."""
    if device.name == "cpu":
        return find_spec("torch") is not None
    return device.name.startswith("cuda") and torch_has_cuda()
