"""Packing an operand, in the device's own layout or in one of ACL's, and unpacking it."""

from __future__ import annotations

from math import prod

from gemmsmith.api.matmul import route_of
from gemmsmith.api.operands import Packed, PackedLhs, PackedRhs, read_operand, snapshot
from gemmsmith.api.packers import find_packer
from gemmsmith.api.quantized import Quantized, assemble
from gemmsmith.api.sites import find_device
from gemmsmith.arrays import Array
from gemmsmith.packing import LhsLayout, RhsLayout


def pack_lhs(a: Array | Quantized, layout: LhsLayout, device: object = None) -> PackedLhs:
    """Snapshot a left operand, with its parameters, in one of ACL's layouts."""
    if not isinstance(layout, LhsLayout):
        raise TypeError(f"layout is {layout!r}; pass a gs.LhsLayout")
    return _pack(PackedLhs, a, "a", layout, device)


def pack_rhs(b: Array | Quantized, layout: RhsLayout | None = None, device: object = None) -> PackedRhs:
    """Snapshot weights, with their parameters, in one of ACL's layouts or else in the device's own."""
    if not isinstance(layout, RhsLayout | None):
        raise TypeError(f"layout is {layout!r}; pass a gs.RhsLayout, or leave it out")
    return _pack(PackedRhs, b, "b", layout, device)


def _pack[Side: (PackedLhs, PackedRhs)](
    side: type[Side], given: Array | Quantized, argument: str, layout: LhsLayout | RhsLayout | None, device: object
) -> Side:
    if isinstance(given, Packed):
        raise TypeError(f"{argument} is packed already; pass the original, or gs.unpack({argument})")
    data, parameters, fields = read_operand(given, argument)
    device = device if isinstance(device, str | None) else find_device(device)
    packer = find_packer(fields, argument, layout.packing if layout else None, device)
    buffer, readable, operand = packer.pack(data)
    if operand.is_quantized:
        parameters = parameters.mapped(snapshot)
        operand = operand._replace(spec=parameters.spec)
    return side(buffer, readable, parameters, operand, layout, packer)


def unpack(packed: PackedLhs | PackedRhs) -> Array | Quantized:
    """A new copy of the operand that was packed, in its own kind of array."""
    if not isinstance(packed, Packed):
        raise TypeError(f"packed is a {type(packed).__name__}; pass what pack_lhs or pack_rhs returned")
    data = packed._packer.site.deliver(packed._packer.unpack(packed._data))
    return assemble(data, packed._parameters.mapped(snapshot)) if packed._operand.is_quantized else data


def choose_layouts(
    a: Array | Quantized | PackedLhs, b: Array | Quantized | PackedRhs, device: object = None
) -> tuple[LhsLayout, RhsLayout]:
    """The layouts of ACL's in which a GPU is expected to multiply such operands fastest.

    An operand that is in one already keeps it, and the other's is made to agree.
    """
    route = route_of(a, b, device=device, out_dtype="float32")
    count, m, n = (max(size, 1) for size in (prod(route.batch), route.m, route.n))
    of_a, of_b = route.device.packings_for(count, m, n, route.a.layout.element)
    k0 = (route.a.packing or route.b.packing or of_a).k0
    if k0 == 1:
        raise ValueError("b was packed with k0=1, which no LhsLayout has; multiply it by a plain a, or pack it again")
    lhs, rhs = (x.layout if isinstance(x, Packed) else None for x in (a, b))
    if not isinstance(lhs, LhsLayout):
        lhs = LhsLayout(of_a.p0, k0, of_a.g0, of_a.interleave, transpose=not of_a.along_k)
    if not isinstance(rhs, RhsLayout):
        rhs = RhsLayout(of_b.p0, k0, of_b.g0, of_b.interleave, transpose=of_b.along_k)
    return lhs, rhs
