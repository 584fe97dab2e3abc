"""Which registers hold values that the program may still read.

A vector instruction writes only the lanes that EXEC selects, so it ends the life of a value in those lanes alone.
The analysis therefore keeps two sets: what is live in the selected lanes, and what is live in the others.
"""

from __future__ import annotations

import heapq
from typing import TYPE_CHECKING, NamedTuple

from roc_isa.amdgpu.analysis.modes import Mode, flow_modes
from roc_isa.analysis.fetch import is_computed
from roc_isa.analysis.flow import flow_forward
from roc_isa.analysis.graph import Block, ControlFlowGraph
from roc_isa.errors import Unsupported
from roc_isa.operand import RegisterSet

if TYPE_CHECKING:
    from roc_isa.instruction import Instruction

Names = frozenset[str]
_NOTHING = Names()
_EXEC = Names({"exec_lo", "exec_hi"})
_READS_OTHER_LANES = Names(
    {"DPP", "MFMA", "WMMA", "SWMMAC", "v_readlane_b32", "v_readfirstlane_b32", "v_permlane64_b32"}
    | {"v_permlane16_b32", "v_permlanex16_b32", "v_permlane16_var_b32", "v_permlanex16_var_b32"}
    | {"v_permlane16_swap_b32", "v_permlane32_swap_b32", "ds_swizzle_b32", "ds_bpermute_fi_b32"}
    | {"v_permlane_bcast_b32", "v_permlane_up_b32", "v_permlane_down_b32", "v_permlane_xor_b32"}
)


class _Live(NamedTuple):
    selected: Names = _NOTHING
    others: Names = _NOTHING

    def __or__(self, other: _Live) -> _Live:
        return _Live(self.selected | other.selected, self.others | other.others)


class _Effect(NamedTuple):
    """What one instruction does to the live sets, seen backwards."""

    reads: Names
    writes: Names
    reads_all_lanes: Names
    writes_all_lanes: Names
    changes_lanes: bool

    def before(self, live: _Live) -> _Live:
        selected, others = live
        if self.changes_lanes:
            selected = others = selected | others
        if self.reads_all_lanes or not others.isdisjoint(self.writes_all_lanes):
            others = others - self.writes_all_lanes | self.reads_all_lanes
        return _Live(selected - self.writes | self.reads, others)


class Liveness:
    """The live registers of a function, by name: `v3`, `s4`, `vcc_lo`, `scc`.

    Code outside the function may read anything, so at a call or a return, every register that it names is live.
    """

    def __init__(self, graph: ControlFlowGraph, mode: Mode) -> None:
        self._graph = graph
        self._effects = _effects(graph, mode)
        self._entering = dict.fromkeys(graph.blocks, _Live())
        self._after: dict[int, RegisterSet] = {}
        self._solve()

    def live_in(self, block: Block) -> RegisterSet:
        """Return what is live before a block's first instruction."""
        return _names(self._entering[block])

    def live_out(self, block: Block) -> RegisterSet:
        """Return what is live after a block's last instruction."""
        return _names(self._leaving(block))

    def live_after(self, address: int) -> RegisterSet:
        """Return what is live after the instruction at an address."""
        if address not in self._after:
            block = self._graph.block_at(address)
            live = self._leaving(block)
            for each in reversed(block.addresses):
                self._after[each] = _names(live)
                live = self._effects[each].before(live)
        return self._after[address]

    def _leaving(self, block: Block) -> _Live:
        live = _Live()
        for successor in block.successors:
            live |= self._entering[successor]
        return live

    def _solve(self) -> None:
        order = self._graph.reverse_postorder
        queued = set(range(len(order)))
        queue = sorted(-rank for rank in queued)
        while queue:
            block = order[-heapq.heappop(queue)]
            queued.remove(block.rank)
            live = self._leaving(block)
            for address in reversed(block.addresses):
                live = self._effects[address].before(live)
            if live != self._entering[block]:
                self._entering[block] = live
                for rank in {each.rank for each in block.predecessors if each.rank >= 0} - queued:
                    queued.add(rank)
                    heapq.heappush(queue, -rank)


def liveness(graph: ControlFlowGraph, mode: Mode = Mode()) -> Liveness:  # noqa: B008
    """Find the live registers of a function that starts in a mode."""
    return Liveness(graph, mode)


def _names(live: _Live) -> RegisterSet:
    return RegisterSet(live.selected | live.others)


def _effects(graph: ControlFlowGraph, entry: Mode) -> dict[int, _Effect]:
    modes = flow_modes(graph, entry)
    converged = _converged(graph)
    effects = {}
    for address, inst in graph:
        mode = modes.get(address, entry)
        if mode.vgpr_msb is None and any(name[0] == "v" for name in inst.defs | inst.uses):
            raise Unsupported(f"the high bits of vector register numbers at {address:#x} depend on the path taken")
        effects[address] = _effect(mode.apply(inst), address in converged)
    named = Names().union(*(effect.reads | effect.writes for effect in effects.values()))
    for block in graph.blocks:
        last, address = block.instructions[-1], block.addresses[-1]
        if "call" in last.flags or (is_computed(last) and not block.successors):
            read = named - effects[address].writes | effects[address].reads
            effects[address] = effects[address]._replace(reads=read, reads_all_lanes=read)
    return effects


def _effect(inst: Instruction, converged: bool) -> _Effect:
    reads = inst.uses | inst.implicit_uses
    writes = inst.defs | inst.implicit_defs
    vectors = {name for name in inst.defs if name[0] in "va"}
    crosses = inst.opcode in _READS_OTHER_LANES or not _READS_OTHER_LANES.isdisjoint(inst.flags)
    return _Effect(
        reads,
        writes,
        reads_all_lanes=reads if crosses else _NOTHING,
        writes_all_lanes=writes if converged else writes - vectors,
        changes_lanes=not _EXEC.isdisjoint(writes),
    )


def _converged(graph: ControlFlowGraph) -> set[int]:
    """Return the addresses at which EXEC is sure to select every lane that the function started with."""
    converged: set[int] = set()

    def transfer(block: Block, whole: Names) -> Names:
        for address, inst in zip(block.addresses, block.instructions, strict=True):
            (converged.add if "exec" in whole else converged.discard)(address)
            whole = _whole_masks_after(inst, whole)
        return whole

    flow_forward(graph, Names({"exec"}), transfer, Names.intersection)
    return converged


def _whole_masks_after(inst: Instruction, whole: Names) -> Names:
    """Follow the operands, by their text, that hold a mask with every one of those lanes."""
    written = inst.defs | inst.implicit_defs
    if "SALU" not in inst.flags and _EXEC.isdisjoint(written) and whole <= {"exec"}:
        return whole
    copies = set()
    destination = inst.operands.get("sdst")
    if destination and destination.size_bits == inst.wave_size:
        sources = [_mask_name(inst.operands[role].name) for role in ("src0", "src1") if role in inst.operands]
        if inst.opcode in ("s_mov_b32", "s_mov_b64", "s_or_b32", "s_or_b64"):
            kept = "-1" in sources or not whole.isdisjoint(sources)
        else:
            kept = "exec" in whole and "SALU" in inst.flags and inst.opcode in _SAVES_EXEC
        if kept and (destination.register or _mask_name(destination.name) == "exec"):
            copies.add(_mask_name(destination.name))
    return Names(name for name in whole if written.isdisjoint(_mask_registers(name))) | copies


_SAVES_EXEC = Names(f"s_{op}_saveexec_b{bits}" for op in ("and", "or", "xor", "andn1", "andn2") for bits in (32, 64))


def _mask_name(text: str) -> str:
    return "exec" if text == "exec_lo" else text


def _mask_registers(name: str) -> Names:
    if name == "exec":
        return _EXEC
    return Names(f"s{number}" for number in name.strip("s[]").split(":"))
