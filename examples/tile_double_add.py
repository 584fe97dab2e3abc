"""D = (A + A) + (B + B) in tiles of 16 x 8, with a 4 x 2 block for each work-item and A staged through LDS."""

import roc_kgraph

k = roc_kgraph.Command("tile_double_add", tile=(16, 8), sub_tile=(4, 2))
a = k.tensor("a", "f16", "M N", lds=True)
b = k.tensor("b", "f16", "M N")
d = k.tensor("d", "f16", "M N")
d[...] = (a + a) + (b + b)
