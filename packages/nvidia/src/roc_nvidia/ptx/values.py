"""The pure operations of a trace. A warp is a wave, so in wave64 thread `t` holds the lanes `t` and `t + 32`."""

from __future__ import annotations

from collections.abc import Sequence

from roc_isa.semantics.ir import Node, Subroutine
from roc_nvidia.ptx.lanewise import lanewise, table_entry
from roc_nvidia.ptx.matrix import product
from roc_nvidia.ptx.warp import Warp, struct
from roc_nvidia.records import WARP
from roc_vm.extending import TYPES, Var

_INLINE_LIMIT = 30


class Values:
    """The values of nodes so far. A varying one has a `Var` for each of a thread's lanes, and a uniform one has one."""

    def __init__(self, warp: Warp, lanes: int) -> None:
        self.warp, self.lanes, self.halves = warp, lanes, range(lanes // WARP)
        self.known: dict[Node, list[Var]] = {}
        """For an operation with several results, it has one after another."""

    def uniform(self, node: Node) -> Var:
        return self.known[node][0]

    def spread(self, *nodes: Node) -> list[Var]:
        """Return each node's value in each of the thread's lanes."""
        return [self.half(node, half) for node in nodes for half in self.halves]

    def half(self, node: Node, half: int) -> Var:
        return self.known[node][half % len(self.known[node])]

    def lane(self, half: int) -> Var:
        return self.warp.lane + WARP * half

    def lane_bit(self, mask: Var, half: int) -> Var:
        return (mask >> WARP * half).resize("i32") & self.warp.i32(1) << self.warp.lane != 0

    def compute(self, node: Node) -> None:
        """Write a pure node, whose operands are known."""
        self.known[node] = self._compute(node)

    def _compute(self, node: Node) -> list[Var]:
        warp, halves = self.warp, self.halves
        match node.op:
            case "lanes":
                return [self._per_lane(node, half) for half in halves]
            case "result":
                count = len(halves) if node["of"].varying else 1
                return self.known[node["of"]][node.attr * count :][:count]
            case "lane_bit":
                return [self._bit_of(node["mask"], half) for half in halves]
            case "ballot":
                low, *high = (warp.ballot(each).resize(node.type) for each in self.spread(node["condition"]))
                return [high[0] << WARP | low if high else low]
            case "read_lane":
                return [self._from_lane(node["value"], self.uniform(node["lane"]))]
            case "shuffle":
                sources = Node("lanes", "i32", (), node.attr, True)
                return [self._from_lane(node["value"], self._per_lane(sources, half)) for half in halves]
            case "permute":
                return [self._from_lane(node["value"], source) for source in self.spread(node["source"])]
            case "push":
                return self._push(node)
            case "contract" | "fold":
                factors, sums = self.spread(*node.operands("a"), *node.operands("b")), self.spread(*node.operands("c"))
                return product(warp, node, factors, sums, self.uniform(node["ordinary"]) if node.op == "fold" else None)
            case "call":
                return self._call(node.attr, self.spread(*node.args))
        wanted = halves if node.varying else [0]
        return [lanewise(warp, node, [self.half(arg, half) for arg in node.args]) for half in wanted]

    def _bit_of(self, mask: Node, half: int) -> Var:
        return self.half(mask["condition"], half) if mask.op == "ballot" else self.lane_bit(self.uniform(mask), half)

    def _per_lane(self, node: Node, half: int) -> Var:
        first, step = node.attr[0], node.attr[1] - node.attr[0]
        if node.type in ("i32", "i64") and all(bits == first + step * lane for lane, bits in enumerate(node.attr)):
            return (self.lane(half).resize(node.type) * int(step)).binary("add", first)
        return table_entry(self.warp, node, self.lane(half))

    def _from_lane(self, value: Node, source: Var) -> Var:
        halves = [self.warp.from_thread(each, source) for each in self.known[value]]
        return (source & WARP).compare("eq", 0).select(*halves) if len(halves) > 1 else halves[0]

    def _push(self, node: Node) -> list[Var]:
        warp = self.warp
        results = [warp.variable(warp.i32(0)) for _ in self.halves]
        with warp.each_bit(self.uniform(node["mask"])) as (sender, _):
            value, target = (self._from_lane(node[name], sender.resize("i32")) for name in ("value", "target"))
            for half, result in enumerate(results):
                result.set((target & self.lanes - 1 == self.lane(half)).select(value, result.get()))
        return [result.get() for result in results]

    def _call(self, callee: Subroutine, arguments: Sequence[Var]) -> list[Var]:
        def results(warp: Warp, params: Sequence[Var]) -> list[Var]:
            inner, count = Values(warp, self.lanes), len(self.halves)
            inner.known = {param: list(params[count * at :][:count]) for at, param in enumerate(callee.parameters)}
            for node in callee.operations:
                if node.op != "param":
                    inner.compute(node)
            return inner.spread(*callee.results)

        def body(warp: Warp, *params: Var) -> None:
            warp.ret(warp.pack(results(warp, params)))

        if len(callee.operations) <= _INLINE_LIMIT and all(node.type != "void" for node in callee.operations):
            return results(self.warp, arguments)
        types = [TYPES[result.type] for result in callee.results for _ in self.halves]
        return self.warp.unpack(self.warp.outline(f"call.{callee.digest}", struct(types), body, *arguments), types)
