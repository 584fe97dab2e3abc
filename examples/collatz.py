"""A divergent loop: each lane counts the Collatz steps that take its number to 1."""

import roc_kgraph

k = roc_kgraph.Command("collatz")
start = k.tensor("start", "u32", "N")
steps = k.tensor("steps", "i32", "N")
with k.lanes(start.shape[0]) as i:
    x, count = k.var(start[i]), k.var(0)
    with k.while_(lambda: x > 1):
        with k.if_(x % 2 == 0):
            x.set(x // 2)
        with k.else_():
            x.set(3 * x + 1)
        count += 1
    steps[i] = count
