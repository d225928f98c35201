"""The arithmetic that gemmsmith promises, in plain NumPy.

This is the oracle that the kernels are tested against, so it shares no code with them and imports
nothing from the rest of the package. It does not check its arguments, and it knows them only by their attributes:

- an operand is an array, or has ``data``, and a ``scale`` and ``zero_point`` that broadcast against it;
- ``requantize`` has ``scale``, ``zero_point``, ``dtype`` and ``rounding``, or is a record of `gemmsmith.stages`,
  known by its class's name and its fields;
- an activation is None, a name, or an object of `gemmsmith.activations`, known by its class's name and its fields.
"""

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")

from .floats import Expected, activated, float_matmul
from .integers import dequantize, finish, matmul, quantize
from .packing import pack_lhs, pack_rhs

__all__ = [
    "Expected",
    "activated",
    "dequantize",
    "finish",
    "float_matmul",
    "matmul",
    "pack_lhs",
    "pack_rhs",
    "quantize",
]
