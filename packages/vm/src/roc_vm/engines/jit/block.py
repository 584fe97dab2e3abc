"""Writes the IR of one scheduled trace: a basic block of a kernel, or a subroutine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping

from roc_isa.semantics.ir import File, Node, Subroutine
from roc_vm.engines.jit import access, across
from roc_vm.engines.jit.contract import emit_contraction
from roc_vm.engines.jit.lower import TYPES, lower
from roc_vm.engines.jit.patterns import members_table
from roc_vm.engines.jit.stages import Loop, Place, Schedule, Temporary, lane_bytes, split_base
from roc_vm.engines.jit.uniform import fault_if, load_scalar
from roc_vm.native.builder import Builder, Routine, Var, vector


class BlockWriter:
    """Writes a schedule's steps. Uniform values are written when they are first needed."""

    def __init__(
        self,
        builder: Builder,
        schedule: Schedule,
        areas: Mapping[object, Var],
        source: Callable[[Node], Var] | None = None,
        unroll: int = 24,
    ) -> None:
        """`areas` has a pointer for `Temporary` and for each other area. `source` gives uniform `get` and `origin`.

        A loop is written out if that makes no more than `unroll` values.
        """
        self.builder, self.schedule, self.lanes = builder, schedule, schedule.lanes
        self._areas, self._source, self._unroll = areas, source, unroll
        self._uniform: dict[Node, Var] = {}
        self._loaded: dict[Node, list[Var]] = {}
        self.indexed_writes: list[tuple[Var, Var]] = []
        """The pointers and values that the caller stores, once it has read every register that it needs."""

    def write(self) -> None:
        for step in self.schedule.steps:
            if isinstance(step, Loop):
                self._loop(step)
            else:
                self._operation(step)

    def uniform(self, root: Node) -> Var:
        """Return a uniform value whose whole-wave ingredients have been written."""
        values, pending = self._uniform, [root]
        while pending:
            node = pending[-1]
            if node.op == "result":
                values[node] = self._loaded[node.args[0]][node.attr]
            missing = [] if node in values else [arg for arg in node.args if arg not in values]
            if missing:
                pending += missing
            elif pending.pop() not in values:
                values[node] = self._scalar(node, [values[arg] for arg in node.args])
        return values[root]

    def _scalar(self, node: Node, operands: list[Var]) -> Var:
        if node.op == "const":
            return self.builder.constant(TYPES[node.type], node.attr)
        if operands:
            return lower(node, operands)
        assert self._source is not None
        return self._source(node)

    def area(self, place: Place) -> tuple[Var, int]:
        """Return a pointer, and how far from it a place is."""
        area = place.area
        if isinstance(area, Temporary):
            return self._areas[Temporary], area.offset + place.offset
        if isinstance(area, Node):
            return self.builder.table("i8" if area.type == "i1" else TYPES[area.type], area.attr), 0
        return self._areas[area], place.offset

    def _pointer(self, place: Place | None) -> Var:
        if place is None:
            return self.builder.constant("ptr", 0)
        base, offset = self.area(place)
        return base + offset

    # Loops

    def _loop(self, loop: Loop) -> None:
        builder, width = self.builder, min(self.builder.host.chunk, self.lanes)
        computed = [node for node in loop.nodes if self.schedule.computes(loop, node)]
        spread = [arg for node in computed if node.op != "lane_bit" for arg in node.args] + [
            node for node, _ in loop.stores
        ]
        splats = {node: self.uniform(node).splat(width) for node in dict.fromkeys(spread) if not node.varying}
        for node in computed:
            if node.op == "lane_bit":
                self.uniform(node.args[0])
        masks = [builder.constant("i64", 0) for _ in loop.ballots]
        if width == self.lanes or len(loop.nodes) * self.lanes // width <= self._unroll:
            for first in range(0, self.lanes, width):
                bits = _Chunk(self, loop, dict(splats), first, width).write()
                masks = [mask | part << first if first else part for mask, part in zip(masks, bits, strict=True)]
        else:
            before, sums = builder.block, [builder.fresh("i64") for _ in masks]
            with builder.count(self.lanes, width) as (index, latch):
                masks = [builder.value("i64", f"phi i64 [0, %{before}], [{total.ref}, %{latch}]") for total in sums]
                bits = _Chunk(self, loop, splats, index, width).write()
                for total, mask, part in zip(sums, masks, bits, strict=True):
                    builder.emit(f"{total.ref} = or {mask}, {(part << index).ref}")
            masks = sums
        for node, mask in zip(loop.ballots, masks, strict=True):
            self._uniform[node] = mask.resize(node.type)

    # Whole-wave operations

    def _operation(self, node: Node) -> None:
        builder, args = self.builder, node.args
        operands = [self._pointer(place) for place in self.schedule.operands[node]]
        result = self._pointer(self.schedule.homes.get(node))
        whole = vector(self.lanes, "i32")
        match node.op:
            case "load" | "store" | "atomic":
                self._access(node, operands, result)
            case "load_scalar":
                self._loaded[node] = load_scalar(builder, self._areas["group"], node.attr, *map(self.uniform, args))
            case "fault":
                fault_if(builder, self._areas["group"], node.attr, self.uniform(args[0]))
            case "probe":
                uniforms = map(self.uniform, args[sum(node.attr.lists) :])
                node.attr.emit(builder, self._areas["group"], *operands, *uniforms)
            case "fence":
                builder.emit("fence seq_cst")
            case "call":
                builder.call(subroutine(node.attr, self.lanes), *operands, result)
            case "contract":
                emit_contraction(builder, node.attr, TYPES[args[0].type], self.lanes, *operands, result)
            case "read_lane":
                self._uniform[node] = (operands[0] + (self.uniform(args[1]) & self.lanes - 1) * 4).load("i32")
            case "shuffle":
                result.store(operands[0].load(whole).shuffle(node.attr))
            case "permute":
                builder.call(across.permute(self.lanes), *operands, result)
            case "push":
                builder.call(across.push(self.lanes), *operands, self.uniform(args[2]).resize("i64"), result)
            case _:
                self._indexed(node, operands, result)

    def _access(self, node: Node, operands: list[Var], result: Var) -> None:
        (low, high, room, data), args = operands, node.args
        base = self.uniform(args[0])
        if not args[2].varying and args[2].attr != 0:
            base += self.uniform(args[2]).resize("i64") << 32
        buffers = [data] if node.op == "store" else [data, result]
        if node.op == "load":
            members = [(split_base(load)[1], load.attr.offset) for load in self.schedule.batches[node]]
            nearest = min(members)[0]
            base += nearest - members[0][0]
            buffers = [result, members_table(self.builder, [(distance - nearest, site) for distance, site in members])]
        common = self._areas["group"], base, low, high, self.uniform(args[3]), self.uniform(args[4]), room
        routine = access.routine(node.op, node.attr, self.lanes)
        if node.op != "atomic" and node.attr.size <= 4 and len(self.schedule.batches.get(node, ())) <= 1:
            unused = tuple(name for name, pointer in (("high", high), ("room", room)) if pointer.ref == "null")
            routine = access.run_first(routine, node.attr, self.lanes, unused)
        self.builder.call(routine, *common, node.attr.offset, *buffers)

    def _indexed(self, node: Node, operands: list[Var], result: Var) -> None:
        is_vector, whole = node.attr is File.VECTOR, vector(self.lanes, "i32")
        register = self._areas[node.attr] + self.uniform(node.args[0]) * (4 * self.lanes if is_vector else 4)
        if node.op == "put_indexed":
            self.indexed_writes.append((register, operands[0].load(whole) if is_vector else self.uniform(node.args[1])))
        elif is_vector:
            result.store(register.load(whole))
        else:
            self._uniform[node] = register.load("i32")


class _Chunk:
    """One turn of a loop: the lanes from `first` on."""

    def __init__(self, block: BlockWriter, loop: Loop, values: dict[Node, Var], first: Var | int, width: int) -> None:
        self._block, self._loop, self._values, self._first, self._width = block, loop, values, first, width
        self._bases: dict[tuple[str, int], Var] = {}
        self._addresses: dict[Place, Var] = {}

    def write(self) -> list[Var]:
        """Write the body. Return the chunk's bits of each ballot."""
        block, loop, values = self._block, self._loop, self._values
        homes = block.schedule.homes
        stores = defaultdict(list)
        for node, place in loop.stores:
            stores[node].append(place)
        readers = defaultdict(list)
        for node in loop.nodes:
            if not block.schedule.computes(loop, node):
                readers[homes[node]].append(node)
        for node in [*loop.nodes, *(node for node in stores if not node.varying)]:
            if node.op == "lane_bit":
                values[node] = (block.uniform(node.args[0]).resize("i64") >> self._first).lanes(self._width)
            elif node.varying and block.schedule.computes(loop, node):
                values[node] = lower(node, [self._value(arg) for arg in node.args])
            for place in stores.get(node, ()):
                value = self._value(node)
                for reader in readers.get(place, ()):  # Read what this overwrites.
                    self._value(reader)
                self._address(place, node).store(value.resize("i8") if node.type == "i1" else value)
        return [self._value(ballot.args[0]).bits() for ballot in loop.ballots]

    def _value(self, node: Node) -> Var:
        if node not in self._values:
            element = "i8" if node.type == "i1" else TYPES[node.type]
            if node.op == "lanes" and isinstance(self._first, int):
                value = self._block.builder.literal(element, node.attr[self._first :][: self._width])
            else:
                value = self._address(self._block.schedule.homes[node], node).load(vector(self._width, element))
            self._values[node] = value.resize("i1") if node.type == "i1" else value
        return self._values[node]

    def _address(self, place: Place, node: Node) -> Var:
        if place not in self._addresses:
            (base, offset), size = self._block.area(place), lane_bytes(node)
            if isinstance(self._first, int):
                offset += self._first * size
            else:
                base = self._bases.get((base.ref, size)) or self._bases.setdefault(
                    (base.ref, size), base + self._first * size
                )
            self._addresses[place] = base + offset
        return self._addresses[place]


def subroutine(callee: Subroutine, lanes: int) -> Routine:
    """Return the routine that takes a pointer to each group of parameters, and one to room for the results."""

    def body(builder: Builder, *pointers: Var) -> None:
        stride = lanes * lane_bytes(callee.results[0])
        schedule = Schedule(
            [], {Place("results", index * stride): node for index, node in enumerate(callee.results)}, lanes
        )
        areas: dict[object, Var] = {str(index): pointer for index, pointer in enumerate(pointers[:-1])}
        areas |= {"results": pointers[-1], Temporary: builder.stack(schedule.temporary_bytes)}
        BlockWriter(builder, schedule, areas).write()

    return Routine(f"{callee!r}.{lanes}", "void", ("ptr noalias",) * (len(callee.params) + 1), body)
