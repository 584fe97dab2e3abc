"""The control flow of each function, for Graphviz."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from roc_isa.amdgpu.objects import demangle
from roc_isa.analysis.dot import to_dot
from roc_isa.analysis.graph import ControlFlowGraph

if TYPE_CHECKING:
    from roc_cli.listing.regions import Region


def control_flow(regions: Iterable[Region]) -> str:
    """Return one drawing, with a cluster for each function."""
    graphs: dict[str, ControlFlowGraph] = {}
    labels: dict[int, str] = {}
    objects = set()
    for region in regions:
        if region.is_data or not region.data:
            continue
        objects.add(region.code_object and region.code_object.label)
        labels |= {symbol.address: symbol.name for symbol in region.symbols}
        names = {symbol.address: demangle(symbol.name) for symbol in region.functions} or {region.address: "code"}
        ends = [*list(names)[1:], region.address + len(region.data)]
        for (entry, name), end in zip(names.items(), ends, strict=True):
            title = f"{name} ({len(graphs)})" if name in graphs else name
            graphs[title] = ControlFlowGraph.decode(region.decoder, region.data, entry, region.address, end)
    # The addresses of different objects overlap, so a name can't be told from one.
    return to_dot(graphs, labels if len(objects) == 1 else None)
