"""A kernel graph that needs two instructions for each element, or one where the plugin is installed."""

import roc_kgraph

kernel = roc_kgraph.Command("nand")
a, b, d = (kernel.tensor(name, "u32", "N") for name in "abd")
d[...] = ~(a & b)
