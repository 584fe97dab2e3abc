"""Writes the IR of a loop over a wave's lanes. Each turn works on a *chunk*: as many lanes as suit the host."""

from __future__ import annotations

from collections import defaultdict

from roc_isa.semantics.ir import Node
from roc_vm.engines.jit.lower import lower
from roc_vm.engines.jit.schedule import LANE_BYTES, Loop, Place
from roc_vm.engines.jit.values import Values, stored_type
from roc_vm.native.builder import Var, vector


def write_loop(values: Values, loop: Loop, unroll_limit: int) -> None:
    """Write a loop. It is unrolled if that makes no more than `unroll_limit` values."""
    builder, lanes = values.builder, values.schedule.lanes
    width = min(builder.host.chunk, lanes)
    splats = _hoist_uniform_values(values, loop, width)
    masks = [builder.constant("i64", 0) for _ in loop.ballots]
    if width == lanes or len(loop.nodes) * lanes // width <= unroll_limit:
        for first in range(0, lanes, width):
            bits = _Chunk(values, loop, dict(splats), first, width).write()
            masks = [mask | part << first if first else part for mask, part in zip(masks, bits, strict=True)]
    else:
        before, masks = builder.block, [builder.fresh("i64") for _ in masks]
        with builder.count(lanes, width) as (index, latch):
            so_far = [builder.value("i64", f"phi i64 [0, %{before}], [{mask.ref}, %{latch}]") for mask in masks]
            bits = _Chunk(values, loop, splats, index, width).write()
            for mask, earlier, part in zip(masks, so_far, bits, strict=True):
                builder.emit(f"{mask.ref} = or {earlier}, {(part << index).ref}")
    for node, mask in zip(loop.ballots, masks, strict=True):
        values.written[node] = mask.resize(node.type)


def _hoist_uniform_values(values: Values, loop: Loop, width: int) -> dict[Node, Var]:
    """Write the uniform values that a loop uses, before it. Return those that it needs as vectors."""
    computed = [node for node in loop.nodes if values.schedule.computes(loop, node)]
    used = [arg for node in computed if node.op != "lane_bit" for arg in node.args] + [node for node, _ in loop.stores]
    splats = {node: values.uniform(node).splat(width) for node in dict.fromkeys(used) if not node.varying}
    for node in computed:
        if node.op == "lane_bit":
            values.uniform(node["mask"])
    return splats


class _Chunk:
    """One turn of a loop: `width` lanes from `first` on, which is a number if the loop is unrolled."""

    def __init__(self, values: Values, loop: Loop, splats: dict[Node, Var], first: Var | int, width: int) -> None:
        self._values, self._loop, self._first, self._width = values, loop, first, width
        self._vectors = splats
        """The chunk's lanes of each value so far."""
        self._bases: dict[tuple[str, int], Var] = {}
        """For an area's pointer and a lane's size, the pointer moved on by `first` lanes."""
        self._addresses: dict[Place, Var] = {}

    def write(self) -> list[Var]:
        """Write the body. Return the chunk's bits of each ballot."""
        loop, schedule, vectors = self._loop, self._values.schedule, self._vectors
        stores = defaultdict(list)
        for node, place in loop.stores:
            stores[node].append(place)
        read_from = defaultdict(list)
        for node in loop.nodes:
            if not schedule.computes(loop, node):
                read_from[schedule.homes[node]].append(node)
        for node in [*loop.nodes, *(node for node in stores if not node.varying)]:
            if node.op == "lane_bit":
                vectors[node] = (self._values.uniform(node["mask"]).resize("i64") >> self._first).lanes(self._width)
            elif node.varying and schedule.computes(loop, node):
                vectors[node] = lower(node, [self._vector(arg) for arg in node.args])
            for place in stores.get(node, ()):
                value = self._vector(node)
                for old in read_from.get(place, ()):  # The loop may still need what the store overwrites.
                    self._vector(old)
                self._address(place, node).store(value.resize("i8") if node.type == "i1" else value)
        return [self._vector(ballot["condition"]).bits() for ballot in loop.ballots]

    def _vector(self, node: Node) -> Var:
        """Return the chunk's lanes of a value, and read them from its home if need be."""
        if node not in self._vectors:
            element = stored_type(node)
            if node.op == "lanes" and isinstance(self._first, int):
                value = self._values.builder.literal(element, node.attr[self._first :][: self._width])
            else:
                value = self._address(self._values.schedule.homes[node], node).load(vector(self._width, element))
            self._vectors[node] = value.resize("i1") if node.type == "i1" else value
        return self._vectors[node]

    def _address(self, place: Place, node: Node) -> Var:
        """Return a pointer to the chunk's lanes of a value in a place."""
        if place not in self._addresses:
            (base, offset), size = self._values.locate(place), LANE_BYTES[node.type]
            if isinstance(self._first, int):
                offset += self._first * size
            else:
                if (base.ref, size) not in self._bases:
                    self._bases[base.ref, size] = base + self._first * size
                base = self._bases[base.ref, size]
            self._addresses[place] = base + offset
        return self._addresses[place]
