"""From a product to the launches that a GPU makes for it, whatever its driver."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from gemmsmith.dtypes import UINT8, DType
from gemmsmith.epilogue.formats import stored
from gemmsmith.epilogue.values import Varies, named
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.heuristics import Gpu, choose, piece_depth, repays_aligning
from gemmsmith.kernels.gpu.product import A, B, Side, unfinished
from gemmsmith.kernels.gpu.runs import Run, align_run, aligned_pitch, dense_access, product_run, sweep_run
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.problem import Access, Product, Sweep, element_of
from gemmsmith.sizes import ceil_div


def _unpacked(problem: Product) -> Product:
    """Packed weights are only a B whose columns are aligned rows."""
    if not problem.packed:
        return problem
    weights = replace(problem.b, strides=(*problem.b.strides[:-2], 1, aligned_pitch(problem.k)))
    return replace(problem, b=weights, packed=False)


@dataclass(frozen=True)
class _Operand:
    """An operand as it lies in memory: `rows` runs of `columns` bytes."""

    access: Access
    rows: int
    columns: int
    is_transposed: bool
    is_aligned: bool
    repays_aligning: bool

    @staticmethod
    def of(side: Side, problem: Product, gpu: Gpu, starts_aligned: bool) -> _Operand:
        access, rows, columns = (problem.a, problem.m, problem.k) if side is A else (problem.b, problem.k, problem.n)
        dense = side.dense_axis(access)
        if is_transposed := (dense or side.k_axis) == "row":
            access, rows, columns = access.transposed(), columns, rows
        is_aligned = bool(dense) and starts_aligned and not any(stride % CHUNK for stride in access.strides[:-1])
        # Without a matrix instruction, an operand that runs across K is read by bytes however it is aligned.
        gains = not is_aligned and (dense != side.line_axis or gpu.target.mma is not None)
        repays = gains and repays_aligning(problem, reads=problem.n if side is A else problem.m)
        return _Operand(access, rows, columns, is_transposed, is_aligned, repays)


class Schedule:
    """`runs` over the product's arrays, which are followed by `scratch` arrays of these sizes and dtypes."""

    def __init__(self, problem: Product, gpu: Gpu, config: Blocks | Tiled | None, starts_aligned: tuple[bool, bool]):
        """`starts_aligned` says whether the first byte of each operand lies on a chunk."""
        self.runs: list[Run] = []
        self.scratch: list[tuple[int, DType]] = []
        self._gpu, self._given = gpu, len(problem.accesses)
        self._arrays = {each.name: index for index, each in enumerate(problem.accesses)}

        problem = _unpacked(problem)
        a, b = _Operand.of(A, problem, gpu, starts_aligned[0]), _Operand.of(B, problem, gpu, starts_aligned[1])
        aligned = a.is_aligned or a.repays_aligning, b.is_aligned or b.repays_aligning
        config = config or choose(problem, gpu, all(aligned))
        if isinstance(config, Tiled) and a.repays_aligning:
            problem = replace(problem, a=self._align(a, problem.batch))
        if isinstance(config, Tiled) and b.repays_aligning:
            problem = replace(problem, b=self._align(b, problem.batch))

        depth = piece_depth(problem, gpu, config)
        count = ceil_div(problem.k, depth)
        first = self._pieces(problem, count) if count > 1 else problem
        arrays = self._arrays | {"out": self._arrays.get("partials", 0)}
        self.runs.append(product_run(first, gpu, config, aligned, depth, tuple(arrays[x.name] for x in first.accesses)))
        if count > 1:
            self._finish(problem, replace(first.out, name="partials"), count)

    def _borrow(self, name: str, size: int, dtype: DType) -> None:
        self._arrays[name] = self._given + len(self.scratch)
        self.scratch.append((size, dtype))

    def _align(self, operand: _Operand, batch: tuple[int, ...]) -> Access:
        """Copy an operand into aligned rows. Matrices that a broadcast repeats are copied once."""
        access, pitch = operand.access, aligned_pitch(operand.columns)
        batch = tuple(size if step else 1 for size, step in zip(batch, access.strides, strict=False))
        original = self._arrays[access.name]
        self._borrow(access.name, prod(batch) * operand.rows * pitch, UINT8)
        arrays = self._arrays[access.name], original
        self.runs.append(align_run(batch, operand.rows, operand.columns, access, self._gpu, arrays))
        copy = dense_access(access.name, access.dtype, batch, operand.rows, pitch)
        return copy.transposed() if operand.is_transposed else copy

    def _pieces(self, problem: Product, count: int) -> Product:
        """The product that leaves each piece of K, with its zero points taken out, in scratch memory."""
        dtype = problem.epilogue.product_dtype
        self._borrow("partials", count * problem.count * problem.m * problem.n, dtype)
        return replace(unfinished(problem), out=dense_access("out", dtype, problem.batch, problem.m, problem.n))

    def _finish(self, problem: Product, partials: Access, count: int) -> None:
        summed = named(partials.name, partials.dtype, Varies.BY_ELEMENT)
        result = problem.epilogue.finish([summed], {each.name: element_of(each) for each in problem.inputs})
        inputs, results = (partials, *problem.inputs), (stored(result, problem.out.dtype),)
        sweep = Sweep(problem.batch, problem.m, problem.n, (problem.out,), inputs, results, reduces=False)
        arrays = tuple(self._arrays[each.name] for each in sweep.accesses)
        self.runs.append(sweep_run(sweep, self._gpu, arrays, summed, count))
