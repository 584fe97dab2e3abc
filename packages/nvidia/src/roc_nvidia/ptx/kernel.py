"""Writes a kernel as one CUDA kernel, in which a block is a workgroup and a warp is a wave."""

from __future__ import annotations

import itertools

from roc_isa.semantics import File, Slot, Space, Stop
from roc_isa.semantics.ir import Node
from roc_nvidia.ptx import access
from roc_nvidia.ptx.atomics import PART_OUTSIDE, atomic
from roc_nvidia.ptx.halting import Fuel, blame, exit_if_halted, halt_if, poll
from roc_nvidia.ptx.ranges import hint_offset
from roc_nvidia.ptx.registers import Registers
from roc_nvidia.ptx.survey import Survey
from roc_nvidia.ptx.values import Values
from roc_nvidia.ptx.warp import Warp
from roc_nvidia.records import ENTRY, Halt
from roc_vm.extending import MASKED_OFFSETS, Block, Cause, Edge, Var

_MOST_RETRIES = 1 << 21
_BLOCKS_PER_POLL = 256
"""One block in so many looks at the stop flag as it starts, so that a grid with no loops can be stopped too."""


class KernelWriter:
    """The kernel's parameters are the `Launch`, and the place in the grid of the first block's workgroup."""

    def __init__(self, survey: Survey) -> None:
        self.reasons = {PART_OUTSIDE: 0}
        """The numbers of the texts that a `Report` may refer to."""
        self.warp = warp = Warp(ENTRY, "void", ["i32"] * 3, {})
        self._survey, self._accesses = survey, itertools.count()
        self._labels = {location: warp.label() for location in survey.blocks}
        self._fuel, self._landing = Fuel(warp), warp.label()
        self._destination, self._source = warp.variable(warp.constant("i64", 0)), warp.variable(warp.i32(0))
        self._retries = warp.variable(warp.i32(0))
        self._registers = Registers(warp, survey.lanes, survey.used, survey.arrays, survey.shared)

    def write(self) -> None:
        warp, survey = self.warp, self._survey
        exit_if_halted(warp)
        with warp.when(warp.special("ctaid.x") % _BLOCKS_PER_POLL == _BLOCKS_PER_POLL - 1, rare=True):
            poll(warp, warp.i32(-1))
        self._registers.start_wave(warp.params[1:], survey.start.mode)
        warp.goto(self._labels[survey.start])
        for location, block in sorted(survey.blocks.items()):
            warp.begin(self._labels[location])
            self._block(block)
        warp.begin(self._landing)
        cases = " ".join(f"i64 {location.key}, label %{self._labels[location]}" for location in survey.landings)
        warp.end(f"switch {self._destination.get()}, label %{(unknown := warp.label())} [{cases}]")
        warp.begin(unknown)
        self._leave_to_cpu(
            warp.constant("i1", 1), "a computed address or MODE leads to unforeseen code", self._source.get()
        )

    def _reason(self, text: str) -> int:
        return self.reasons.setdefault(text, len(self.reasons))

    def _leave_to_cpu(self, condition: Var, reason: str, offset: Var) -> None:
        halt_if(self.warp, condition, Halt.NEEDS_CPU, blame(self.warp, 0, self._reason(reason))._replace(offset=offset))

    def _block(self, block: Block) -> None:
        warp, registers, location = self.warp, self._registers, block.location
        values, nodes = Values(warp, self._survey.lanes), self._survey.nodes[location]
        self._holds_lock = False
        self._polls = (File.SCALAR, Slot.POLLED) in block.trace.writes
        self._has_results = {node["of"] for node in nodes if node.op == "result"}
        writes: list[tuple[File, int | Var, Node]] = []
        for node in nodes:
            if node.op in ("get", "get_indexed", "put_indexed"):
                file, index = (
                    (node.attr[0], int(node.attr[1])) if node.op == "get" else self._indexed(node, values, block)
                )
                if node.op == "put_indexed":
                    writes.append((file, index, node["value"]))
                else:
                    self._lock_for(file, index, block)
                    values.known[node] = registers.get(file, index)
            else:
                self._operation(node, values)
        writes += [(file, int(index), node) for (file, index), node in self._survey.writes[location].items()]
        for file, index, node in writes:
            self._lock_for(file, index, block)
            registers.set(file, index, values.spread(node))
        if self._holds_lock:
            registers.unlock()
        self._fuel.burn(block.cost + 1)
        if len(block.edges) == 2:
            with warp.when(warp.any(values.uniform(block.condition))):  # The vote keeps a race from splitting the warp.
                self._follow(block, block.edges[0], values)
        self._follow(block, block.edges[-1], values)

    def _lock_for(self, file: File, index: int | Var, block: Block) -> None:
        if self._registers.is_shared(file, index) and not self._holds_lock:
            self._registers.lock(self._fuel, block.location.offset)
            self._holds_lock = True

    def _indexed(self, node: Node, values: Values, block: Block) -> tuple[File, int | Var]:
        index = values.uniform(node["index"])
        if size := self._survey.arrays.get(node.attr):
            offset = self.warp.i32(block.location.offset)
            self._leave_to_cpu(index >= size, "it indexes a register that it didn't ask for", offset)
        return node.attr, index

    def _operation(self, node: Node, values: Values) -> None:
        warp = self.warp
        match node.op:
            case "origin":
                values.known[node] = [warp.field("origin")]
            case "load" | "store" | "atomic":
                hint = warp.i32(hint_offset(next(self._accesses), writing=node.op != "load"))
                halves = [self._access(node, values, half, hint) for half in values.halves]
                values.known[node] = [value for result in zip(*halves, strict=True) for value in result]
            case "load_scalar":
                hint = warp.i32(hint_offset(next(self._accesses), writing=False))
                address, room = values.uniform(node["address"]), values.uniform(node["room"])
                values.known[node] = access.load_scalar(warp, node.attr, address, room, hint, self._polls)
            case "fence":
                self._fence()
            case "fault":
                mask, blamed = (
                    values.uniform(node["mask"]),
                    blame(warp, node.attr.offset, self._reason(node.attr.reason)),
                )
                lane = (mask == -1).select(-1, mask.intrinsic("cttz", flag="false").resize("i32"))
                halt_if(warp, mask != 0, Cause.INSTRUCTION, blamed._replace(lane=lane))
            case _:
                values.compute(node)

    def _fence(self) -> None:
        self.warp.ptx([], "fence.acq_rel.gpu")
        self.warp.sync()

    def _access(self, node: Node, values: Values, half: int, hint: Var) -> list[Var]:
        low, high = (values.half(node[name], half).resize("i64") for name in ("low", "high"))
        where = access.Where(
            address=values.uniform(node["base"]) + (high << 32 | low),
            active=values.lane_bit(values.uniform(node["mask"]), half),
            pitch=values.uniform(node["pitch"]),
            room=values.half(node["room"], half),
            lane=values.lane(half),
            offset=self.warp.i32(node.attr.offset),
            hint=hint,
        )
        if node.attr.in_buffer:
            self._halt_if_dropped(node, where, values.uniform(node["base"]), values.half(node["low"], half))
        data = [] if node.op == "load" else [values.half(each, half) for each in node.operands("data")]
        is_public = node.attr.space is Space.GLOBAL and not where.is_interleaved
        if node.op != "load" and is_public and self._survey.communicates:
            self._fence()  # An AMD GPU orders its stores by waiting for them, and traces leave waits out.
        if node.op == "atomic":
            return [atomic(self.warp, node.attr, where, data, node in self._has_results)]
        move = access.move if self._survey.inlines_accesses else access.move_by_call
        return move(self.warp, node.attr, where, data, self._polls)

    def _halt_if_dropped(self, node: Node, where: access.Where, base: Var, low: Var) -> None:
        """With `strict_buffers`, a lane that fails a descriptor's range check faults, unless it is masked."""
        is_masked = low - MASKED_OFFSETS.start < len(MASKED_OFFSETS)
        drops = where.active & (where.room < node.attr.size) & ~is_masked & (self.warp.field("strict_buffers") != 0)
        blamed = where.blame(node.attr.size)._replace(address=base + low.cast("sext", "i64"))
        halt_if(self.warp, drops, Cause.PAST_DESCRIPTOR, blamed)

    def _follow(self, block: Block, edge: Edge, values: Values) -> None:
        warp, registers = self.warp, self._registers
        if edge.stop is Stop.END:
            warp.ret()
            return
        source = warp.i32(block.trace.traced[-1].offset)
        if edge.stop is Stop.BLOCKED:  # Only the CPU can tell a long wait from a deadlock.
            self._leave_to_cpu(self._retries.add(1) > _MOST_RETRIES, "a wave waits very long at a barrier", source)
        elif block.edges[0].stop is Stop.BLOCKED:
            self._retries.set(0)
        if edge.stop is Stop.BARRIER:
            (signals,), (waits,) = (registers.get(File.SCALAR, slot) for slot in (Slot.SIGNALS, Slot.WAITS))
            self._leave_to_cpu(signals != waits, "a wave's barrier signals and waits don't alternate", source)
            warp.ptx([], "barrier.sync 0")
        if edge.location and edge.location.offset > block.location.offset:
            warp.goto(self._labels[edge.location])
            return
        self._fuel.poll_if_empty(source)  # Every loop has an edge that leads backwards, or one that is computed.
        if edge.location:
            warp.goto(self._labels[edge.location])
            return
        if isinstance(edge.target, Node):
            target = (values.uniform(edge.target) - warp.field("origin")).min(0xFFFF_FFFF).resize("i32")
        else:
            target = warp.i32(edge.target)
        mode = registers.get(File.SCALAR, Slot.MODE)[0] if edge.mode is None else warp.i32(edge.mode)
        low, high = (warp.from_thread(each, warp.i32(0)).resize("i64") for each in (target, mode))
        self._destination.set(high << 32 | low)
        self._source.set(source)
        warp.goto(self._landing)
