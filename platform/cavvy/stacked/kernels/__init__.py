"""Fused CPU kernels, which stand in for plain torch where they can unless `CAVVY_KERNELS=0`.

`source/` holds the kernels, which numba compiles once; `native` caches and loads the machine code.
The other modules check tensors and hand their addresses over.
"""
