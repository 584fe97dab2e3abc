"""Matrix products. A wave puts A and B in shared memory, and each thread then sums the results of its own lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from roc_isa.semantics.ir import Contraction, Node
from roc_nvidia.ptx.lanewise import apply
from roc_nvidia.ptx.warp import Warp
from roc_nvidia.records import LDS_OFFSET, WARP
from roc_vm.extending import Var

_QUIET_NAN = {"float": 0x7FC0_0000, "double": 0x7FF8 << 48}
_SIZES = {"float": 4, "double": 8}


class _Method(NamedTuple):
    """How a sum grows: `step` is given the terms of A, those of B, and the sum so far."""

    a_terms: Sequence[int]
    b_terms: Sequence[int]
    step: Callable[[list[Var]], Var]


def _layout(node: Node) -> Contraction:
    layout: Contraction = node.attr.layout if node.op == "fold" else node.attr
    return layout


def staging_bytes(node: Node, lanes: int) -> int:
    """Return the shared memory that each wave needs for a product."""
    return sum(_layout(node).lengths) * lanes * (8 if node.result_types()[0] == "f64" else 4)


def product(warp: Warp, node: Node, factors: Sequence[Var], sums: Sequence[Var], ordinary: Var | None) -> list[Var]:
    """Return the results of a `contract` or a `fold`. Each list has a thread's lanes of one value after another."""
    type, layout = sums[0].type, _layout(node)
    start = warp.shared + LDS_OFFSET + warp.field("lds_bytes") + warp.wave * warp.field("staging_bytes")
    staging = warp.value("ptr addrspace(3)", f"inttoptr {start} to ptr addrspace(3)")
    staging, totals = warp.value("ptr", f"addrspacecast {staging} to ptr"), warp.stack(_SIZES[type] * len(sums))
    _sync(warp)
    for index, factor in enumerate(factors):
        warp.set_element(staging, warp.lane + WARP * index, factor)
    for index, total in enumerate(sums):
        warp.set_element(totals, warp.i32(index), total)
    _sync(warp)
    if ordinary is None:
        _accumulate(warp, layout, _Method([0], [0], lambda x: x[0].intrinsic("fma", *x[1:])), staging, totals, type)
    else:
        terms = node.attr.a_terms, node.attr.b_terms
        with warp.when(ordinary):
            method = _Method(*terms, lambda x: apply(warp, node.attr.shortcut, x, without_nans=True))
            _accumulate(warp, layout, method, staging, totals, type)
        with warp.when(~ordinary, rare=True):
            _accumulate(warp, layout, _Method(*terms, lambda x: apply(warp, node.attr.step, x)), staging, totals, type)
    results = [warp.element(totals, type, warp.i32(index)) for index in range(len(sums))]
    if ordinary is None:
        return [each.compare("uno", each, "fcmp").select(_QUIET_NAN[type], each) for each in results]
    return results


def _sync(warp: Warp) -> None:
    warp.intrinsic("void", "nvvm.bar.warp.sync", warp.i32(-1))


def _accumulate(warp: Warp, layout: Contraction, method: _Method, staging: Var, totals: Var, type: str) -> None:
    lanes = len(layout.a_index[0])
    a_index = warp.table("i32", [index for row in layout.a_index for index in row])
    b_index = warp.table("i32", [index + layout.a_count * lanes for row in layout.b_index for index in row])
    a_step, b_step = warp.table("i32", layout.a_step), warp.table("i32", layout.b_step)
    count = len(layout.a_index) * lanes // WARP
    together = 2 - count % 2  # Two sums at once hide each other's latency.
    with warp.count(count, together) as (number, _):
        pair = [number.resize("i32") + each for each in range(together)]
        starts = [[warp.element(x, "i32", each * WARP + warp.lane) for x in (a_index, b_index)] for each in pair]
        running = [warp.variable(warp.element(totals, type, each)) for each in pair]
        with warp.count(len(layout.a_step)) as (k, _):
            for (a_start, b_start), total in zip(starts, running, strict=True):
                a, b = a_start + warp.element(a_step, "i32", k), b_start + warp.element(b_step, "i32", k)
                places = [*(a + term for term in method.a_terms), *(b + term for term in method.b_terms)]
                total.set(method.step([*(warp.element(staging, type, place) for place in places), total.get()]))
        for each, total in zip(pair, running, strict=True):
            warp.set_element(totals, each, total.get())
