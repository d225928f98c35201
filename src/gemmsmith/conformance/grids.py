"""The grids: the Arm Compute Library's, and then those for what its core tests leave out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import product
from typing import Any

import gemmsmith as gs
from gemmsmith.conformance import datasets as data
from gemmsmith.conformance.cases import Cross, Grid, Problem, Shape
from gemmsmith.conformance.floats import FloatProduct
from gemmsmith.conformance.integers import ByteProduct, RunTwice
from gemmsmith.conformance.methods import Method
from gemmsmith.conformance.packing import Packing
from gemmsmith.conformance.stages import Finishing, Stage

Sizes = Sequence[int]
Triples = Iterable[tuple[int, ...]]  # of m0, n0 and k0

BOTH = False, True
BYTES = "uint8", "int8"
LAYOUTS = "NN", "NT", "TN", "TT"
VECTORS = 2, 3, 4, 8, 16
GROUPS = 1, 2, 3
TRANSPOSABLE_M0 = 2, 3, 4, 8
CONSTANT_B_OR_NOT = Method(), Method(constant_b=True)
BOUNDED_FIXED_POINT = Stage("fixedpoint", bounded=True)


def _every[Made](make: Callable[..., Made], **axes: Iterable[Any]) -> list[Made]:
    """`make` for each combination of these keywords' values."""
    return [make(**dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


def _floats(shapes: Sequence[Shape], half_sums: Sequence[bool] = (False,), **axes: Iterable[Any]) -> list[Problem]:
    singles = _every(FloatProduct, shape=shapes, dtype=["float32"], **axes)
    return [*singles, *_every(FloatProduct, shape=shapes, dtype=["float16"], sums_in_half=half_sums, **axes)]


def _blocks(triples: Triples) -> list[Method]:
    return [Method(blocks=gs.Blocks(m0, n0, k0)) for m0, n0, k0 in triples]


# Packing. ACL's core test has only the first grid; the other two vary the same axes.

_PACKED_AXES = {"k0": (2, 4, 8, 16), "interleave": BOTH}


def _packings(shapes: Sequence[tuple[int, ...]]) -> list[Packing]:
    batched = [(z, *shape) for shape in shapes for z in (1, 2)]
    return _every(Packing, shape=batched, dtype=("int8", "int16", "int32"))


def _pack_lhs(name: str, m0: Sizes, transpose: bool) -> Grid:
    def cross(shapes: Sequence[tuple[int, ...]], as_3d: bool) -> Cross:
        layouts = _every(gs.LhsLayout, m0=m0, v0=GROUPS, transpose=[transpose], as_3d=[as_3d], **_PACKED_AXES)
        return Cross(_packings(shapes), _every(Method, lhs=layouts))

    small = cross(data.SMALL_RESHAPE_2D, False), cross(data.SMALL_RESHAPE_3D, True)
    return Grid(name, small, (cross(data.LARGE_RESHAPE_2D, False), cross(data.LARGE_RESHAPE_3D, True)))


def _pack_rhs() -> Grid:
    methods = _every(Method, rhs=_every(gs.RhsLayout, n0=VECTORS, h0=GROUPS, transpose=BOTH, **_PACKED_AXES))
    small, large = (Cross(_packings(shapes), methods) for shapes in (data.SMALL_RESHAPE_2D, data.LARGE_RESHAPE_2D))
    return Grid("pack-rhs", [small], [large])


# Float products

_MALI = Method(gpu="midgard"), Method(gpu="bifrost")
_ALPHAS = 1, -0.75


def _legacy(as_3d: bool = False) -> list[Problem]:
    shapes, biases = (data.LEGACY_3D, ["row"]) if as_3d else (data.LEGACY, ["row", "full"])
    return _floats(shapes, BOTH, alpha=_ALPHAS, beta=(-0.35, 0), bias=biases, clamps=BOTH)


def _both_packed(triples: Triples, groups: Sizes, as_3d: bool = False) -> list[Method]:
    """In NT, and in TN where m0 allows it."""
    return [
        Method(gs.LhsLayout(m0, k0, v0, of_a, turned, as_3d), gs.RhsLayout(n0, k0, h0, of_b, not turned))
        for m0, n0, k0 in triples
        for turned, v0, h0, of_a, of_b in product(BOTH, groups, groups, BOTH, BOTH)
        if m0 in TRANSPOSABLE_M0 or not turned
    ]


def _reshaped(name: str, shapes: Sequence[Shape], as_3d: bool) -> Grid:
    # ACL's F16 sums in F16 unless told otherwise. Its nightly h0 is not known, and is taken to be as v0.
    # Nor are its precommit blocks, which are taken from a later revision.
    problems, sizes = _floats(shapes, [True], alpha=_ALPHAS), (2, 3, 4, 8)
    precommit = _both_packed([(4, 4, 4)], (1, 2), as_3d)
    nightly = _both_packed(product(range(2, 7), sizes, sizes), GROUPS, as_3d)
    return Grid(name, [Cross(problems, precommit)], [Cross(problems, nightly)])


# 8-bit products


def _requantized(shapes: Sequence[Shape], layouts: Sequence[str], dtypes: Sequence[str] = BYTES) -> list[ByteProduct]:
    return _every(ByteProduct, shape=shapes, dtype=dtypes, layout=layouts, stage=[Stage("acl")])


def _matmul_lowp() -> Grid:
    small = Cross(_requantized(data.TINY_MATMUL + data.SMALL_MATMUL, LAYOUTS), _blocks(product((1, 3), (2, 4), (2, 3))))
    high = Cross(_requantized(data.HIGH_DIMENSIONAL_MATMUL, LAYOUTS, ["int8"]), _blocks([(2, 2, 2)]))
    usual, any_size, vectors = (1, 2, 3, 4, 8), range(1, 9), (1, *VECTORS)
    sizes: dict[str, tuple[Sizes, ...]] = {
        "NN": (any_size, vectors, vectors),
        "NT": (any_size, usual, usual),
        "TN": (usual, vectors, any_size),
        "TT": (usual, usual, usual),
    }
    large = [Cross(_requantized(data.LARGE_MATMUL, [layout]), _blocks(product(*sizes[layout]))) for layout in LAYOUTS]
    return Grid("matmul-lowp", [small, high], large)


def _fused(shapes: Sequence[Shape], dtype: str = "uint8", stage: Stage = BOUNDED_FIXED_POINT) -> Cross:
    return Cross([ByteProduct(shape, dtype, stage=stage, has_bias=True) for shape in shapes], CONSTANT_B_OR_NOT)


def _lowp() -> Grid:
    problems = [ByteProduct(shape, "uint8", offsets=offsets) for shape, offsets in data.SMALL_LOWP.items()]
    return Grid("lowp", [Cross(problems, CONSTANT_B_OR_NOT)])


def _fused_int8() -> Grid:
    down = _fused(data.FUSED_INT8_DOWN, "int8", Stage("down", bounded=True))
    return Grid("fused-int8", [down, _fused(data.FUSED_INT8_FIXED_POINT, "int8")])


def _run_twice() -> Grid:
    # ACL's shapes for this test are not known. The fused batched ones stand in.
    stages = None, BOUNDED_FIXED_POINT
    products = _every(ByteProduct, shape=data.FUSED_BATCHED, dtype=["uint8"], stage=stages, has_bias=[True])
    return Grid("run-twice", [Cross(_every(RunTwice, product=products))])


def _stages() -> Grid:
    # ACL's shapes for this test are not known. Only the fixed-point stage gives int16.
    def cross(kinds: Sequence[str], dtypes: Sequence[str]) -> Cross:
        stages = _every(Stage, kind=kinds, bounded=BOTH, per_column=BOTH)
        return Cross(_every(Finishing, shape=data.SMALL_MATMUL, dtype=dtypes, stage=stages, has_bias=BOTH))

    return Grid("stages", [cross(("down", "fixedpoint", "float"), BYTES), cross(["fixedpoint"], ["int16"])])


# Beyond ACL's core tests. A kernel takes long to compile, so these try each size and not each combination.

_USUAL_BLOCKS = [(4, 4, 4)]
_VARIED_BLOCKS = [(2, 16, 3), (3, 3, 16), (5, 8, 2), (8, 2, 8)]


def _with_epilogues(shapes: Sequence[Shape], dtypes: Sequence[str] = BYTES) -> list[Problem]:
    """Floats and bytes, each with a bias and a clamp."""
    stage = Stage("fixedpoint", bounded=True, per_column=True)
    floats = _floats(shapes, alpha=[-0.75], beta=[-0.35], bias=["row"], clamps=[True])
    return [*floats, *_every(ByteProduct, shape=shapes, dtype=dtypes, stage=[stage], has_bias=[True])]


def _only_rhs(triples: Triples, image: bool = False) -> list[Method]:
    """An m0 of 0 is left to the heuristic."""
    return [
        Method(rhs=layout, blocks=gs.Blocks(m0, n0, k0) if m0 else None)
        for m0, n0, k0 in triples
        for layout in _every(gs.RhsLayout, n0=[n0], k0=[k0], h0=(1, 3), interleave=BOTH, transpose=BOTH, image=[image])
    ]


def _images(triples: Triples) -> Cross:
    beside_plain = _only_rhs(triples, image=True)
    beside_packed = [
        Method(gs.LhsLayout(4, x.rhs.k0, 2, True, not x.rhs.transpose), x.rhs) for x in beside_plain if x.rhs
    ]
    return Cross(_with_epilogues(data.RESHAPED, ["int8"]), beside_plain + beside_packed)


def _native(shapes: Sequence[Shape], triples: Triples) -> Cross:
    return Cross(_floats(shapes, layout=LAYOUTS, bias=["row"]), _blocks(triples))


def _planes() -> Grid:
    # With as many matrices in the batch as planes, pairing B with the wrong axis gives no error.
    shapes = [Shape(5, 19, 23, (3,), planes=3, shares_b=shares_b) for shares_b in BOTH]
    lhs, rhs = gs.LhsLayout(4, 4, 2, True, False, as_3d=True), gs.RhsLayout(4, 4, 2, True, True)
    methods = Method(), Method(blocks=gs.Blocks(4, 4, 4)), Method(rhs=rhs), Method(lhs, rhs)
    return Grid("planes", [Cross(_with_epilogues(shapes, ["uint8"]), methods)])


def _unforced() -> Grid:
    """What the grids above force blocks or a description on, as the device would choose to run it."""
    shapes = data.TINY_MATMUL + data.SMALL_MATMUL + data.LARGE_MATMUL + data.HIGH_DIMENSIONAL_MATMUL
    return Grid("unforced", [Cross([*_legacy(), *_legacy(as_3d=True), *_requantized(shapes, LAYOUTS, ["int8"])])])


@cache
def all_grids() -> tuple[Grid, ...]:
    fused = _with_epilogues(data.RESHAPED)
    return (
        _pack_lhs("pack-lhs", range(2, 9), transpose=False),
        _pack_lhs("pack-lhs-transposed", TRANSPOSABLE_M0, transpose=True),
        _pack_rhs(),
        Grid("legacy", [Cross(_legacy(), _MALI)]),
        Grid("legacy-3d", [Cross(_legacy(as_3d=True), _MALI)]),
        _reshaped("reshaped", data.RESHAPED, as_3d=False),
        _reshaped("reshaped-3d", data.RESHAPED_3D, as_3d=True),
        _matmul_lowp(),
        _lowp(),
        Grid("fused-uint8", [_fused(data.FUSED_SMALL)], [_fused(data.FUSED_LARGE)]),
        Grid("fused-batched", [_fused(data.FUSED_BATCHED)]),
        Grid("fused-3d", [_fused(data.FUSED_3D)]),
        _fused_int8(),
        _stages(),
        _run_twice(),
        Grid(
            "reshaped-fused",
            [Cross(fused, _both_packed(_USUAL_BLOCKS, (1, 3)))],
            [Cross(fused, _both_packed(_VARIED_BLOCKS, (1, 3)))],
        ),
        Grid(
            "reshaped-rhs",
            [Cross(fused, _only_rhs([(0, 4, 4), (3, 4, 4)]))],
            [Cross(fused, _only_rhs([(1, 4, 16), *_VARIED_BLOCKS]))],
        ),
        Grid("images", [_images([(0, 4, 4)])], [_images([(0, 8, 16), (0, 16, 8)])]),
        Grid(
            "matmul-float",
            [_native(data.TINY_MATMUL + data.SMALL_MATMUL, [(3, 4, 2)])],
            [_native(data.LARGE_MATMUL, [(1, 1, 1), *_VARIED_BLOCKS])],
        ),
        _planes(),
        _unforced(),
    )
