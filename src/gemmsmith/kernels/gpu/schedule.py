"""From a product to the launches that a GPU makes for it, whatever its driver."""

from __future__ import annotations

from dataclasses import replace

from gemmsmith.dtypes import UINT8, DType
from gemmsmith.epilogue.formats import stored
from gemmsmith.epilogue.values import Varies, named
from gemmsmith.kernels.gpu.choice import Choice, Config
from gemmsmith.kernels.gpu.choosing import best_choice
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.hopper.run import hopper_run
from gemmsmith.kernels.gpu.operands import Copy, Operand, dense_access, packed_pitch, scratch_pitch
from gemmsmith.kernels.gpu.product import A, B, unfinished
from gemmsmith.kernels.gpu.runs import Run, align_run, product_run, sweep_run
from gemmsmith.problem import Access, Product, Sweep, element_of
from gemmsmith.sizes import ceil_div


def _unpacked(problem: Product) -> Product:
    """Packed weights are only a B whose columns are aligned rows."""
    if not problem.packed:
        return problem
    weights = replace(problem.b, strides=(*problem.b.strides[:-2], 1, packed_pitch(problem.k)))
    return replace(problem, b=weights, packed=False)


def _operands(problem: Product, starts_aligned: tuple[bool, bool]) -> tuple[Operand, Operand]:
    return Operand.of(A, problem, starts_aligned[0]), Operand.of(B, problem, starts_aligned[1])


def choose(problem: Product, gpu: Gpu, config: Config | None, starts_aligned: tuple[bool, bool]) -> Choice:
    """`starts_aligned` says whether the first byte of each operand lies on a chunk.

    Raises ValueError if the caller's `config` does not fit on the device.
    """
    problem = _unpacked(problem)
    return best_choice(problem, gpu, _operands(problem, starts_aligned), config)


class Schedule:
    """`runs` over the product's arrays, which are followed by `scratch` arrays of these sizes and dtypes."""

    def __init__(self, problem: Product, gpu: Gpu, config: Config | None, starts_aligned: tuple[bool, bool]):
        self.runs: list[Run] = []
        self.scratch: list[tuple[int, DType]] = []
        self._gpu, self._given = gpu, len(problem.accesses)
        self._arrays = {each.name: index for index, each in enumerate(problem.accesses)}

        problem = _unpacked(problem)
        operands = _operands(problem, starts_aligned)
        choice = best_choice(problem, gpu, operands, config)
        a, b = map(self._copied, operands, choice.copies)
        problem = replace(problem, a=a.in_product, b=b.in_product)
        count = ceil_div(problem.k, choice.piece_k)
        first = self._pieces(problem, count) if count > 1 else problem
        places = self._arrays | {"out": self._arrays.get("partials", 0)}
        arrays = tuple(places[each.name] for each in first.accesses)
        if isinstance(choice.config, Hopper):
            self.runs.append(hopper_run(first, gpu, choice.config, (a, b), choice.piece_k, arrays))
        else:
            aligned = a.is_aligned, b.is_aligned
            self.runs.append(product_run(first, gpu, choice.config, aligned, choice.piece_k, arrays))
        if count > 1:
            self._finish(problem, replace(first.out, name="partials"), count)

    def _borrow(self, name: str, size: int, dtype: DType) -> None:
        self._arrays[name] = self._given + len(self.scratch)
        self.scratch.append((size, dtype))

    def _copied(self, operand: Operand, copy: Copy) -> Operand:
        if copy is not Copy.NONE:
            source, name = operand.source_of(copy), operand.access.name
            pitch = scratch_pitch(source.columns)
            original = self._arrays[name]
            self._borrow(name, source.copied_size, UINT8)
            arrays = self._arrays[name], original
            self.runs.append(
                align_run(source.batch, source.rows, source.columns, pitch, source.access, self._gpu, arrays)
            )
        return operand.after(copy)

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
