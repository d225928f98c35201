"""The sizes in the Arm Compute Library's test datasets. A `Shape` is M, N, K and then the batch."""

from gemmsmith.conformance.cases import Shape

TINY_MATMUL = Shape(1, 1, 1), Shape(2, 2, 2)
SMALL_MATMUL = Shape(4, 2, 3, (2, 2)), Shape(6, 5, 9), Shape(1, 23, 31), Shape(4, 16, 8, (2,)), Shape(2, 17, 32)
LARGE_MATMUL = Shape(13, 33, 21, (2, 3)), Shape(12, 21, 38, (5, 1)), Shape(38, 21, 45, (2, 3))
HIGH_DIMENSIONAL_MATMUL = (Shape(5, 5, 5, (2, 2, 2, 2)),)

# The shapes of single operands: (rows, columns), and (planes, rows, columns).
SMALL_RESHAPE_2D = ((72, 63),)
LARGE_RESHAPE_2D = (27, 16), (171, 533), (612, 345)
SMALL_RESHAPE_3D = ((8, 9, 63),)
LARGE_RESHAPE_3D = (9, 3, 16), (9, 19, 533), (18, 34, 345)

LEGACY = tuple(Shape(m, n, 23, (z,)) for m, n in ((1, 1), (16, 16), (37, 51), (1, 1003)) for z in (1, 2))
LEGACY_3D = tuple(Shape(5, n, 23, (z,), planes=7) for n in (51, 1003) for z in (1, 2))
RESHAPED = tuple(Shape(37, 51, 23, (z,)) for z in (1, 2))
# ACL's own planes for this test are not known. These are the legacy test's.
RESHAPED_3D = tuple(Shape(5, 51, 23, (z,), planes=7) for z in (1, 2))

# With the offsets of A and B.
SMALL_LOWP = {
    Shape(1, 43, 21): (0, 0),
    Shape(13, 33, 21): (0, 0),
    Shape(3, 72, 31): (-2, 13),
    Shape(13, 33, 52): (0, 4),
    Shape(26, 33, 52): (-2, 0),
    Shape(27, 23, 31): (5, 13),
    Shape(43, 21, 38): (-3, -2),
    Shape(72, 17, 32): (-9, 1),
}
FUSED_BATCHED = (
    Shape(3, 2, 4),
    Shape(15, 7, 12),
    Shape(17, 36, 59),
    Shape(4, 5, 2, (3,)),
    Shape(7, 29, 15, (3,)),
    Shape(17, 5, 56, (32,)),
    Shape(256, 19, 13, (32,)),
)
FUSED_SMALL = (
    Shape(13, 1, 21),
    Shape(13, 33, 52),
    Shape(27, 23, 31),
    Shape(72, 16, 32),
    Shape(1, 43, 21),
    Shape(3, 72, 31),
    Shape(72, 17, 32),
)
FUSED_LARGE = (
    Shape(429, 871, 923),
    Shape(513, 784, 873),
    Shape(973, 783, 1021),
    Shape(1011, 623, 941),
    Shape(1023, 213, 681),
)
FUSED_3D = tuple(
    Shape(rows, n, k, (z,), planes, shares_b=True)
    for z, planes, rows, k, n in (
        (33, 203, 7, 21, 34),
        (55, 102, 1, 31, 23),
        (77, 300, 4, 38, 21),
        (99, 103, 1, 32, 17),
        (111, 200, 8, 16, 8),
        (113, 200, 8, 16, 8),
    )
)
FUSED_INT8_DOWN = Shape(1, 1, 21), Shape(3, 72, 31), Shape(26, 33, 52), Shape(43, 21, 38)
FUSED_INT8_FIXED_POINT = Shape(13, 33, 21), Shape(26, 33, 52), Shape(43, 21, 38), Shape(72, 17, 32)
