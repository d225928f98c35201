"""What a backend is asked to do: frozen records of sizes, strides and stages, holding no data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from gemmsmith.dtypes import DType
from gemmsmith.epilogue.formats import loaded, stored
from gemmsmith.epilogue.output import Epilogue, FloatEpilogue
from gemmsmith.epilogue.values import Value, Varies
from gemmsmith.packing import Packing
from gemmsmith.sizes import batch_strides

MAX_FOLDED_ROWS = 1 << 30


@dataclass(frozen=True)
class Access:
    """How a kernel walks one array.

    `strides` are in elements: one for each batch axis, then rows, then columns. They may be negative, and
    are 0 along an axis that is broadcast or has size 1. An access `by_value` is a host scalar, which reaches
    the launch as a 0-d NumPy array on every device. Only the register-blocked kernels meet a `plane_gap`, which is
    skipped after each plane of rows.
    """

    name: str
    dtype: DType
    strides: tuple[int, ...]
    by_value: bool = False
    plane_gap: int = 0

    @property
    def row_stride(self) -> int:
        return self.strides[-2]

    @property
    def column_stride(self) -> int:
        return self.strides[-1]

    @property
    def varies(self) -> Varies:
        return Varies(bool(self.row_stride or self.plane_gap) + 2 * bool(self.column_stride))

    def transposed(self) -> Access:
        return replace(self, strides=(*self.strides[:-2], self.column_stride, self.row_stride))


@dataclass(frozen=True)
class Product:
    """`out = epilogue(a @ b)`. Its launch takes the arrays `(out, a, b, *inputs)`.

    `batch` has at least one axis. `k` may be 0, and no other size is. `inputs` are the epilogue's parameters,
    laid over the result; it may leave some unread. A `packed` b is what `Device.pack` returned: its batch
    strides count elements of b's dtype in that array, and its last two strides are 0. The same goes for an operand
    with one of `packings`. If a's is `as_3d`, the last batch axis counts its planes, which share their `weights`.

    The `*_offset` flags are false when that operand's zero points are known to be all 0, so that the other
    operand's sums may be skipped. They must not key a kernel, since new zero points compile nothing. Nor must
    `bias_room`: where the epilogue adds an integer bias in INT64, one of at most this magnitude would not need that.

    A float `a` has a `FloatEpilogue`, and a `b` of its own dtype or of bytes. Kernels take the input `b_zero_point`
    from such bytes as they widen them. The differences are within ±255, unless `has_far_zero_points`.
    With `sums_in_half`, each step of K in turn rounds the sum to float16.
    """

    batch: tuple[int, ...]
    m: int
    n: int
    k: int
    out: Access
    a: Access
    b: Access
    inputs: tuple[Access, ...]
    epilogue: Epilogue
    packed: bool
    a_offset: bool
    b_offset: bool
    bias_room: int = 0
    has_far_zero_points: bool = False
    sums_in_half: bool = False
    packings: tuple[Packing | None, Packing | None] = (None, None)

    @property
    def is_float(self) -> bool:
        return isinstance(self.epilogue, FloatEpilogue)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (self.out, self.a, self.b, *self.inputs)

    @property
    def count(self) -> int:
        return prod(self.batch)

    @property
    def weights(self) -> tuple[Access, ...]:
        """What is read along K for each column. A float kernel takes b's zero points out as it does so."""
        return (self.b, *self.zero_points * self.is_float)

    @property
    def shares_weights(self) -> bool:
        """Along the last batch axis."""
        return not any(each.strides[-3] for each in self.weights)

    def over(self, batch: tuple[int, ...], accesses: Sequence[Access]) -> Product:
        out, a, b, *inputs = accesses
        return replace(self, batch=batch, out=out, a=a, b=b, inputs=tuple(inputs))

    def result(self, a_shift: int = 0, b_shift: int = 0) -> Value:
        """The expression to store, for a kernel that multiplies `a + a_shift` by `b + b_shift`."""
        parameters = {access.name: element_of(access) for access in self.inputs}
        return self.epilogue.apply(parameters, a_shift, b_shift)

    @property
    def zero_points(self) -> tuple[Access, ...]:
        """Those of the operands, which are all that a piece of a split K reads."""
        return tuple(each for each in self.inputs if each.name in ("a_zero_point", "b_zero_point"))

    def finishing(self, partials: Sequence[Access], summed: Value) -> Sweep:
        """The stages that follow a split K, on the sum of its pieces. Its launch takes `(out, *partials, *inputs)`."""
        result = self.epilogue.finish([summed], {each.name: element_of(each) for each in self.inputs})
        inputs, results = (*partials, *self.inputs), (stored(result, self.out.dtype),)
        return Sweep(self.batch, self.m, self.n, (self.out,), inputs, results, reduces=False)

    def transposed(self) -> Product:
        """The same work as `out.mT = b.mT @ a.mT`. Its launch takes `(out, b, a, *inputs)`."""
        assert not (self.packed or any(self.packings))
        other = {"a_zero_point": "b_zero_point", "b_zero_point": "a_zero_point"}
        return replace(
            self,
            m=self.n,
            n=self.m,
            out=self.out.transposed(),
            a=replace(self.b.transposed(), name="a"),
            b=replace(self.a.transposed(), name="b"),
            inputs=tuple(replace(x.transposed(), name=other.get(x.name, x.name)) for x in self.inputs),
            a_offset=self.b_offset,
            b_offset=self.a_offset,
        )


@dataclass(frozen=True)
class Sweep:
    """`outputs[i] = results[i]` at each element. Its launch takes the arrays `(*outputs, *inputs)`.

    With `reduces`, results are INT32 and `outputs[i] = max(outputs[i], results[i])`. The outputs then share
    their strides, which are 0 along the axes to reduce.

    `batch` has at least one axis and no size is 0. Columns run along the axis that is densest in memory.
    """

    batch: tuple[int, ...]
    rows: int
    columns: int
    outputs: tuple[Access, ...]
    inputs: tuple[Access, ...]
    results: tuple[Value, ...]
    reduces: bool

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (*self.outputs, *self.inputs)

    @property
    def count(self) -> int:
        return prod(self.batch)


@dataclass(frozen=True)
class Reshape:
    """Packs matrices of `lines` × `k` into a dense array, or `unpacks` them. Its launch takes `(out, source)`.

    If the packing is `as_3d`, the last batch axis counts the planes of one matrix. No size is 0.
    """

    batch: tuple[int, ...]
    lines: int
    k: int
    plain: Access
    packing: Packing
    unpacks: bool = False

    @property
    def all_lines(self) -> int:
        return self.lines * (self.batch[-1] if self.packing.as_3d else 1)

    @property
    def packed_shape(self) -> tuple[int, ...]:
        return *self.batch[: -1 if self.packing.as_3d else None], *self.packing.shape(self.all_lines, self.k)

    @property
    def packed(self) -> Access:
        """As a product takes it."""
        *batch, strips, width = self.packed_shape
        return replace(
            self.plain, strides=batch_strides(tuple(batch), strips * width) + (0,) * (2 + self.packing.as_3d)
        )


def element_of(access: Access) -> Value:
    """The input that stands for an array's element in an expression."""
    return loaded(access.name, access.dtype, access.varies)


def merge_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
    """Drop axes of size 1, and join neighbours that every array walks as one."""
    axes: list[tuple[int, tuple[int, ...]]] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if axes and axes[-1][1] == tuple(size * step for step in steps):
            size *= axes.pop()[0]
        axes.append((size, steps))
    sizes = tuple(size for size, _ in axes)
    return sizes, [tuple(steps[index] for _, steps in axes) for index in range(len(strides))]


def merge_batch(
    batch: tuple[int, ...], accesses: Sequence[Access], keeps_last: bool = False
) -> tuple[tuple[int, ...], list[Access]]:
    """The same for batch axes, of which at least one is left."""
    merged = len(batch) - keeps_last
    sizes, steps = merge_axes(batch[:merged], [each.strides[:merged] for each in accesses])
    lead = () if sizes or keeps_last else (0,)
    accesses = [replace(x, strides=(*lead, *own, *x.strides[merged:])) for x, own in zip(accesses, steps, strict=True)]
    return sizes + batch[merged:] or (1,), accesses
