"""Giving a product the fewest batch axes."""

from __future__ import annotations

from dataclasses import replace

from gemmsmith.problem import MAX_FOLDED_ROWS, Product, merge_batch


def folded(problem: Product) -> Product:
    """Merge batch axes, and turn the last into more rows where all its matrices have the same weights."""
    of_a, m = problem.packings[0], problem.m
    problem = problem.over(*merge_batch(problem.batch, problem.accesses, keeps_last=bool(of_a and of_a.as_3d)))
    count = problem.batch[-1]
    if of_a or count == 1 or m * count > MAX_FOLDED_ROWS or not problem.shares_weights:
        return problem
    if m > 1 and any(x.strides[-3] != m * x.row_stride for x in problem.accesses if x not in problem.weights):
        return problem
    accesses = []
    for each in problem.accesses:
        *batch, plane, row, column = each.strides
        row = plane if m == 1 and each not in problem.weights else row
        accesses.append(replace(each, strides=(*(batch or [0]), row, column)))
    return replace(problem.over(problem.batch[:-1] or (1,), accesses), m=m * count)
