"""The generation's matrix shapes, wait counters and compiler patterns: RDNA 4's, and its own."""

import roc_arch_rdna.hazards
import roc_arch_rdna.matrix
import roc_arch_rdna.selection
from roc_isa.amdgpu.analysis.extending import Counter, Queue, Rules, Wait
from roc_isa.amdgpu.extending import Layout, MatrixShape, bits


def matrix_shapes(arch):
    """Lane `i` has row or column `i % 16`. The lower 16 lanes have the first half of `k`, and the first rows of D."""
    m, n, k = bits("m", 16), bits("n", 16), bits("k", 64)
    a, b, d = Layout.of("f16", [*m, k[5]], k), Layout.of("f16", [*n, k[5]], k), Layout.of("f32", [*n, m[3]], m)
    return [*roc_arch_rdna.matrix.shapes(arch), MatrixShape("v_wmma_f32_16x16x64_f16", 16, 16, 64, a, b, d, d)]


def hazards(arch):
    return roc_arch_rdna.hazards.rules(arch) + Rules(
        counters=[Counter("gathercnt", 15)],
        waits=[Wait("s_wait_gathercnt", {"gathercnt": [(0, 16)]})],
        queues=[Queue("a gather", "gathercnt", "GATHER")],
    )


def selection(arch):
    return roc_arch_rdna.selection.selection(arch)
