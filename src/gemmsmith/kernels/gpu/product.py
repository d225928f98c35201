"""What the product kernels share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gemmsmith.dtypes import INT8, INT32, INT64
from gemmsmith.epilogue.output import Epilogue
from gemmsmith.epilogue.values import Value, Varies
from gemmsmith.kernels.gpu.arithmetic import Arithmetic
from gemmsmith.kernels.gpu.frame import Frame, Signature, slot
from gemmsmith.kernels.gpu.printer import type_of
from gemmsmith.kernels.gpu.target import Target
from gemmsmith.problem import Access, Product


@dataclass(frozen=True)
class ProductKey:
    signature: Signature
    arithmetic: Arithmetic
    epilogue: Epilogue
    result: Value
    narrow_result: Value | None  # the same in fewer steps, while a bias is within the product's `bias_room`

    @property
    def results(self) -> tuple[Value, ...]:
        return (self.result,) if self.narrow_result is None else (self.result, self.narrow_result)


@dataclass(frozen=True)
class Side:
    """An operand as lines that run along K: the rows of A, or the columns of B."""

    name: str
    line_axis: str
    k_axis: str
    varies: Varies

    @property
    def count(self) -> str:
        """How many lines the group's block has."""
        return f"{self.line_axis}s"

    def dense_axis(self, access: Access) -> str | None:
        """The axis whose stride is 1, and K if both are."""
        strides = {"row": 0 if access.plane_gap else access.row_stride, "column": access.column_stride}
        return next((axis for axis in (self.k_axis, self.line_axis) if strides[axis] == 1), None)

    def summed(self, key: ProductKey, total: str | None) -> dict[Value, str]:
        """What the epilogue knows from a line's sum. Floats have none."""
        sums = key.epilogue.row_sums if self.varies is Varies.BY_ROW else key.epilogue.column_sums
        return {} if total is None else {sums: exact(key, total)}

    def is_signed(self, frame: Frame) -> bool:
        return bool(frame.slots[self.name].dtype == INT8)

    def corner(self, frame: Frame) -> str:
        """Declare the address of the first byte that this group reads."""
        indices = {self.line_axis: f"first_{self.line_axis}", self.k_axis: "first_k"}
        address = f"(GLOBAL const uchar *){frame.pointer(self.name, **indices)}"
        frame.code(f"GLOBAL const uchar *{self.name}_corner = {address};")
        return f"{self.name}_corner"


A = Side("a", "row", "column", Varies.BY_ROW)
B = Side("b", "column", "row", Varies.BY_COLUMN)


def product_key(problem: Product, target: Target) -> ProductKey:
    a, b = slot(problem.a, A.dense_axis(problem.a)), slot(problem.b, B.dense_axis(problem.b))
    b = replace(b, in_image=any(each and each.image for each in problem.packings))
    slots = (slot(problem.out), a, b, *map(slot, problem.inputs))
    signature = Signature(target, slots, len(problem.batch))
    return ProductKey(
        signature, Arithmetic.of(problem, target), problem.epilogue, problem.result(), _narrow_result(problem)
    )


def _narrow_result(problem: Product) -> Value | None:
    """A bias on a device has no known bound, so it is added in INT64. A kernel may look at it, and find it small."""
    epilogue = problem.epilogue
    is_per_line = any(x.name == "bias" and x.dtype == INT32 and x.varies != Varies.BY_ELEMENT for x in problem.inputs)
    if not is_per_line or (epilogue.product_dtype, epilogue.biased_dtype) != (INT32, INT64):
        return None
    return replace(problem, epilogue=replace(epilogue, biased_dtype=INT32)).result()


def begin_piece(frame: Frame) -> None:
    """Declare `first_k` and `depth`. Where K is cut into pieces, each has a result of its own."""
    frame.code(f"long first_k = piece * {frame['piece_k']};")
    frame.code(f"int depth = (int)min({frame['k']} - first_k, {frame['piece_k']});")
    frame.code(f"{frame.pointer('out')} += piece * {frame['out_piece']};")


def exact(key: ProductKey, wrapped: str) -> str:
    """A piece's sum as the epilogue takes it."""
    return f"({type_of(key.epilogue.product_dtype)}){'' if key.arithmetic.is_float else '(int)'}{wrapped}"


def hoist_uniform(frame: Frame, key: ProductKey) -> Mapping[Value, str]:
    known = {key.epilogue.depth: exact(key, "depth")}
    return known | frame.hoist(key.results, Varies.NEVER, None, known)
