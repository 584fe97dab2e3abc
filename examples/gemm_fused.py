"""A linear layer in one kernel: a product with transposed weights, a bias, GELU and a conversion."""

import roc_kgraph

k = roc_kgraph.Command("gemm_fused", tile=(64, 64))
x = k.tensor("x", "f16", "M K")
weights = k.tensor("weights", "f16", "N K")
bias = k.tensor("bias", "f32", "N")
y = k.tensor("y", "f16", "M N")
y[...] = roc_kgraph.gelu(x @ weights.T + bias).astype("f16")
