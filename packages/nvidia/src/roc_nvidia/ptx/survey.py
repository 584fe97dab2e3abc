"""Finds all the code that a kernel can reach, and what it needs of the GPU."""

from __future__ import annotations

from collections.abc import Iterable

from roc_isa.semantics import File, Slot, Space, Stop
from roc_isa.semantics.ir import FILE_SIZES, Node, Register, in_order
from roc_nvidia.errors import NeedsCpu
from roc_nvidia.ptx.matrix import staging_bytes
from roc_nvidia.records import WARP
from roc_vm.extending import START, Block, Location, Tracer, units

MAX_INSTRUCTIONS = 30_000
_MOST_INLINE_ACCESSES = 300


class Survey:
    """A kernel's blocks, with only the operations and writes that matter."""

    def __init__(self, tracer: Tracer) -> None:
        self.lanes = tracer.lanes
        self.start = Location(START, tracer.abi.mode(tracer.info.descriptor))
        self.blocks: dict[Location, Block] = {}
        instructions = 0
        for unit in units(tracer):
            self.blocks = unit.blocks | self.blocks
            if (instructions := instructions + unit.instructions) > MAX_INSTRUCTIONS:
                raise NeedsCpu(f"it can reach more than {MAX_INSTRUCTIONS} instructions")
        self.writes = self._writes_that_matter()
        self.nodes = {
            at: in_order([*block.trace.roots(), *self.writes[at].values()]) for at, block in self.blocks.items()
        }
        nodes = [node for each in self.nodes.values() for node in each]
        written = {register for each in self.writes.values() for register in each}
        self.used = written | {node.attr for node in nodes if node.op == "get"}
        self.used |= {(File.SCALAR, slot) for slot in (Slot.MODE, Slot.SIGNALS, Slot.WAITS)}
        indexed = {node.attr for node in nodes if node.op in ("get_indexed", "put_indexed")}
        self.shared = {index for file, index in (self.used if File.GROUP in indexed else written) if file is File.GROUP}
        """The workgroup's registers that change, and that the waves must therefore share."""
        if File.GROUP in indexed:
            self.shared |= set(range(FILE_SIZES[File.GROUP]))
        highest = max((index for file, index in self.used if file is File.VECTOR), default=0)
        sizes = {
            File.SCALAR: FILE_SIZES[File.SCALAR],
            File.VECTOR: max(highest + 1, tracer.info.descriptor.next_free_vgpr),
        }
        self.arrays = {file: size for file, size in sizes.items() if file in indexed}
        """The size of each of the wave's files that is indexed at run time."""
        polls = any((File.SCALAR, Slot.POLLED) in block.trace.writes for block in self.blocks.values())
        self.communicates = polls or any(map(_observes_others, nodes))
        """Whether a workgroup may be able to see in which order another's stores happen."""
        self.staging_bytes = _staging_bytes(nodes, self.lanes)
        accesses = sum(node.op in ("load", "store") for node in nodes) * self.lanes // WARP
        self.inlines_accesses = accesses <= _MOST_INLINE_ACCESSES and not self.staging_bytes
        """Whether that is worth the time that it takes to compile. Beside matrix products it gains nothing."""
        self.landings = self._landings(tracer)
        """Where a wave may go on when its address or its MODE is computed."""

    def _writes_that_matter(self) -> dict[Location, dict[Register, Node]]:
        """Leave out the workgroup's registers that feed only themselves, such as most counts of arrivals."""
        live = {at: block.live_writes() for at, block in self.blocks.items()}
        observed: set[Register] = set()
        while True:
            writes = {
                at: {key: node for key, node in each.items() if key[0] is not File.GROUP or key in observed}
                for at, each in live.items()
            }
            roots = [root for at, block in self.blocks.items() for root in (*block.trace.roots(), *writes[at].values())]
            nodes = in_order(roots)
            found = {node.attr for node in nodes if node.op == "get" and node.attr[0] is File.GROUP}
            if any(node.op == "get_indexed" and node.attr is File.GROUP for node in nodes):
                return live
            if all(key in writes[at] or key not in found for at, each in live.items() for key in each):
                return writes
            observed |= found

    def _landings(self, tracer: Tracer) -> list[Location]:
        edges = [edge for block in self.blocks.values() for edge in block.edges if edge.stop is not Stop.END]
        offsets = {edge.target for edge in edges if edge.mode is None and isinstance(edge.target, int)}
        if any(isinstance(edge.target, Node) for edge in edges):
            symbols = tracer.image.code_object.symbols.values()
            offsets |= {symbol.address for symbol in symbols if symbol.kind == "function"}
            offsets |= {block.return_point.offset for block in self.blocks.values() if block.return_point}
        return sorted(location for location in self.blocks if location.offset in offsets and location.offset >= 0)


def _observes_others(node: Node) -> bool:
    if node.op == "result" and node["of"].op == "atomic":
        return node["of"].attr.space is Space.GLOBAL
    return node.op == "fence"


def _staging_bytes(nodes: Iterable[Node], lanes: int) -> int:
    nodes = list(nodes)
    own = [staging_bytes(node, lanes) for node in nodes if node.op in ("contract", "fold")]
    callees = {node.attr for node in nodes if node.op == "call"}
    return max([0, *own, *(_staging_bytes(callee.operations, lanes) for callee in callees)])
