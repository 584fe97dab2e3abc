"""Draws a kernel graph for Graphviz."""

from enum import Enum

from roc_kgraph.expressions.expression import Expr
from roc_kgraph.graph.coordinates import Access
from roc_kgraph.graph.dataflow import with_data_flow
from roc_kgraph.graph.hypergraph import Edge, Hypergraph, Node, Tag
from roc_kgraph.graph.kernel_graph import KernelGraph
from roc_kgraph.graph.text import set_fields


def to_dot(*graphs: KernelGraph) -> str:
    """Return the control graph and the coordinate graph of each kernel, with dashed lines for its mapper."""
    lines = ["digraph kernel_graph {", "  node [fontname=monospace, fontsize=10]; edge [fontsize=9];"]
    for number, graph in enumerate(map(with_data_flow, graphs)):
        control, coordinates = f"op{number}_", f"dim{number}_"
        lines += _cluster(graph.control, control, graph.name, "box")
        lines += _cluster(graph.coordinates, coordinates, graph.name, "ellipse")
        lines += [
            f"  {control}{tag} -> {coordinates}{coordinate} "
            f"[style=dashed, color=gray, constraint=false, tooltip={_quote(key.__name__)}];"
            for tag in graph.control.nodes
            for key, coordinate in graph.mapper.connections(tag).items()
        ]
    return "\n".join([*lines, "}", ""])


def _cluster(graph: Hypergraph[Tag, Node, Edge], prefix: str, kernel: str, shape: str) -> list[str]:
    lines = [f"subgraph cluster_{prefix} {{", f"  label={_quote(f'{kernel}: {graph.kind} graph')};"]
    for tag, node in graph.nodes.items():
        lines.append(f"  {prefix}{tag} [shape={shape}, label={_quote(graph.label(tag), *_details(node))}];")
    for tag, (edge, sources, targets) in graph.links.items():
        label = _quote(type(edge).__name__, *_details(edge))
        if len(sources) == len(targets) == 1:
            lines.append(f"  {prefix}{sources[0]} -> {prefix}{targets[0]} [label={label}];")
        else:
            lines.append(f"  {prefix}{tag} [shape=plain, label={label}];")
            lines += [f"  {prefix}{source} -> {prefix}{tag} [arrowhead=none];" for source in sources]
            lines += [f"  {prefix}{tag} -> {prefix}{target};" for target in targets]
    return [f"  {line}" for line in (*lines, "}")]


def _details(element: object) -> list[str]:
    return [f"{name}: {_text(name, value)}" for name, value in set_fields(element).items()]


def _text(name: str, value: object) -> str:
    if name in ("runs", "groups") and isinstance(value, tuple):
        return f"{len(value)} of {len(value[0])}" if value else "none"
    if isinstance(value, Access):
        return f"{value.count} at {value.offset.describe(3)}"
    text = value.name if isinstance(value, Enum) else value.describe(3) if isinstance(value, Expr) else str(value)
    return text if len(text) <= 80 else text[:77] + "..."


def _quote(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    printable = ("".join(each if each.isprintable() else " " for each in line) for line in lines)
    return '"' + "\\n".join(line.translate(escapes) for line in printable) + '"'
