"""Exact 8-bit batched matrix multiplication."""
