"""The CUDA driver, and device memory for callers whose arrays bring no allocator. It knows nothing of kernels."""
