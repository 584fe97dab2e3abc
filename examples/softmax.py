"""The softmax of each row of a matrix."""

import roc_kgraph

k = roc_kgraph.Command("softmax")
x = k.tensor("x", "f32", "M N")
y = k.tensor("y", "f32", "M N")
e = roc_kgraph.exp(x - x.max(axis=1, keepdims=True))
y[...] = e / e.sum(axis=1, keepdims=True)
