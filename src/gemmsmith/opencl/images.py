"""Packed weights as images."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import pyopencl as cl

from gemmsmith.backend import Native
from gemmsmith.errors import DeviceError
from gemmsmith.opencl.programs import driver_errors
from gemmsmith.packing import TEXEL

# Integer channels keep every bit of a float. All devices with images can read these formats.
_CHANNELS = {1: cl.channel_type.UNSIGNED_INT8, 2: cl.channel_type.UNSIGNED_INT16, 4: cl.channel_type.UNSIGNED_INT32}


class Image(NamedTuple):
    """With what a launch reads from an array."""

    base_data: cl.Image
    events: list[cl.Event]
    offset: int = 0


def image_of(packed: Native) -> Image:
    """A copy with a row of texels for each row. Sharing the buffer would need an extension, and padded rows."""
    queue, device = packed.queue, packed.queue.device
    if not device.image_support:
        raise DeviceError(f"layout asks for an image, which {device.name.strip()} cannot read; use image=False")
    size = width, height = packed.shape[-1] // TEXEL, prod(packed.shape[:-1])
    if width > device.image2d_max_width or height > device.image2d_max_height:
        raise ValueError(
            f"layout gives an image of {width} × {height} texels, but the device's largest is "
            f"{device.image2d_max_width} × {device.image2d_max_height}; change h0, or use image=False"
        )
    with driver_errors():
        texel = cl.ImageFormat(cl.channel_order.RGBA, _CHANNELS[packed.dtype.itemsize])
        image = cl.create_image(queue.context, cl.mem_flags.READ_ONLY, texel, size)
        copied = cl.enqueue_copy(  # type: ignore[call-overload]  # its stub lacks the offset
            queue, image, packed.base_data, offset=0, origin=(0, 0), region=size, wait_for=packed.events
        )
    return Image(image, [copied])
