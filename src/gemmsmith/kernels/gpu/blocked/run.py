"""The launches of the register-blocked kernels."""

from __future__ import annotations

from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.blocked.items import Group, product_group
from gemmsmith.kernels.gpu.blocked.kernel import blocked_kernel
from gemmsmith.kernels.gpu.blocked.planes import has_planes, in_one_plane, joined
from gemmsmith.kernels.gpu.blocked.reshape import reshape_kernel
from gemmsmith.kernels.gpu.blocked.storage import Form, packing_numbers
from gemmsmith.kernels.gpu.blocked.vectors import WORD, natural_alignment
from gemmsmith.kernels.gpu.frame import Signature, slot
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.kernels.gpu.operands import alignment_of, as_bits
from gemmsmith.kernels.gpu.product import A, B, Side, product_key
from gemmsmith.kernels.gpu.runs import Run, covering_run, product_numbers
from gemmsmith.problem import Access, Product, Reshape
from gemmsmith.sizes import ceil_div, round_up

# Work-items that read side by side while packing. The rest of a warp then writes side by side.
_READERS_ALONG_K, _READERS_ACROSS = 8, 32


def _plain_form(side: Side, access: Access, lines: int, k0: int, starts_aligned: bool, is_moved: bool) -> Form:
    """`is_moved` says that some block does not start on a multiple of its lines."""
    along_k = side.dense_axis(access) != side.line_axis
    runs = access if along_k == (side is A) else access.transposed()
    wanted = natural_alignment((k0 if along_k else lines) * access.dtype.itemsize)
    is_aligned = starts_aligned and alignment_of(runs) >= wanted >= WORD and (along_k or not is_moved)
    return Form(lines, k0, along_k, is_packed=False, is_aligned=is_aligned)


def blocked_run(
    problem: Product, gpu: Gpu, blocks: Blocks, starts_aligned: tuple[bool, bool], piece_k: int, arrays: tuple[int, ...]
) -> Run:
    numbers = {"plane_rows": problem.m}
    if has_planes(problem):
        problem = in_one_plane(problem)
    numbers |= product_numbers(problem, piece_k)
    forms = []
    sides = (A, problem.a, problem.m, blocks.m0), (B, problem.b, problem.n, blocks.n0)
    for (side, access, count, most), packing, aligned in zip(sides, problem.packings, starts_aligned, strict=True):
        if packing:
            forms.append(Form.of(packing))
            numbers |= packing_numbers(side.name, packing, problem.k)
        else:
            lines = min(most, count)
            forms.append(_plain_form(side, access, lines, blocks.k0, aligned, is_moved=count % lines > 0))
    of_a, of_b = forms
    group = product_group(blocks, gpu, ceil_div(problem.m, of_a.lines), ceil_div(problem.n, of_b.lines))
    source = blocked_kernel(product_key(problem, gpu.target), of_a, of_b, group.threads)
    numbers |= group.numbers(of_a.lines, of_b.lines)
    return covering_run(source, problem.batch, problem.accesses, arrays, numbers)


def reshape_run(problem: Reshape, gpu: Gpu, starts_aligned: bool, arrays: tuple[int, int]) -> Run:
    """`starts_aligned` is about the plain array."""
    packing, batch, lines, k = problem.packing, problem.batch, problem.lines, problem.k
    plain, packed = problem.plain, problem.packed
    if packing.as_3d:
        plain, packed = joined(plain, lines), joined(packed, lines)
        batch, lines = batch[:-1] or (1,), batch[-1] * lines
    names = ("out", "source") if problem.unpacks else ("source", "out")
    plain, packed = as_bits(plain, names[0]), as_bits(packed, names[1])
    form = _plain_form(A, plain, packing.p0, packing.k0, starts_aligned, is_moved=False)
    order = 1 if problem.unpacks else -1  # the output goes first
    slots = (slot(plain, A.dense_axis(plain)), slot(packed))[::order]
    m, n = round_up(lines, packing.strip_lines), round_up(k, packing.k0)
    threads = gpu.group_size
    least_down = max(threads // _READERS_ALONG_K, 1) if form.along_k else min(_READERS_ACROSS, threads)
    group = Group.fitted(threads, m // packing.p0, n // packing.k0, least_down)
    source = reshape_kernel(Signature(gpu.target, slots, len(batch)), *(form, Form.of(packing))[::order], threads)
    numbers = {"m": m, "n": n, "lines": lines, "k": k, "plane_rows": problem.lines}
    numbers |= group.numbers(packing.p0, packing.k0) | packing_numbers(packed.name, packing, k)
    return covering_run(source, batch, (plain, packed)[::order], arrays, numbers)
