"""Generated Python for a CUDA call that repeats, where the general path would take longer than the launch.

A shortcut makes no check of its own. It finds out whether its arguments are like those that its route has checked,
in all but their addresses and values. If they are not, it returns None, and the general path takes over.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from gemmsmith import activations
from gemmsmith.api.operands import Operand, PackedRhs
from gemmsmith.api.quantized import Quantized, Requantize, assemble
from gemmsmith.api.route import Route
from gemmsmith.arrays import Array
from gemmsmith.backend import Direct
from gemmsmith.layout import Layout
from gemmsmith.parameters import Parameters, Spec
from gemmsmith.sizes import span

# (a, b, bias, out, activation, requantize) -> the result, or None
Shortcut: TypeAlias = Callable[[Any, Any, Any, Any, Any, Any], Any]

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
    return _Writer(route, direct).write(call)


class _Writer:
    """Values that differ between routes go into the namespace, so that most routes share their source."""

    def __init__(self, route: Route, direct: Direct):
        self.route, self.direct, self.library = route, direct, direct.library
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}
        self.numbers: list[str] = []
        self.addresses: dict[str, tuple[int, int]] = {}  # of what is read, with the bytes that each covers

    def constant(self, value: object) -> str:
        name = f"constant{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def require(self, *conditions: str) -> None:
        self.lines.append(f"if not ({' and '.join(conditions)}): return None")

    def require_like(self, name: str, example: Array) -> None:
        self.require(f"type({name}) is {self.constant(type(example))}", *self.library.likeness(name, example, self.constant))

    def pass_address(self, array: str, covered: tuple[int, int]) -> str:
        address = f"address{len(self.addresses)}"
        self.lines.append(f"{address} = {self.library.address_of(array)}")
        self.addresses[address] = covered
        self.numbers.append(address)
        return address

    def write(self, call: Call) -> Shortcut:
        route, (of_a, of_b, added, scaling, activating) = self.route, call.parameters
        starts = [self.operand("a", call.a, route.a, of_a), self.operand("b", call.b, route.b, of_b)]
        self.require(f"not ({' | '.join(starts)}) % {self.direct.alignment}")
        if route.a.is_quantized or route.b.is_quantized:  # a launch serves any smaller bound too
            self.require(f"of_a.reach * of_b.reach <= {self.constant(of_a.reach * of_b.reach)}")
        self.parameters("of_a", of_a, route.a.is_quantized)
        self.parameters("of_b", of_b, route.b.is_quantized)
        if call.bias is None:
            self.require("bias is None")
        else:
            self.require_like("bias", call.bias)
            self.pass_address("bias", _covered(added.spec.layouts["bias"]))
        self.keywords(scaling.spec, activating.spec)
        self.parameters("scaling", scaling, True)
        self.parameters("activating", activating, True)
        self.out(call.out)
        guards, self.lines = self.lines, []
        self.launch()
        # PyTorch raises when asked for the strides or the address of a tensor that has none.
        body = ["try:", *(f"    {line}" for line in guards), "except RuntimeError:", "    return None", *self.lines]
        source = "\n    ".join(["def shortcut(a, b, bias, out, activation, requantize):", *body])
        exec(_compiled(source), self.namespace)
        shortcut: Shortcut = self.namespace.pop("shortcut")
        return shortcut

    def operand(self, name: str, given: Any, operand: Operand, parameters: Parameters) -> str:
        if isinstance(given, Quantized | PackedRhs):
            self.require(f"type({name}) is {self.constant(type(given))}")
            if isinstance(given, PackedRhs):
                self.require(f"{name}._operand == {self.constant(operand)}")
            self.lines += [f"of_{name} = {name}._parameters", f"{name} = {name}._data"]
            self.require(f"of_{name}.spec is {self.constant(parameters.spec)}")
        else:
            self.namespace[f"of_{name}"] = parameters
        if isinstance(given, PackedRhs):
            return self.pass_address(name, (0, given.data.shape[0] * given.data.shape[1]))
        self.require_like(name, given.data if isinstance(given, Quantized) else given)
        return self.pass_address(name, _covered(operand.layout))

    def keywords(self, scaling: Spec, activating: Spec) -> None:
        keywords = self.route.keywords
        if keywords.rounding is None:
            self.require("requantize is None")
        else:
            self.require(f"type(requantize) is {self.constant(Requantize)}")
            self.lines.append("scaling = requantize.parameters")
            self.require(f"scaling.spec is {self.constant(scaling)}", f"requantize.rounding == {keywords.rounding!r}")
        resolved = f"{self.constant(activations.resolve)}(activation)"
        if keywords.activation is None:
            self.require(f"(activation is None or {resolved}.stage is None)")
        else:
            self.lines += [f"activation = {resolved}", "activating = activation.parameters"]
            stage, spec = self.constant(keywords.activation), self.constant(activating)
            self.require(f"activation.stage is {stage}", f"activating.spec is {spec}")

    def parameters(self, name: str, example: Parameters, varies: bool) -> None:
        if not varies:
            self.numbers += [self.constant(scalar.item()) for scalar in example.arrays]
        elif example.arrays:
            owns = [f"{name}_{each}" for each in example.spec.layouts]
            arrays = f"{name}.on({self.constant(self.route.device)})" if example.spec.has_host_arrays else f"{name}.arrays"
            self.lines.append(f"{', '.join(owns)}, = {arrays}")
            for own, layout in zip(owns, example.spec.layouts.values(), strict=True):
                if layout.place is not None:
                    self.pass_address(own, _covered(layout))
                else:
                    self.numbers.append(f"{self.constant(self.direct.address)}({own})" if layout.shape else own)

    def out(self, example: Array) -> None:
        if self.route.out is None:
            self.require("out is None")
            return
        self.require_like("out", example)
        self.lines.append(f"target = {self.library.address_of('out')}")
        low, high = _covered(self.route.out)
        for address, (start, end) in self.addresses.items():
            self.require(f"not {self.constant(start - high)} < target - {address} < {self.constant(end - low)}")

    def launch(self) -> None:
        route, direct = self.route, self.direct
        if route.out is None:
            self.lines.append(f"out = {self.constant(direct.allocator(route.shape, route.dtype))}()")
            self.lines.append(f"target = {self.library.address_of('out')}")
        self.lines.append(f"{self.constant(direct.launch)}((target, {', '.join(self.numbers)}))")
        if route.out is not None:
            self.lines.append(f"{self.constant(self.library.note_write)}(out)")
        if route.keywords.rounding is None:
            self.lines.append("return out")
        else:
            self.lines.append(f"return {self.constant(assemble)}(out, scaling)")


def _covered(layout: Layout) -> tuple[int, int]:
    return span(layout.shape, layout.strides, layout.dtype.itemsize)
