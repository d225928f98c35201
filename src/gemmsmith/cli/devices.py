"""`gemmsmith devices`, and the `--device` option of the other commands."""

from __future__ import annotations

from typing import Annotated

import typer

import gemmsmith as gs

DeviceOption = Annotated[
    str,
    typer.Option("--device", "-d", metavar="NAME", help="cpu, cuda, opencl, or a name from `gemmsmith devices`."),
]


def devices() -> None:
    """List the devices that can run a product."""
    found = gs.devices()
    width = max(len(device.name) for device in found)
    for device in found:
        print(f"{device.name:{width}}  {'GPU' if device.is_gpu else 'CPU'}  {device.description}")
