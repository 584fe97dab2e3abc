"""A plain matrix product: f16 operands, added up in f32."""

import roc_kgraph

k = roc_kgraph.Command("gemm")
a = k.tensor("a", "f16", "M K")
b = k.tensor("b", "f16", "K N")
d = k.tensor("d", "f32", "M N")
d[...] = a @ b
