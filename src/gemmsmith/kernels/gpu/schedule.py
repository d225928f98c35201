"""From a product to the launches that a GPU makes for it, whatever its driver."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from gemmsmith.dtypes import UINT8, DType
from gemmsmith.epilogue.formats import stored
from gemmsmith.epilogue.output import Epilogue
from gemmsmith.epilogue.values import Varies, named
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.chunks import CHUNK
from gemmsmith.kernels.gpu.heuristics import Gpu, choose, piece_depth, repays_aligning
from gemmsmith.kernels.gpu.product import A, B, Side
from gemmsmith.kernels.gpu.runs import Run, align_run, aligned_pitch, dense_access, product_run, sweep_run
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.problem import Access, Product, Sweep, element_of
from gemmsmith.sizes import ceil_div


def unpacked(problem: Product) -> Product:
    """Packed weights are only a B whose columns are aligned rows."""
    if not problem.packed:
        return problem
    weights = replace(problem.b, strides=(*problem.b.strides[:-2], 1, aligned_pitch(problem.k)))
    return replace(problem, b=weights, packed=False)


class Schedule:
    """`runs` over the product's arrays, which are followed by `scratch` arrays of these sizes and dtypes."""

    def __init__(self, problem: Product, gpu: Gpu, config: Blocks | Tiled | None, starts_aligned: tuple[bool, bool]):
        """`starts_aligned` says whether the first byte of each operand lies on a chunk."""
        self.runs: list[Run] = []
        self.scratch: list[tuple[int, DType]] = []
        self._problem, self._gpu = unpacked(problem), gpu
        self._config = config or choose(self._problem, gpu)
        self._arrays = {each.name: index for index, each in enumerate(problem.accesses)}
        a, a_aligned = self._operand(A, self._problem.a, (problem.m, problem.k), starts_aligned[0])
        b, b_aligned = self._operand(B, self._problem.b, (problem.k, problem.n), starts_aligned[1])

        problem = replace(self._problem, a=a, b=b)
        depth = piece_depth(problem, gpu, self._config)
        is_split = depth < problem.k
        first = self._pieces(problem, ceil_div(problem.k, depth)) if is_split else problem
        arrays = tuple(self._arrays[each.name] for each in first.accesses)
        if is_split:
            arrays = (self._arrays["partials"], *arrays[1:])
        self.runs.append(product_run(first, gpu, self._config, (a_aligned, b_aligned), depth, arrays))
        if is_split:
            self._finish(problem, replace(first.out, name="partials"), ceil_div(problem.k, depth))

    def _borrow(self, name: str, size: int, dtype: DType) -> None:
        self._arrays[name] = len(self._problem.accesses) + len(self.scratch)
        self.scratch.append((size, dtype))

    def _operand(self, side: Side, access: Access, shape: tuple[int, int], starts_aligned: bool) -> tuple[Access, bool]:
        """How to walk an operand, after copying it if that pays, and whether it then reads in aligned chunks."""
        dense, problem = side.dense_axis(access), self._problem
        runs_down = (dense or side.k_axis) == "row"
        source, (rows, columns) = (access.transposed(), shape[::-1]) if runs_down else (access, shape)
        if dense and starts_aligned and not any(stride % CHUNK for stride in source.strides[:-1]):
            return access, True
        if not (isinstance(self._config, Tiled) and repays_aligning(problem, problem.n if side is A else problem.m)):
            return access, False
        # Matrices that a broadcast repeats are copied once.
        batch = tuple(size if step else 1 for size, step in zip(problem.batch, access.strides, strict=False))
        original, pitch = self._arrays[side.name], aligned_pitch(columns)
        self._borrow(side.name, prod(batch) * rows * pitch, UINT8)
        self.runs.append(align_run(batch, rows, columns, source, self._gpu, (self._arrays[side.name], original)))
        copy = dense_access(side.name, access.dtype, batch, rows, pitch)
        return copy.transposed() if runs_down else copy, True

    def _pieces(self, problem: Product, count: int) -> Product:
        """The product that leaves each piece of K, with its zero points taken out, in scratch memory."""
        dtype = problem.epilogue.product_dtype
        self._borrow("partials", count * problem.count * problem.m * problem.n, dtype)
        return replace(
            problem,
            out=dense_access("out", dtype, problem.batch, problem.m, problem.n),
            inputs=tuple(each for each in problem.inputs if each.name in ("a_zero_point", "b_zero_point")),
            epilogue=Epilogue(dtype, dtype, dtype),
        )

    def _finish(self, problem: Product, partials: Access, count: int) -> None:
        summed = named(partials.name, partials.dtype, Varies.BY_ELEMENT)
        result = problem.epilogue.finish([summed], {each.name: element_of(each) for each in problem.inputs})
        inputs, results = (partials, *problem.inputs), (stored(result, problem.out.dtype),)
        sweep = Sweep(problem.batch, problem.m, problem.n, (problem.out,), inputs, results, reduces=False)
        arrays = tuple(self._arrays[each.name] for each in sweep.accesses)
        self.runs.append(sweep_run(sweep, self._gpu, arrays, summed, count))
