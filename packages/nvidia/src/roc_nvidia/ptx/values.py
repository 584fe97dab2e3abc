"""The pure operations of a trace. A warp is a wave, so in wave64 thread `t` holds the lanes `t` and `t + 32`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from roc_isa.semantics.ir import Node, Subroutine
from roc_isa.semantics.ops import Flag, having
from roc_nvidia.ptx.lanewise import attempt, lanewise, table_entry
from roc_nvidia.ptx.matrix import product, stash_for_sums, sums_of
from roc_nvidia.ptx.replay import Replayer
from roc_nvidia.ptx.stretches import Stretch, grouped
from roc_nvidia.ptx.warp import Warp, number_in, packed
from roc_nvidia.records import WARP
from roc_vm.extending import TYPES, Var

_IMPURE = having(Flag.EFFECT) | {"get", "get_indexed", "origin", "param"}
_INLINE_LIMIT = 30
_ALL = (1 << WARP) - 1


class Values:
    """The values of nodes so far. A varying one has a `Var` for each of a thread's lanes, and a uniform one has one."""

    def __init__(self, warp: Warp, lanes: int, replayer: Replayer) -> None:
        self.warp, self.lanes, self.halves, self._replayer = warp, lanes, range(lanes // WARP), replayer
        self.known: dict[Node, list[Var]] = {}
        """For an operation with several results, it has one after another."""
        self._last_call: Node | None = None
        """It is None once a product has been written since."""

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
        if (bits := number_in(mask)) is not None and (bits := bits >> WARP * half & _ALL) in (0, _ALL):
            return self.warp.constant("i1", bool(bits))
        return (mask >> WARP * half).resize("i32") & self.warp.i32(1) << self.warp.lane != 0

    def write(self, nodes: Sequence[Node], results: Sequence[Node], other: Callable[[Node], None]) -> None:
        """Write nodes, of which `results` are needed afterwards. `other` takes those that aren't pure."""
        for each in grouped(nodes, results):
            if isinstance(each, Stretch):
                self._stretch(each)
            elif each.op in _IMPURE:
                other(each)
            else:
                self.known[each] = self._compute(each)

    def _stretch(self, stretch: Stretch) -> None:
        warp, callee = self.warp, stretch.callee
        arguments = [[self.half(node, half) for node in stretch.inputs] for half in self.halves]
        usual, doubts = zip(*(attempt(warp, callee, each) for each in arguments), strict=True)

        def exactly() -> list[Var]:
            return [value for each in arguments for value in self._replayer.replay(warp, callee, each)]

        results = warp.either(warp.any(doubts[0] | doubts[-1]), exactly, lambda: [x for half in usual for x in half])
        self.known |= {node: results[index :: len(stretch.outputs)] for index, node in enumerate(stretch.outputs)}

    def _compute(self, node: Node) -> list[Var]:
        warp, halves = self.warp, self.halves
        match node.op:
            case "lanes":
                return [self._per_lane(node, half) for half in halves]
            case "result":
                count = len(halves) if node["of"].varying else 1
                return self.known[node["of"]][node.attr * count :][:count]
            case "lane_bit":
                return [self.bit_of(node["mask"], half) for half in halves]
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
                self._last_call = None
                a, b, sums = (self.spread(*node.operands(name)) for name in "abc")
                return product(warp, node, a, b, sums, self.uniform(node["ordinary"]) if node.op == "fold" else None)
            case "call":
                return self._call(node)
        wanted = halves if node.varying else [0]
        return [lanewise(warp, node, [self.half(arg, half) for arg in node.args]) for half in wanted]

    def bit_of(self, mask: Node, half: int) -> Var:
        """Return a lane's bit of a mask. If that is made of conditions, those serve, and need no vote."""
        if mask.op == "ballot":
            return self.half(mask["condition"], half)
        if mask.op == "const" or not _is_made_of_conditions(mask):
            return self.lane_bit(self.uniform(mask), half)
        first, *others = (self.bit_of(arg, half) for arg in mask.args)
        return first.binary(mask.op, *others) if others else first

    def _per_lane(self, node: Node, half: int) -> Var:
        own = node.attr[WARP * half :][:WARP]
        if node.type == "i1":
            return self.lane_bit(self.warp.i32(sum(bit << lane for lane, bit in enumerate(own))), 0)
        if node.type == "i32":
            return self.warp.look_up(own, self.warp.lane)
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

    def _call(self, node: Node) -> list[Var]:
        callee: Subroutine = node.attr
        if len(callee.operations) <= _INLINE_LIMIT and all(each.type != "void" for each in callee.operations):
            return self._inline(self.warp, callee, self.spread(*node.args))
        types = [TYPES[result.type] for result in callee.results for _ in self.halves]
        earlier, self._last_call = self._last_call, node
        if sums := sums_of(callee):
            return self._call_product(node, sums, types, earlier)

        def body(warp: Warp, *params: Var) -> None:
            warp.ret(warp.pack(self._inline(warp, callee, params)))

        results = self.warp.outline(f"call.{callee.digest}", packed(types), body, *self.spread(*node.args))
        return self.warp.unpack(results, types)

    def _call_product(self, node: Node, sums: slice, types: list[str], earlier: Node | None) -> list[Var]:
        """Its sums go through a stash, where they are already if the call just before has made them."""
        stash, others = stash_for_sums(self.warp), node.args[: sums.start] + node.args[sums.stop :]
        sources = [(each["of"], each.attr) if each.op == "result" else None for each in node.args[sums]]
        if not (earlier and earlier.attr is node.attr and sources == [(earlier, at) for at in range(len(sources))]):
            stash.put(self.spread(*node.args[sums]))

        def body(warp: Warp, *params: Var) -> None:
            stash, before = stash_for_sums(warp), sums.start * len(self.halves)
            results = self._inline(warp, node.attr, [*params[:before], *stash.take(types), *params[before:]])
            warp.sync()
            stash.put(results)

        self.warp.outline(f"call.{node.attr.digest}", "void", body, *self.spread(*others))
        return stash.take(types)

    def _inline(self, warp: Warp, callee: Subroutine, arguments: Sequence[Var]) -> list[Var]:
        inner, count = Values(warp, self.lanes, Replayer()), len(self.halves)
        inner.known = {param: list(arguments[count * at :][:count]) for at, param in enumerate(callee.parameters)}
        inner.write(callee.operations, callee.results, other=lambda param: None)
        return inner.spread(*callee.results)


def _is_made_of_conditions(mask: Node, depth: int = 3) -> bool:
    if mask.op in ("and", "or", "xor", "zext") and depth:
        return all(_is_made_of_conditions(arg, depth - 1) for arg in mask.args)
    return mask.op in ("ballot", "const")
