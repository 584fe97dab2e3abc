"""Writes control-flow graphs in Graphviz's language."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roc_isa.analysis.graph import Block, ControlFlowGraph

# Graphviz reads backslash escapes and HTML entities even inside a quoted label.
_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;", **{code: f"\\\\x{code:02x}" for code in range(32)}}
# Its scanner refuses a quoted string of more than 16,384 bytes, and `+` joins shorter ones.
_PIECE = 2000


def to_dot(functions: Mapping[str, ControlFlowGraph], labels: Mapping[int, str] | None = None) -> str:
    """Return one drawing with a cluster for each function, by name. `labels` names addresses."""
    lines = ["digraph {", '  node [shape=box, fontname="monospace"];']
    for number, (name, graph) in enumerate(functions.items()):
        lines += [f"  subgraph cluster_{number} {{", f"    label={_quote(name)};"]
        lines += (f"    {line};" for line in _statements(graph, f"f{number}", labels or {}))
        lines.append("  }")
    return "\n".join([*lines, "}", ""])


def _statements(graph: ControlFlowGraph, prefix: str, labels: Mapping[int, str]) -> Iterator[str]:
    for block in graph.blocks:
        text = " +\n      ".join(_quote(line, end="\\l") for line in _lines(block, labels))
        yield f"{prefix}_{block.start:x} [label={text}]"
    for block in graph.blocks:
        for number, successor in enumerate(block.successors):
            yield f"{prefix}_{block.start:x} -> {prefix}_{successor.start:x}" + (' [label="taken"]' if number else "")


def _lines(block: Block, labels: Mapping[int, str]) -> Iterator[str]:
    yield f"{labels.get(block.start, hex(block.start))}:"
    yield from (f"  {inst}" for inst in block.instructions)
    if block.callee is not None:
        yield f"  ; calls {labels.get(block.callee, hex(block.callee))}"


def _quote(text: str, end: str = "") -> str:
    pieces = (text[start : start + _PIECE].translate(_ESCAPES) for start in range(0, len(text), _PIECE))
    return '"' + '" + "'.join(pieces) + end + '"'
