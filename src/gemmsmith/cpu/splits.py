"""Sharing a deep K between threads, where the result is too small to share well."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gemmsmith.cpu.configs import FEW_ROWS
from gemmsmith.cpu.threads import thread_count
from gemmsmith.epilogue.values import total
from gemmsmith.kernels.cpu.target import Target
from gemmsmith.problem import Access, Product, Sweep, element_of
from gemmsmith.sizes import batch_strides

_MAX_PARTS = 16
_MAX_SIDE = 256
_DEPTH_PER_SIDE = 32
_LEAST_BYTES = 1 << 20  # of operands, to repay a second launch
_LONG_RUN = {False: 2 << 10, True: 16 << 10}  # bytes, by whether the CPU wants streams
_WHOLE_VECTORS = 64


def _paying_parts(problem: Product, target: Target) -> int:
    threads, side = thread_count(), max(problem.m, problem.n)
    size = problem.k * (problem.m * problem.a.dtype.itemsize + problem.n * problem.b.dtype.itemsize)
    is_small_and_deep = side <= _MAX_SIDE and problem.k >= _DEPTH_PER_SIDE * side
    if is_small_and_deep and problem.count < threads and size >= _LEAST_BYTES:
        return 2 * threads
    # Threads that shared the columns of a row-major B would each read it in short runs.
    is_streamed = problem.m <= FEW_ROWS and problem.b.column_stride == 1 and problem.count == 1
    has_short_runs = problem.n * problem.b.dtype.itemsize // threads < _LONG_RUN[target.wants_streams]
    return threads if is_streamed and has_short_runs and size >= threads * _LEAST_BYTES else 1


@dataclass(frozen=True)
class Split:
    """K in `parts`, each of which is summed into a matrix of its own. Those are then added in a fixed order."""

    whole: Product
    parts: int

    @staticmethod
    def of(problem: Product, target: Target, wanted_parts: int = 0) -> Split | None:
        """None unless it pays, or is wanted. Raises ValueError if it is wanted and not possible."""
        is_possible = not (problem.packed or problem.sums_in_half)
        most = max(min(problem.k // _WHOLE_VECTORS, _MAX_PARTS) * is_possible, 1)
        if wanted_parts > most:
            raise ValueError(f"config's pieces is {wanted_parts}, but this product's K can be cut into at most {most}")
        parts = wanted_parts or min(_paying_parts(problem, target), most)
        return Split(problem, parts) if parts > 1 else None

    @property
    def depth(self) -> int:
        """Of each part but the last, which also takes the remainder."""
        return self.whole.k // (self.parts * _WHOLE_VECTORS) * _WHOLE_VECTORS

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the array of partial sums."""
        return self.parts, *self.whole.batch, self.whole.m, self.whole.n

    def _partials(self, name: str, shape: tuple[int, ...]) -> Access:
        return Access(name, self.whole.epilogue.product_dtype, batch_strides(shape, 1))

    def product(self) -> Product:
        """Has a new outermost axis for the parts, and the K of the last. It takes the same arrays as the whole."""
        whole = self.whole

        def stepping(access: Access, stride: int) -> Access:
            return replace(access, strides=(stride * self.depth, *access.strides))

        # Of the inputs, only zero points apply to a part.
        inputs = [stepping(each, 0) for each in whole.inputs]
        return replace(
            whole,
            batch=self.shape[:-2],
            k=whole.k - (self.parts - 1) * self.depth,
            out=self._partials("out", self.shape),
            a=stepping(whole.a, whole.a.column_stride),
            b=stepping(whole.b, whole.b.row_stride),
            inputs=tuple(x if x.name.endswith("zero_point") else replace(x, name=f"unread_{x.name}") for x in inputs),
            epilogue=whole.epilogue.unfinished(),
        )

    def sweep(self) -> Sweep:
        partials = [self._partials(f"part_{index}", self.shape[1:]) for index in range(self.parts)]
        return self.whole.finishing(partials, total(map(element_of, partials)))
