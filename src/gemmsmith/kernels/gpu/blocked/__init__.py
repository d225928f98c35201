"""Kernels whose work-items each hold a block in registers. They need no local memory."""
