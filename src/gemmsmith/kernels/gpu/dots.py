"""The instructions that multiply four pairs of bytes. Sums must wrap, so none of the saturating forms is here."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

_TOP_BITS = "0x80808080u"


@dataclass(frozen=True)
class Dot:
    """An instruction that adds the four products of the bytes of `x` and `y` to `acc`, and wraps.

    `body` spells it, with the fields of `spelled`. `preamble` comes ahead of the first use.
    """

    body: str
    preamble: str = ""
    mixes_signs: bool = True

    def functions(self, x_signed: bool, y_signed: bool) -> dict[str, str]:
        """What a kernel needs in order to call `dot_name` of these signs, by name and in order."""
        if self.mixes_signs or x_signed == y_signed:
            needed = {"dot": self.preamble} if self.preamble else {}
            body = spelled(self.body, x_signed, y_signed)
        else:
            # Flipping its top bit makes a signed byte unsigned and 128 greater. The excess depends on one operand
            # alone, so it is common to a whole line of a block.
            needed, alike = self.functions(False, False), dot_name(False, False)
            signed, unsigned = "xy" if x_signed else "yx"
            body = f"return {alike}(acc, {unsigned}, {signed} ^ {_TOP_BITS}) - {alike}(0, {unsigned}, {_TOP_BITS});"
        name = dot_name(x_signed, y_signed)
        return needed | {name: f"FUNCTION uint {name}(uint acc, uint x, uint y) {{ {body} }}"}


def spelled(template: str, x_signed: bool, y_signed: bool) -> str:
    """Fills in each operand's sign as a letter, its type as a byte and as four, and the type of their product."""
    signs, types, vectors = "us", ("uchar", "signed char"), ("uchar4", "char4")
    return template.format(
        x_sign=signs[x_signed],
        y_sign=signs[y_signed],
        x_type=types[x_signed],
        y_type=types[y_signed],
        x_vector=vectors[x_signed],
        y_vector=vectors[y_signed],
        sum_type="int" if x_signed or y_signed else "uint",
    )


def dot_name(x_signed: bool, y_signed: bool) -> str:
    return spelled("dot_{x_sign}{y_sign}", x_signed, y_signed)


PORTABLE_DOT = Dot(
    "return acc + (uint)("
    + " + ".join(f"({{x_type}})(x >> {shift}) * ({{y_type}})(y >> {shift})" for shift in (0, 8, 16, 24))
    + ");"
)
PTX_DOT = Dot('__asm__("dp4a.{x_sign}32.{y_sign}32 %0, %1, %2, %0;" : "+r"(acc) : "r"(x), "r"(y)); return acc;')


def _enabled_or_emulated(extension: str, macro: str, *emulations: str) -> str:
    """A compiler that has the built-ins defines `macro`. For any other they are macros, which need no overloading.

    That serves a device that is described as another, and a driver that keeps an extension from OpenCL C 1.2.
    """
    by_lane = " + ".join(f"(a).{lane} * (b).{lane}" for lane in "xyzw")
    definitions = (f"#define {each}" for each in (f"LANE_PRODUCTS(a, b) ((uint)({by_lane}))", *emulations))
    return "\n".join(
        [f"#ifdef {macro}", f"#pragma OPENCL EXTENSION {extension} : enable", "#else", *definitions, "#endif"]
    )


_KHRONOS = "cl_khr_integer_dot_product"
_ARM_ACCUMULATING = "cl_arm_integer_dot_product_accumulate_int8"
_ARM = "cl_arm_integer_dot_product_int8"

# Every device with the extension has the forms that take words. Those that take vectors are optional in its version 1.
_PACKED = "dot_4x8packed_{x_sign}{y_sign}_{sum_type}(x, y)"
_VECTORS = "as_{x_vector}(x), as_{y_vector}(y)"

KHRONOS_DOT = Dot(
    f"return acc + (uint){_PACKED};",
    _enabled_or_emulated(
        _KHRONOS,
        "__opencl_c_integer_dot_product_input_4x8bit_packed",
        *(spelled(f"{_PACKED} LANE_PRODUCTS({_VECTORS})", *signs) for signs in product((False, True), repeat=2)),
    ),
)
ARM_ACCUMULATING_DOT = Dot(
    f"return (uint)arm_dot_acc({_VECTORS}, as_{{sum_type}}(acc));",
    _enabled_or_emulated(
        _ARM_ACCUMULATING, _ARM_ACCUMULATING, "arm_dot_acc(a, b, acc) ((uint)(acc) + LANE_PRODUCTS(a, b))"
    ),
    mixes_signs=False,
)
ARM_DOT = Dot(
    f"return acc + (uint)arm_dot({_VECTORS});",
    _enabled_or_emulated(_ARM, _ARM, "arm_dot(a, b) LANE_PRODUCTS(a, b)"),
    mixes_signs=False,
)

# By the OpenCL extension that brings each, the best first.
EXTENSION_DOTS = {_KHRONOS: KHRONOS_DOT, _ARM_ACCUMULATING: ARM_ACCUMULATING_DOT, _ARM: ARM_DOT}
