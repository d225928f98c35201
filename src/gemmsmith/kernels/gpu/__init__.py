"""Generators of C source for GPUs. A `Dialect` holds all that is particular to one language."""
