"""The frame that every GPU kernel shares: its arguments, its group's share of the work, and its arrays.

A kernel takes a pointer for each array that it uses, then a struct of what changes from call to call (the
arrays' byte offsets, and host scalars), then a struct of the sizes and strides that are fixed for a plan.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemmsmith.dtypes import DType
from gemmsmith.epilogue.values import Value, Varies, hoistable
from gemmsmith.kernels.gpu.code import Code
from gemmsmith.kernels.gpu.printer import CPrinter, type_of
from gemmsmith.kernels.gpu.target import Target
from gemmsmith.problem import Access

KERNEL_NAME = "gemmsmith"

# Groups run down this many blocks of rows before they move across, so that those running together share
# their operands in L2.
_STRIP = 8


@dataclass(frozen=True)
class Slot:
    """What a kernel is keyed by in an `Access`. `dense` is the axis whose stride is 1, if any."""

    name: str
    dtype: DType
    by_value: bool
    dense: str | None


def slot(access: Access, dense: str | None = None) -> Slot:
    return Slot(access.name, access.dtype, access.by_value, dense)


@dataclass(frozen=True)
class Signature:
    """What every kernel is keyed by. The first `outputs` slots are written."""

    target: Target
    slots: tuple[Slot, ...]
    batch_rank: int
    outputs: int = 1


@dataclass(frozen=True)
class Source:
    """A kernel. `pointers` and `scalars` say which of the launch's arrays it takes, and how."""

    text: str
    threads: int
    outputs: int
    pointers: tuple[int, ...]
    scalars: tuple[int, ...]
    call_format: str  # for the `struct` module
    fields: tuple[str, ...]

    def sizes(self, numbers: Mapping[str, int], batch: Sequence[int], accesses: Sequence[Access]) -> list[int]:
        known = {**numbers, **{f"batch{axis}": size for axis, size in enumerate(batch)}}
        axes = (*(f"batch{axis}" for axis in range(len(batch))), "row", "column")
        for each in accesses:
            known |= {f"{each.name}_{axis}": stride for axis, stride in zip(axes, each.strides, strict=True)}
        return [known[name] for name in self.fields]


class Frame:
    """Declares `first_row`, `first_column`, the `rows` and `columns` of this group's block, and its `piece` of K.

    Blocks are numbered along one axis, which has no small limit. A kernel without barriers may
    put `blocks_per_group` of them in each group, and number each one's threads by `worker`.
    """

    def __init__(
        self,
        signature: Signature,
        threads: int,
        block_m: object = None,
        block_n: object = None,
        shares_groups: bool = False,
    ):
        self.signature, self.threads = signature, threads
        self.code = code = Code(signature.target)
        self.slots = {each.name: each for each in signature.slots}
        self._fields: dict[str, None] = {}
        self._used: set[str] = set()

        down, across = (code.let("uint", name, self[name]) for name in ("blocks_m", "blocks_n"))
        code("uint block_number = GROUP;")
        if shares_groups:
            code(f"int sharers = {self['blocks_per_group']}, workers = {threads} / sharers, worker = THREAD % workers;")
            code("block_number = block_number * sharers + THREAD / workers;")
            code(f"if (block_number >= {self['blocks']}) return;")
        code(f"uint item = block_number / ({down} * {across}), block = block_number % ({down} * {across});")
        code(f"uint strip = block / ({_STRIP} * {across}) * {_STRIP};")
        code(f"uint strip_height = min({down} - strip, {_STRIP}u), in_strip = block - strip * {across};")
        self._share("row", "m", "strip + in_strip % strip_height", block_m or self["block_m"])
        self._share("column", "n", "in_strip / strip_height", block_n or self["block_n"])
        code(f"uint piece = item % (uint){self['pieces']};")
        code(f"item /= (uint){self['pieces']};")
        for axis in range(signature.batch_rank - 1, 0, -1):
            code(f"uint index{axis} = item % (uint){self[f'batch{axis}']};")
            code(f"item /= (uint){self[f'batch{axis}']};")
        code("uint index0 = item;")
        self._header, code.lines = code.lines, []

    def _share(self, axis: str, size: str, index: str, block: object) -> None:
        self.code(f"long first_{axis} = (long)({index}) * {block};")
        self.code(f"int {axis}s = (int)min({self[size]} - first_{axis}, (long){block});")

    def __getitem__(self, name: str) -> str:
        """A long that is fixed for the plan."""
        self._fields[name] = None
        return f"sizes.{name}"

    def stride(self, name: str, axis: str) -> str:
        return "1" if self.slots[name].dense == axis else self[f"{name}_{axis}"]

    def pointer(self, name: str, row: str | None = None, column: str | None = None) -> str:
        """An address in this group's matrix of an array."""
        self._used.add(name)
        indices = {"row": row, "column": column}
        steps = (f" + ({index}) * {self.stride(name, axis)}" for axis, index in indices.items() if index)
        return f"({name}{''.join(steps)})"

    def end(self, name: str) -> str:
        """The address just past an array of bytes."""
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
        parameters, starts = [], []
        for index, each in pointers.items():
            constness = "const " * (index >= signature.outputs)
            type_ = f"GLOBAL {constness}{type_of(each.dtype)} *"
            steps = "".join(f" + index{x} * {self[f'{each.name}_batch{x}']}" for x in range(signature.batch_rank))
            parameters.append(f"GLOBAL {constness}uchar *{each.name}_buffer")
            starts.append(f"  {type_}{each.name} = ({type_})({each.name}_buffer + call.{each.name}){steps};")
        changing = [f"long {x.name};" for x in pointers.values()]
        changing += [f"{type_of(x.dtype)} {x.name};" for x in scalars.values()]
        lines = [
            code.target.dialect.preamble,
            code.target.dialect.float64_preamble * code.needs_float64,
            f"typedef struct {{ {' '.join(changing)} }} Call;",
            f"typedef struct {{ long {', '.join(self._fields)}; }} Sizes;",
            *code.functions.values(),
            f"KERNEL({self.threads}) void {KERNEL_NAME}({', '.join(parameters)}, Call call, Sizes sizes) {{",
            *self._header,
            *starts,
            *code.lines,
            "}",
        ]
        # The closing "0q" pads the struct to a whole long, as C does.
        call_format = "q" * len(pointers) + "".join(x.dtype.char for x in scalars.values()) + "0q"
        text = "\n".join(lines)
        return Source(
            text, self.threads, signature.outputs, tuple(pointers), tuple(scalars), call_format, tuple(self._fields)
        )
