"""Finds all the code that a kernel can reach, and what it needs of the GPU."""

from __future__ import annotations

import collections
import math

import numpy as np

from roc_isa.semantics import ITEM_ID, File, Slot, Space, Stop
from roc_isa.semantics.build import const, make
from roc_isa.semantics.ir import FILE_SIZES, Node, Register, in_order
from roc_isa.semantics.ops import Flag, having
from roc_nvidia.errors import NeedsCpu
from roc_nvidia.ptx.facts import Fact
from roc_nvidia.ptx.flow import Code, Flow, State, barriers_alternate
from roc_nvidia.ptx.lanewise import DOUBTFUL
from roc_nvidia.ptx.matrix import staging_bytes
from roc_nvidia.ptx.patterns import Pattern
from roc_nvidia.ptx.registers import item_id
from roc_nvidia.records import KERNARG_BYTES, WARP, WINDOWS, Shape
from roc_vm.extending import KERNARG_PADDING, START, Block, Location, Tracer, units

MAX_INSTRUCTIONS = 30_000
_MOST_INLINE_ACCESSES, _MOST_INLINE_WITH_LIBRARY = 1200, 100
_MOST_COMPILED_TWICE, _MOST_COMPILED_TWICE_WITH_PRODUCTS = 2000, 300
"""Counts of float operations. Beside matrix products, the time that the others take hardly matters."""
_ANY_ORIGIN = 1 << 40
_POLLED = File.SCALAR, Slot.POLLED
_FOR_THE_SCHEDULER = {_POLLED, (File.SCALAR, Slot.POLL_SIGNATURE)}


class Survey:
    """A kernel's blocks, simplified for workgroups of one shape."""

    def __init__(self, tracer: Tracer, shape: Shape) -> None:
        self.lanes, self.shape, info = tracer.lanes, shape, tracer.info
        self.start = Location(START, tracer.abi.mode(info.descriptor))
        self.blocks, self.landings = _reachable(tracer, _blocks(tracer), self.start)
        flow = Flow(self.lanes, {arg.offset for arg in info.args if arg.value_kind == "global_buffer"}, self.landings)
        self.codes = flow.simplified(self.blocks, self._writes_that_matter(), self.start, self._first_facts())
        self.landings = [location for location in self.landings if location in self.codes]
        self.barriers_alternate = barriers_alternate(self.blocks, self.codes, self.start, self.landings)

        nodes = [node for code in self.codes.values() for node in code.nodes]
        written = {register for code in self.codes.values() for register in code.writes}
        self.used = written | {node.attr for node in nodes if node.op == "get"}
        self.used |= {(File.SCALAR, slot) for slot in (Slot.MODE, Slot.SIGNALS, Slot.WAITS)}
        self.touched = {register for at in self.codes for register in self.blocks[at].trace.writes}
        """The registers that the kernel's own code writes, if only to use them within a block."""
        self.indexed = indexed = {node.attr for node in nodes if node.op in ("get_indexed", "put_indexed")}
        self.shared = {index for file, index in (self.used if File.GROUP in indexed else written) if file is File.GROUP}
        """The workgroup's registers that change, and that the waves must therefore share."""
        if File.GROUP in indexed:
            self.shared |= set(range(FILE_SIZES[File.GROUP]))
        highest = max((index for file, index in self.used if file is File.VECTOR), default=0)
        sizes = {File.SCALAR: FILE_SIZES[File.SCALAR], File.VECTOR: max(highest + 1, info.descriptor.next_free_vgpr)}
        self.arrays = {file: size for file, size in sizes.items() if file in indexed}
        """The size of each of the wave's files that is indexed at run time."""

        self.polling = {at for at in self.codes if _POLLED in self.blocks[at].trace.writes}
        """The blocks that sleep, or that read memory as other workgroups have left it."""
        self.communicates = bool(self.polling) or any(map(_observes_others, nodes))
        """Whether a workgroup may be able to see in which order another's stores happen."""
        self.talks_to_host = any(arg.value_kind == "hidden_hostcall_buffer" for arg in info.args)
        self.has_atomics = any(node.op == "atomic" for node in nodes)
        self.indexes_scratch = any(map(_indexes_scratch, nodes))
        self.staging_bytes = staging_bytes(nodes, self.lanes)
        self._kernarg_bytes = min(info.descriptor.kernarg_size + KERNARG_PADDING, KERNARG_BYTES)
        self.windows: dict[tuple[int, bool, int], int] = {}
        """The number of each of `Program.windows`."""
        self.window_of: dict[Node, int] = {}
        """The window that an access probably lies in."""
        for code in self.codes.values():
            self._choose_windows(code)
        self.by_call = self._not_worth_inlining([node for node in nodes if node.op in ("load", "store", "atomic")])
        """The accesses that are left to routines, which are slower to run and quicker to compile."""
        most = _MOST_COMPILED_TWICE_WITH_PRODUCTS if self.staging_bytes else _MOST_COMPILED_TWICE
        self.interprets_replays = sum(node.op in DOUBTFUL for node in nodes) > most
        """Whether the exact forms of its float operations would take too long to compile."""

    @property
    def may_wait(self) -> bool:
        """Whether a polling block may lie in a loop, as it does if an edge leads backwards over it."""
        edges = ((at, to) for at, code in self.codes.items() for _, to in code.successors(self.landings))
        return any(to.offset <= each.offset <= at.offset for at, to in edges if to <= at for each in self.polling)

    def kernarg_offset(self, code: Code, load: Node) -> int | None:
        """Return where a scalar load is in `Parameters.kernarg`, if it is sure to lie within that."""
        place, room, size = code.facts[load["address"]].in_kernarg, load["room"], load.attr.size
        if place is None or room.op != "const" or room.attr < size or size % 4 or place.offset % 4:
            return None
        return place.offset if place.offset + size <= self._kernarg_bytes else None

    def _not_worth_inlining(self, accesses: list[Node]) -> set[Node]:
        """Where `printf` or `assert` is used, most accesses are the device library's, and those have no window."""
        halves = self.lanes // WARP
        if len(accesses) * halves > _MOST_INLINE_ACCESSES:
            return set(accesses)
        others = {each for each in accesses if each.attr.space is Space.GLOBAL and each not in self.window_of}
        is_library = self.talks_to_host and self.has_atomics and len(others) * halves > _MOST_INLINE_WITH_LIBRARY
        return others if is_library else set()

    def _choose_windows(self, code: Code) -> None:
        for node in code.nodes:
            if node.op in ("load", "store", "atomic", "load_scalar") and node.attr.space is Space.GLOBAL:
                parts = node.args[:1] if node.op == "load_scalar" else [node["base"], node["low"], node["high"]]
                pointers = {pointer for part in parts for pointer in code.facts[part].pointers}
                if len(pointers) == 1 and (pointer := min(pointers)) + 8 <= self._kernarg_bytes:
                    key = pointer, node.op in ("store", "atomic"), node.attr.size
                    if key in self.windows or len(self.windows) < WINDOWS:
                        self.window_of[node] = self.windows.setdefault(key, len(self.windows))

    def _first_facts(self) -> State:
        if self.shape.block is None or math.prod(self.shape.block) % self.lanes:
            return {}
        every_lane = (1 << self.lanes) - 1
        items = np.arange(math.prod(self.shape.block), dtype=np.uint32).reshape(-1, self.lanes)
        return {
            (File.VECTOR, ITEM_ID): Fact(pattern=Pattern(item_id(items, self.shape.block), is_exact=True)),
            (File.SCALAR, Slot.WAVE_INDEX): Fact(pattern=Pattern(items[:, :1] // self.lanes, is_exact=True)),
            **{(File.SCALAR, Slot.LANES + half): Fact(32, every_lane >> 32 * half & 0xFFFF_FFFF) for half in (0, 1)},
        }

    def _writes_that_matter(self) -> dict[Location, dict[Register, Node]]:
        """Leave out the workgroup's registers that feed only themselves, such as most counts of arrivals."""
        live = {
            at: {key: node for key, node in block.live_writes().items() if key not in _FOR_THE_SCHEDULER}
            for at, block in self.blocks.items()
        }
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


def _blocks(tracer: Tracer) -> dict[Location, Block]:
    blocks: dict[Location, Block] = {}
    instructions = 0
    for unit in units(tracer):
        blocks = unit.blocks | blocks
        if (instructions := instructions + unit.instructions) > MAX_INSTRUCTIONS:
            raise NeedsCpu(f"it can reach more than {MAX_INSTRUCTIONS} instructions")
    return blocks


def _reachable(
    tracer: Tracer, blocks: dict[Location, Block], start: Location
) -> tuple[dict[Location, Block], list[Location]]:
    """Return the blocks that a wave may come to, and the *landings*: those that a computed edge may lead to.

    A jump through the calling convention's return address is taken for a return. Any other whose target
    isn't plain to see may lead to any function.
    """
    by_offset = collections.defaultdict(list)
    for location in blocks:
        by_offset[location.offset].append(location)
    functions = {symbol.address for symbol in tracer.image.code_object.symbols.values() if symbol.kind == "function"}
    found, landings, pending = dict[Location, Block](), set[Location](), [start]
    while pending:
        if (location := pending.pop()) in found:
            continue
        block = found[location] = blocks[location]
        offsets = {block.return_point.offset} if block.return_point else set()
        for edge in block.edges:
            if edge.location:
                pending.append(edge.location)
            elif not isinstance(edge.target, Node):
                offsets |= {edge.target} if edge.stop is not Stop.END and edge.target >= 0 else set()
            elif (callee := _callee(edge.target)) is not None:
                offsets.add(callee)
            elif block.return_point or not (tracer.text(block.trace.traced[-1].offset) or "").endswith("s[30:31]"):
                offsets |= functions
        pending += (new := {each for offset in offsets for each in by_offset[offset]} - landings)
        landings |= new
    return found, sorted(landings)


def _callee(target: Node) -> int | None:
    """Return the offset of a jump's target, if that is computed only from constants and the code's own address."""
    values: dict[Node, Node] = {}
    for node in in_order([target]):
        if node.op in ("const", "origin"):
            values[node] = const("i64", _ANY_ORIGIN) if node.op == "origin" else node
        elif node.op in having(Flag.LANE_WISE):
            values[node] = make(node.op, node.type, *(values[arg] for arg in node.args), attr=node.attr)
        else:
            return None
    return int(values[target].attr) - _ANY_ORIGIN


def _indexes_scratch(node: Node) -> bool:
    is_interleaved = node.op in ("load", "store") and node["pitch"].op == "const" and node["pitch"].attr != 4
    return is_interleaved and node["low"].op not in ("const", "lanes")


def _observes_others(node: Node) -> bool:
    if node.op == "result" and node["of"].op == "atomic":
        return node["of"].attr.space is Space.GLOBAL
    return node.op == "fence"
