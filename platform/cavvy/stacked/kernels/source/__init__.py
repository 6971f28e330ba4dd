"""What numba compiles. These modules are imported only when there is no cached machine code.

The kernels take bare addresses, check nothing and allocate nothing. Vectors are explicit and
fastmath is off, so the order of every sum is the one written here, whatever the alignment.
"""
