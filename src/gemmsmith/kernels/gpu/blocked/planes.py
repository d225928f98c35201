"""ACL's 3D case: matrices that share their B are planes of one taller matrix, even with gaps between them."""

from __future__ import annotations

from dataclasses import replace

from gemmsmith.kernels.gpu.product import A
from gemmsmith.problem import MAX_FOLDED_ROWS, Access, Product


def has_planes(problem: Product) -> bool:
    """Along the last batch axis. An A whose columns are dense would lose its vector loads."""
    if packing := problem.packings[0]:
        return packing.as_3d
    planes, rows_are_runs = problem.batch[-1], A.dense_axis(problem.a) != "row"
    return planes > 1 and problem.shares_weights and rows_are_runs and planes * problem.m <= MAX_FOLDED_ROWS


def joined(access: Access, plane_rows: int) -> Access:
    *batch, plane, row, column = access.strides
    return replace(access, strides=(*(batch or [0]), row, column), plane_gap=plane - plane_rows * row)


def in_one_plane(problem: Product) -> Product:
    out, a, b, *inputs = (joined(each, problem.m) for each in problem.accesses)
    accesses = out, a, replace(b, plane_gap=0), *inputs  # b's rows are steps of K
    return replace(problem.over(problem.batch[:-1] or (1,), accesses), m=problem.batch[-1] * problem.m)
