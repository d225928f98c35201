"""The frame that every GPU kernel shares: its arguments and its arrays.

A kernel takes a tensor map for each array that the copy engine reads, a pointer for each array that it uses, a
struct of what changes from call to call (the arrays' byte offsets, and host scalars), and a struct of the sizes and
strides that are fixed for a plan.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gemmsmith.dtypes import DType
from gemmsmith.epilogue.values import Value, Varies, hoistable, inputs_of
from gemmsmith.kernels.gpu.code import Code, scaled
from gemmsmith.kernels.gpu.printer import CPrinter, type_of
from gemmsmith.kernels.gpu.target import Target
from gemmsmith.problem import Access
from gemmsmith.sizes import ceil_div

KERNEL_NAME = "gemmsmith"

_ARRAYS = "ARRAYS"  # stands for their declarations, until it is known which are used
_RECIPROCAL = "_reciprocal"
_QUOTIENT = (
    "FUNCTION uint quotient(uint x, long reciprocal) { return (ulong)x * (uint)reciprocal >> (reciprocal >> 32); }"
)
_TENSOR_MAP = "struct __align__(64) TensorMap { uchar opaque[128]; };"


@dataclass(frozen=True)
class Slot:
    """What a kernel is keyed by in an `Access`. `dense` is the axis whose stride is 1, if any."""

    name: str
    dtype: DType
    by_value: bool
    dense: str | None
    has_gaps: bool = False
    in_image: bool = False


def slot(access: Access, dense: str | None = None) -> Slot:
    return Slot(access.name, access.dtype, access.by_value, dense, has_gaps=bool(access.plane_gap))


@dataclass(frozen=True)
class Signature:
    """What every kernel is keyed by. The first `outputs` slots are written."""

    target: Target
    slots: tuple[Slot, ...]
    batch_rank: int
    outputs: int = 1


@dataclass(frozen=True)
class Source:
    """A kernel. `maps`, `pointers` and `scalars` say which of the launch's arrays it takes, and how."""

    text: str
    threads: int
    local_bytes: int
    outputs: int
    maps: tuple[int, ...]
    pointers: tuple[int, ...]
    scalars: tuple[int, ...]
    call_format: str  # for the `struct` module
    fields: tuple[str, ...]

    def sizes(self, numbers: Mapping[str, int], batch: Sequence[int], accesses: Sequence[Access]) -> list[int]:
        known = {**numbers, **{f"batch{axis}": size for axis, size in enumerate(batch)}}
        axes = (*(f"batch{axis}" for axis in range(len(batch))), "row", "column")
        for each in accesses:
            known |= {f"{each.name}_{axis}": stride for axis, stride in zip(axes, each.strides, strict=True)}
            known[f"{each.name}_gap"] = each.plane_gap
        return [
            _reciprocal(known[name.removesuffix(_RECIPROCAL)]) if name.endswith(_RECIPROCAL) else known[name]
            for name in self.fields
        ]


def _reciprocal(divisor: int) -> int:
    """A multiplier, and above it a shift, that together divide any number below 2**31."""
    shift = 31 + (divisor - 1).bit_length()
    return shift << 32 | ceil_div(1 << shift, divisor)


class Frame:
    """`residents` groups are to fit on a compute unit at once. With 0, the compiler decides."""

    def __init__(self, signature: Signature, threads: int, residents: int = 0):
        self.signature, self.threads, self._residents = signature, threads, residents
        self.code = Code(signature.target)
        self.slots = {each.name: each for each in signature.slots}
        self._fields: dict[str, None] = {}
        self._used: set[str] = set()
        self._mapped: set[str] = set()
        self._local_bytes = 0

    def declare_memory(self, size: int) -> None:
        """The group's local memory, as the bytes `memory`."""
        self._local_bytes = size
        self.code(f"LOCAL_MEMORY({size});")

    def declare_arrays(self) -> None:
        """Point each array's name at its matrix for the batch indices in scope."""
        self.code(_ARRAYS)

    def divided(self, dividend: str, name: str, unless: tuple[str, str] | None = None) -> tuple[str, str]:
        """The quotient and the remainder by a number of the plan, or by another `unless` a condition holds."""
        self.code.functions["quotient"] = _QUOTIENT
        divisor, reciprocal = (
            f"({unless[0]} ? {self[unless[1] + suffix]} : {self[name + suffix]})" if unless else self[name + suffix]
            for suffix in ("", _RECIPROCAL)
        )
        quotient = self.code.let("uint", "whole", f"quotient({dividend}, {reciprocal})")
        return quotient, self.code.let("uint", "rest", f"{dividend} - {quotient} * (uint){divisor}")

    def tensor_map(self, name: str) -> str:
        self.code.functions["TensorMap"] = _TENSOR_MAP
        self._mapped.add(name)
        return f"&{name}_map"

    def __getitem__(self, name: str) -> str:
        """A long that is fixed for the plan."""
        self._fields[name] = None
        return f"sizes.{name}"

    def stride(self, name: str, axis: str) -> str:
        return "1" if self.slots[name].dense == axis else self[f"{name}_{axis}"]

    def itemsize(self, name: str) -> int:
        return self.slots[name].dtype.itemsize

    def byte_stride(self, name: str, axis: str) -> str:
        return scaled(self.stride(name, axis), self.itemsize(name))

    def pointer(self, name: str, row: str | None = None, column: str | None = None) -> str:
        """An address in this group's matrix of an array."""
        self._used.add(name)
        indices = {"row": row, "column": column}
        steps = [f" + ({index}) * {self.stride(name, axis)}" for axis, index in indices.items() if index]
        if row and self.slots[name].has_gaps:
            self.code.functions["quotient"] = _QUOTIENT
            steps.append(f" + quotient({row}, {self['plane_rows' + _RECIPROCAL]}) * {self[f'{name}_gap']}")
        return f"({name}{''.join(steps)})"

    def image(self, name: str) -> tuple[str, str]:
        """An array that is held in one, and the number of elements before this group's matrix."""
        self._used.add(name)
        return f"{name}_image", name

    def end(self, name: str) -> str:
        """The address just past an array."""
        return f"({name}_buffer + call.{name} + {self[f'{name}_end']})"

    def in_block(self, name: str, row: str | None, column: str | None) -> str:
        return self.pointer(name, row and f"first_row + {row}", column and f"first_column + {column}")

    def printer(self, row: str | None, column: str | None, known: Mapping[Value, str]) -> CPrinter:
        """For the element at a row and a column of the block. Past its edge, the nearest inputs are read."""

        def load(value: Value) -> str:
            if self.slots[value.name].by_value:
                self._used.add(value.name)
                return f"call.{value.name}"
            own_row = f"min({row}, rows - 1)" if Varies.BY_ROW in value.varies else None
            own_column = f"min({column}, columns - 1)" if Varies.BY_COLUMN in value.varies else None
            return self.code.let(type_of(value.dtype), "loaded", f"*{self.in_block(value.name, own_row, own_column)}")

        return CPrinter(self.code, load, known)

    def fetch(self, roots: Iterable[Value], row: str, column: str) -> Iterator[tuple[Value, str]]:
        """Load the parameters under `roots`, well ahead of their use."""
        printer = self.printer(row, column, {})
        return ((value, printer(value)) for value in inputs_of(*roots) if value.name in self.slots)

    def hoist(
        self, roots: Sequence[Value], varies: Varies, index: str | None, known: Mapping[Value, str]
    ) -> dict[Value, str]:
        """Compute what is the same all over the block, or along the row or the column at `index`."""
        printer = self.printer(index, index, known)
        return {value: printer(value) for root in roots for value in hoistable(root, varies)}

    def source(self) -> Source:
        code, signature = self.code, self.signature
        used = [(index, each) for index, each in enumerate(signature.slots) if each.name in self._used]
        pointers = {index: each for index, each in used if not each.by_value}
        scalars = {index: each for index, each in used if each.by_value}
        maps = {index: each for index, each in enumerate(signature.slots) if each.name in self._mapped}
        parameters, starts = [f"const __grid_constant__ TensorMap {each.name}_map" for each in maps.values()], []
        for index, each in pointers.items():
            constness = "const " * (index >= signature.outputs)
            type_ = f"GLOBAL {constness}{type_of(each.dtype)} *"
            steps = "".join(f" + index{x} * {self[f'{each.name}_batch{x}']}" for x in range(signature.batch_rank))
            if each.in_image:
                parameters.append(f"__read_only image2d_t {each.name}_image")
                starts.append(f"long {each.name} = 0{steps};")
            else:
                parameters.append(f"GLOBAL {constness}uchar *{each.name}_buffer")
                starts.append(f"{type_}{each.name} = ({type_})({each.name}_buffer + call.{each.name}){steps};")
        changing = [f"long {x.name};" for x in pointers.values()]
        changing += [f"{type_of(x.dtype)} {x.name};" for x in scalars.values()]
        lines = [
            code.target.dialect.preamble,
            code.target.dialect.float64_preamble * code.needs_float64,
            f"typedef struct {{ {' '.join(changing)} }} Call;",
            f"typedef struct {{ long {', '.join(self._fields)}; }} Sizes;",
            *code.functions.values(),
            f"KERNEL({self.threads}, {self._residents}) void {KERNEL_NAME}(",
            f"    {', '.join(parameters)}, Call call, Sizes sizes) {{",
            *(line.replace(_ARRAYS, start) for line in code.lines for start in (starts if _ARRAYS in line else [""])),
            "}",
        ]
        # The closing "0q" pads the struct to a whole long, as C does.
        call_format = "q" * len(pointers) + "".join(x.dtype.char for x in scalars.values()) + "0q"
        arguments = tuple(maps), tuple(pointers), tuple(scalars), call_format, tuple(self._fields)
        return Source("\n".join(lines), self.threads, self._local_bytes, signature.outputs, *arguments)
