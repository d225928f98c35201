"""Generators of LLVM IR for CPUs."""
