"""A block-scaled product of fp8 activations and fp4 weights, for gfx950 and gfx1250.

Each run of 32 values along K has a power-of-two scale, and a byte of `b` holds two values.
"""

import roc_kgraph

k = roc_kgraph.Command("gemm_scaled")
a = k.tensor("a", "fp8", "M K")
b = k.tensor("b", "fp4", "N K/2")
a_scale = k.tensor("a_scale", "e8m0", "M K/32")
b_scale = k.tensor("b_scale", "e8m0", "N K/32")
d = k.tensor("d", "f32", "M N")
d[...] = roc_kgraph.matmul(a, b.T, a_scale, b_scale.T)
