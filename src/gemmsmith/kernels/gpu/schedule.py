"""From a product to the launches that a GPU makes for it, whatever its driver."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import NamedTuple

from gemmsmith.dtypes import UINT8, DType
from gemmsmith.epilogue.values import Varies, named
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.blocked.planes import has_planes
from gemmsmith.kernels.gpu.blocked.run import blocked_run, reshape_run
from gemmsmith.kernels.gpu.choice import Choice, Portable, Request, Way, unfinished
from gemmsmith.kernels.gpu.choosing import best_choice, followed
from gemmsmith.kernels.gpu.choosing.blocks import packings_for
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.hopper.run import hopper_run
from gemmsmith.kernels.gpu.operands import PARTS_NAME, Copy, Operand, packed_pitch
from gemmsmith.kernels.gpu.product import A, B
from gemmsmith.kernels.gpu.runs import Run, align_run, product_run, sweep_run
from gemmsmith.problem import Access, Product, Reshape
from gemmsmith.sizes import ceil_div


class StartsAligned(NamedTuple):
    """Whether the first byte of each array lies on a chunk."""

    a: bool = True
    b: bool = True
    out: bool = True


def _unpacked(problem: Product) -> Product:
    """Packed weights are only a B whose columns are aligned rows."""
    if not problem.packed:
        return problem
    weights = replace(problem.b, strides=(*problem.b.strides[:-2], 1, packed_pitch(problem.k, problem.b.dtype)))
    return replace(problem, b=weights, packed=False)


def _operands(problem: Product, starts_aligned: StartsAligned) -> tuple[Operand, Operand]:
    return Operand.of(A, problem, starts_aligned.a), Operand.of(B, problem, starts_aligned.b)


def as_read(problem: Product, starts_aligned: StartsAligned) -> tuple[Product, tuple[Operand, Operand]]:
    """The product and its operands, as a choice is made for them."""
    problem = _unpacked(problem)
    return problem, _operands(problem, starts_aligned)


def choose(problem: Product, gpu: Gpu, config: Request, starts_aligned: StartsAligned) -> Choice:
    """Raises ValueError if the caller's `config` does not fit on the device."""
    problem, operands = as_read(problem, starts_aligned)
    if isinstance(config, Way):
        if found := followed(problem, gpu, operands, config):
            return found
        if all(starts_aligned):
            raise ValueError(f"config is {config!r}, which does not fit these operands on this device; leave it out")
        config = config.kernel  # with the copies that such a start needs
    if isinstance(config, Portable):
        return best_choice(problem, gpu.portable, operands, None)
    return best_choice(problem, gpu, operands, config)


class Schedule:
    """`runs` over the product's arrays, which are followed by `scratch` arrays of these sizes and dtypes."""

    def __init__(self, problem: Product, gpu: Gpu, config: Request, starts_aligned: StartsAligned):
        self.runs: list[Run] = []
        self.scratch: list[tuple[int, DType]] = []
        choice = choose(problem, gpu, config, starts_aligned)
        gpu = gpu.portable if isinstance(config, Portable) else gpu
        self._gpu, self._given = gpu, len(problem.accesses)
        self._arrays = {each.name: index for index, each in enumerate(problem.accesses)}

        problem = _unpacked(problem)
        a, b = map(self._copied, _operands(problem, starts_aligned), choice.copies)
        problem = replace(problem, a=a.in_product, b=b.in_product)
        if isinstance(choice.config, Blocks) and choice.config.reshape != "neither" and problem.k:
            problem = self._reshaped(problem, choice.config, a, b)
        count = ceil_div(problem.k, choice.piece_k)
        first = self._pieces(problem, count) if count > 1 else problem
        places = self._arrays | {"out": self._arrays.get("partials", 0)}
        arrays = tuple(places[each.name] for each in first.accesses)
        if isinstance(choice.config, Hopper):
            arrays += (places[PARTS_NAME],) if PARTS_NAME in places else ()
            out = Operand.result_of(first, starts_aligned.out and count == 1)  # a tensor map has no axis for pieces
            self.runs.append(hopper_run(first, gpu, choice.config, (a, b), out, choice.piece_k, arrays))
        elif isinstance(choice.config, Blocks):
            starts = a.starts_aligned, b.starts_aligned
            self.runs.append(blocked_run(first, gpu, choice.config, starts, choice.piece_k, arrays))
        else:
            aligned = a.is_aligned, b.is_aligned
            self.runs.append(product_run(first, gpu, choice.config, aligned, choice.piece_k, arrays))
        if count > 1:
            self._finish(problem, replace(first.out, name="partials"), count)

    def _borrow(self, name: str, size: int, dtype: DType) -> None:
        self._arrays[name] = self._given + len(self.scratch)
        self.scratch.append((size, dtype))

    def _copied(self, operand: Operand, copy: Copy) -> Operand:
        copied = operand.after(copy)
        if copy is not Copy.NONE:
            source, original = operand.source_of(copy), self._arrays[operand.access.name]
            self._borrow(copied.access.name, copied.parts * copied.padded_size, UINT8)
            shape, arrays = (source.batch, source.rows, source.columns), (self._arrays[copied.access.name], original)
            self.runs.append(align_run(*shape, copied.access, source.access, self._gpu, arrays))
        return copied

    def _reshaped(self, problem: Product, blocks: Blocks, a: Operand, b: Operand) -> Product:
        """The product of operands that are packed into scratch memory first."""
        as_3d = has_planes(problem)
        of_a, of_b = packings_for(blocks, problem.m * (problem.batch[-1] if as_3d else 1), problem.n, self._gpu)
        weights = self._packed(b, Reshape(b.batch, problem.n, problem.k, problem.b.transposed(), of_b))
        problem = replace(problem, b=weights, packings=(problem.packings[0], of_b))
        if blocks.reshape == "rhs":
            return problem
        of_a, batch = replace(of_a, as_3d=as_3d), (*a.batch[:-1], problem.batch[-1]) if as_3d else a.batch
        rows = self._packed(a, Reshape(batch, problem.m, problem.k, problem.a, of_a))
        return replace(problem, a=rows, packings=(of_a, of_b))

    def _packed(self, operand: Operand, reshape: Reshape) -> Access:
        name = reshape.plain.name
        original = self._arrays[name]
        self._borrow(name, prod(reshape.packed_shape) * operand.itemsize, UINT8)
        self.runs.append(reshape_run(reshape, self._gpu, operand.starts_aligned, (self._arrays[name], original)))
        return reshape.packed

    def _pieces(self, problem: Product, count: int) -> Product:
        """The product that leaves each piece of K, with its zero points taken out, in scratch memory."""
        dtype = problem.epilogue.product_dtype
        self._borrow("partials", count * problem.count * problem.m * problem.n, dtype)
        return unfinished(problem)

    def _finish(self, problem: Product, partials: Access, count: int) -> None:
        summed = named(partials.name, partials.dtype, Varies.BY_ELEMENT)
        sweep = problem.finishing([partials], summed)
        arrays = tuple(self._arrays[each.name] for each in sweep.accesses)
        self.runs.append(sweep_run(sweep, self._gpu, arrays, summed, count))
