"""The CUDA backend: launchers here, kernels in kernels/. CuPy is imported on first use."""
