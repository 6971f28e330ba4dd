"""Fused CPU kernels. They stand in for plain torch where they can, and `CAVVY_KERNELS=0` stops them.

`source/` holds the kernels, which numba compiles once; `native` caches and loads the machine code.
The other modules check tensors and hand their addresses over.
"""
