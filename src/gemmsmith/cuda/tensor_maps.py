"""The descriptors by which Hopper's copy engine reads an array.

The driver wants them aligned, which the bindings' own objects are not. So its functions are called by address.
"""

from __future__ import annotations

import ctypes
from functools import partial

from gemmsmith.cuda_runtime.driver import checked, cu, entry_point
from gemmsmith.kernels.gpu.runs import TensorMap
from gemmsmith.sizes import round_up

_BYTES = 128
_ANY_ALIGNED_ADDRESS = ctypes.c_void_p(1 << 20)


class Descriptor:
    """Needs a current context."""

    def __init__(self, description: TensorMap):
        self._buffer = ctypes.create_string_buffer(2 * _BYTES)
        self.address = round_up(ctypes.addressof(self._buffer), _BYTES)
        rank, ones = len(description.sizes), (1,) * len(description.sizes)
        status = entry_point("cuTensorMapEncodeTiled")(
            ctypes.c_void_p(self.address),
            int(cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT8),
            rank,
            _ANY_ALIGNED_ADDRESS,
            (ctypes.c_uint64 * rank)(*description.sizes),
            (ctypes.c_uint64 * rank)(*description.strides),
            (ctypes.c_uint32 * rank)(*description.box, *ones[2:]),
            (ctypes.c_uint32 * rank)(*ones),
            int(cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
            int(getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{description.box[0]}B")),
            int(cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B),
            int(cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        )
        checked((cu.CUresult(status),))
        self._replace = partial(
            entry_point("cuTensorMapReplaceAddress", ctypes.c_void_p, ctypes.c_void_p), self.address
        )
        self._target = 0

    def point_at(self, array: int) -> int:
        """Returns the driver's status."""
        if array == self._target:
            return 0
        status: int = self._replace(array)
        self._target = 0 if status else array
        return status
