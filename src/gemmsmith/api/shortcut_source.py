"""Generated Python for a CUDA call that repeats, where the general path would take longer than the launch.

A shortcut makes no check of its own. It finds out whether its arguments are like those that its route has checked,
in all but their addresses and values. If they are not, it returns None, and the general path takes over.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from gemmsmith import activations
from gemmsmith.api.operands import Operand, PackedRhs
from gemmsmith.api.quantized import Quantized, Requantize, assemble
from gemmsmith.api.route import Route
from gemmsmith.arrays import Array
from gemmsmith.backend import Direct
from gemmsmith.layout import Layout
from gemmsmith.parameters import UNIT_FACTORS, Parameters, Spec, read_factors
from gemmsmith.sizes import span
from gemmsmith.stages import Stage

# (a, b, bias, out, activation, requantize, alpha, beta) -> the result, or None
type Shortcut = Callable[[Any, Any, Any, Any, Any, Any, Any, Any], Any]

ONE = 1.0  # the default of alpha and beta, which is known by its identity

_compiled = lru_cache(maxsize=256)(lambda source: compile(source, "<gemmsmith shortcut>", "exec"))


class Call(NamedTuple):
    """One that has taken the general path. `parameters` are those of a, b, the bias, the result and the activation."""

    a: Any
    b: Any
    bias: Array
    out: Array
    parameters: tuple[Parameters, ...]


def make_shortcut(route: Route, call: Call) -> Shortcut | None:
    """None unless the call's data is on one GPU in one library's arrays, and nothing has to wait."""
    of_a, of_b, added, _, _ = call.parameters
    given = [route.a.layout, route.b.layout, *added.spec.layouts.values(), *([route.out] if route.out else [])]
    direct = route.direct(of_a.reach * of_b.reach, added.reach)
    if direct is None or any(layout.kind is not direct.library for layout in given):
        return None
    writer = _Writer(route, direct)
    exec(_compiled(writer.source(call)), writer.namespace)
    shortcut: Shortcut = writer.namespace.pop("shortcut")
    return shortcut


class _Writer:
    """Values that differ between routes go into the namespace, so that most routes share their source."""

    def __init__(self, route: Route, direct: Direct):
        self.route, self.direct, self.library = route, direct, direct.library
        self.namespace: dict[str, Any] = {"cleared": None}
        self._guards: list[str] = []
        self._examples: dict[str, Array] = {}
        self._uploads: list[str] = []
        self._numbers: list[str] = []
        self._read: dict[str, tuple[str, tuple[int, int]]] = {}  # by address: its array, and the bytes that covers

    def _constant(self, value: object) -> str:
        name = f"constant{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def _require(self, *conditions: str) -> None:
        self._guards.append(_unless(*conditions))

    def _pass_address(self, array: str, covered: tuple[int, int]) -> None:
        address = f"address{len(self._read)}"
        self._read[address] = array, covered
        self._numbers.append(address)

    def source(self, call: Call) -> str:
        route, (of_a, of_b, added, scaling, activating) = self.route, call.parameters
        # What tells calls of the same shapes apart most cheaply goes first.
        optional = {"bias": call.bias, "out": call.out, "requantize": route.keywords.requantized_dtype}
        self._require(*(f"{name} is {'None' if given is None else 'not None'}" for name, given in optional.items()))
        self._operand("a", call.a, route.a, of_a)
        self._operand("b", call.b, route.b, of_b)
        self._keywords(scaling.spec, activating.spec)
        self._factors(call.bias is not None)
        if route.a.is_quantized or route.b.is_quantized:
            reach = of_a.reach * of_b.reach
            lower_bound = f"{least} <= " if (least := route.least_reach(reach)) else ""
            self._require(f"{lower_bound}of_a.reach * of_b.reach <= {self._constant(reach)}")
        self._parameters("of_a", of_a, may_change=route.a.is_quantized or route.is_float)
        self._parameters("of_b", of_b, may_change=route.b.is_quantized)
        if call.bias is not None:
            self._examples["bias"] = call.bias
            self._pass_address("bias", _covered(added.spec.layouts["bias"]))
        self._parameters("scaling", scaling)
        self._parameters("activating", activating)
        if call.out is not None:
            self._examples["out"] = call.out
        self._require(self.library.all_alike(self._examples, self._constant))
        self._addresses()
        # PyTorch raises when asked for the strides or the address of a tensor that has none.
        guarded = ["try:", *(f"    {line}" for line in self._guards), "except RuntimeError:", "    return None"]
        header = "def shortcut(a, b, bias, out, activation, requantize, alpha, beta):"
        return "\n    ".join([header, "global cleared", *guarded, *self._launch()])

    def _operand(self, name: str, given: Any, operand: Operand, parameters: Parameters) -> None:
        if isinstance(given, Quantized | PackedRhs):
            self._require(f"type({name}) is {self._constant(type(given))}")
            if isinstance(given, PackedRhs):
                self._require(f"{name}._operand == {self._constant(operand)}")
            self._guards += [f"of_{name} = {name}._parameters", f"{name} = {name}._data"]
            self._require(f"of_{name}.spec is {self._constant(parameters.spec)}")
        else:
            self.namespace[f"of_{name}"] = parameters
        if isinstance(given, PackedRhs):
            self._pass_address(name, (0, given.data.shape[0] * given.data.shape[1]))
        else:
            self._examples[name] = given.data if isinstance(given, Quantized) else given
            self._pass_address(name, _covered(operand.layout))

    def _keywords(self, scaling: Spec, activating: Spec) -> None:
        keywords, constant = self.route.keywords, self._constant
        if keywords.rounding is not None:
            self._require(f"type(requantize) is {constant(Requantize)}")
            self._guards.append("scaling = requantize.parameters")
            self._require(f"scaling.spec is {constant(scaling)}", f"requantize.rounding == {keywords.rounding!r}")
        elif keywords.stage is not None:
            self._require(f"isinstance(requantize, {constant(Stage)})")
            self._guards.append("scaling = requantize.parameters")
            self._require(f"scaling.spec is {constant(scaling)}", f"requantize.formula is {constant(keywords.stage)}")
        resolved = f"{constant(activations.resolve)}(activation)"
        if keywords.activation is None:
            self._require(f"activation is None or {resolved}.stage is None")
        else:
            self._guards += [f"activation = {resolved}", "activating = activation.parameters"]
            self._require(f"activation.stage is {constant(keywords.activation)}")
            self._require(f"activating.spec is {constant(activating)}")

    def _factors(self, has_bias: bool) -> None:
        constant = self._constant
        are_default = f"alpha is beta is {constant(ONE)}"
        if not self.route.is_float:
            self._require(are_default)
            return
        read = f"{constant(read_factors)}(alpha, beta)"
        self._guards.append(f"of_a = {constant(UNIT_FACTORS)} if {are_default} else {read}")
        self._require("beta != 0" if has_bias else "beta in (1, 0)")

    def _parameters(self, name: str, example: Parameters, may_change: bool = True) -> None:
        if not may_change:
            self._numbers += map(str, example.scalars)
            return
        layouts = example.spec.layouts.values()
        names = [f"{name}_scalar{index}" for index in range(len(example.scalars))]
        self._guards += [f"{', '.join(names)}, = {name}.scalars"] * bool(names)
        scalars = iter(names)
        if example.spec.has_host_arrays:
            self._uploads.append(f"{name}_uploads = {name}.on({self._constant(self.route.device)})")
        for index, layout in enumerate(layouts):
            if layout.place is not None:
                self._pass_address(f"{name}.arrays[{index}]", _covered(layout))
            elif layout.shape:
                self._numbers.append(f"{self._constant(self.direct.address)}({name}_uploads[{index}])")
            else:
                self._numbers.append(next(scalars))

    def _addresses(self) -> None:
        """None may be null, the matrices must be aligned, and `out` must overlap nothing that is read."""
        self._guards += [f"{address} = {self.library.address_of(array)}" for address, (array, _) in self._read.items()]
        self._guards += self._uploads
        conditions = [*self._read, f"not (address0 | address1) % {self.direct.alignment}"]
        if self.route.out is None:
            self._require(*conditions)
            return
        conditions += ["target", f"not target % {self.direct.alignment}"]
        low, high = _covered(self.route.out)
        for address, (_, (start, end)) in self._read.items():
            conditions.append(f"not {self._constant(start - high)} < target - {address} < {self._constant(end - low)}")
        self._guards += [f"target = {self.library.address_of('out')}", self._gathered(), "if numbers != cleared:"]
        self._guards += [f"    {_unless(*conditions)}", "    cleared = numbers"]

    def _gathered(self) -> str:
        return f"numbers = target, {', '.join(self._numbers)}"

    def _launch(self) -> list[str]:
        route, constant = self.route, self._constant
        lines = [f"{constant(self.direct.launch)}(numbers)"]
        if route.out is None:
            allocate = constant(self.direct.allocator(route.shape, route.dtype))
            lines[:0] = [f"out = {allocate}()", f"target = {self.library.address_of('out')}", self._gathered()]
        else:
            lines += self.library.after_write("out", constant)
        result = "out" if route.keywords.rounding is None else f"{constant(assemble)}(out, scaling)"
        return [*lines, f"return {result}"]


def _unless(*conditions: str) -> str:
    return f"if not ({' and '.join(conditions)}): return None"


def _covered(layout: Layout) -> tuple[int, int]:
    return span(layout.shape, layout.strides, layout.dtype.itemsize)
