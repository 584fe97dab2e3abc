"""Follows the lanes that are in *doubt*: those whose bit of EXEC is unset, so that they might be on or off.

The shadows' own rules make what such a lane writes unset. This adds what they can't know of divergent code: that the
sides of a branch meet again, and that code which the wave skips might have run.
"""

from __future__ import annotations

import functools
import itertools
import operator
from typing import TYPE_CHECKING

from roc_isa.amdgpu.registers import EXEC, locate_register
from roc_isa.amdgpu.semantics.wave import scalar_index
from roc_isa.semantics import U32, U64, Bool, File, Int, Slot, join, read_lane, split
from roc_isa.semantics.build import const, make
from roc_isa.semantics.ir import FILE_SIZES, Node, Register
from roc_isa.semantics.machine import Exit
from roc_vm.engines.jit.probe import ask_routine
from roc_vm.native.builder import Builder, Routine, Var
from roc_vm.tools.checks.definedness import Shadows
from roc_vm.tools.checks.records import wave_checks, wave_of
from roc_vm.tools.checks.replay.records import BRANCH_SLOTS, replay_of

if TYPE_CHECKING:
    from roc_isa import Instruction
    from roc_isa.amdgpu.semantics.wave import Wave

_EMPTY_ROUNDS = 32
"""How often in a row a loop is run for lanes in doubt alone. Nothing else ends it, as their registers don't change."""
_PASS_ON_MASKS = "s_mov", "s_or", "s_xor", "s_or_saveexec", "s_andn2_saveexec"
"""The instructions with which compilers make the mask that ends a region out of the one that began it."""


class Doubts:
    """Follows them in one trace. Its methods are called inside the trace's scope.

    A *region* is code that runs with some lanes turned off. A mask in scalar registers turns them on again. Its second
    shadow has the lanes that were in doubt when the region began, as only those still are when it has ended.
    """

    def __init__(self, trace: Wave, shadows: Shadows) -> None:
        self._trace, self._shadows = trace, shadows
        self._halves = range(trace.lanes // 32)
        self._writes: dict[int, U32] = {}
        """The second shadows that the trace has written, by register. MODE's counts the wave's *pauses*: the stretches
        of time in which it has no active lane."""
        self._ranks: set[str] = set()
        """The registers that hold a lane's rank in a group of lanes, or a condition on that."""
        self._of_whole_wave: dict[Node, Bool] = {}
        """The values of VCC that are EXEC and some mask, and whether that mask is set."""

    @property
    def lanes(self) -> Int:
        """The mask of the lanes in doubt."""
        lanes: Int = self._shadows.bits(self._trace.exec.node)
        return lanes

    @property
    def is_total(self) -> Bool:
        """Whether some lanes are in doubt, and no other is active."""
        return (self.lanes != 0) & (self._trace.exec & ~self.lanes == 0)

    def register_writes(self) -> dict[Register, Node]:
        return {_second_shadow(index): value.node for index, value in self._writes.items()}

    def begin_wave(self) -> None:
        self._writes[Slot.MODE] = self._read(Slot.MODE) + 1

    def before_instruction(self, inst: Instruction) -> None:
        trace = self._trace
        self._exec_before, self._lanes_before = trace.exec.node, self.lanes
        sources = [inst.operands[role] for role in ("src0", "src1") if role in inst.operands and "SALU" in inst.flags]
        places = [scalar_index(each) for each in sources if each.register and each.width == len(self._halves)]
        self._masks = [place for place in places if place is not None and place != EXEC]
        """Where the instruction's masks are, other than EXEC."""
        self._are_masks_set = functools.reduce(
            operator.and_, [~self._shadows.any(trace.mask(place).node) for place in self._masks], Bool(True)
        )

    def after_instruction(self, inst: Instruction, site: int) -> None:
        trace, stem = self._trace, inst.opcode.removesuffix(f"_b{self._trace.lanes}")
        read, written = inst.uses | inst.implicit_uses, inst.defs | inst.implicit_defs
        if inst.opcode.startswith("v_mbcnt"):
            is_ranked = inst.operands["src0"].is_vgpr  # Only then has each lane a group of its own.
        else:
            is_ranked = bool(read & self._ranks and inst.flags & {"compare", "SALU"})
        self._ranks = self._ranks | written - {"exec_lo", "exec_hi"} if is_ranked else self._ranks - written
        if trace.exec.node is not self._exec_before:
            if self._masks:  # A spill turns all lanes on with a constant, and that ends no pause.
                self._writes[Slot.MODE] = self._read(Slot.MODE) + (trace.exec != 0).to(U32)
            if stem in ("s_or", "s_or_saveexec") and len(self._masks) == 1 and "exec_lo" in read:
                self._settle(EXEC, trace.exec & ~self._at_entry(self._masks[0]))
            elif is_ranked:  # Each group elects a lane. One with no item loses, whatever it has computed.
                self._settle(EXEC, ~trace.exec)
        if stem == "s_xor":
            self._part_sides(inst)
        self._note_masks(inst, stem)
        if stem in ("s_and", "s_andn2") and "exec_lo" in read and "vcc_lo" in written:
            self._of_whole_wave[trace.vcc.node] = self._are_masks_set
        if stem in ("s_cbranch_execz", "s_cbranch_execnz"):
            self._branch_on_any(self._is_run_for_doubts(site), stem)
        elif stem in ("s_cbranch_vccz", "s_cbranch_vccnz") and trace.vcc.node in self._of_whole_wave:
            self._branch_with_whole_wave(stem)

    def _settle(self, place: int, lanes: Int) -> None:
        """Make some lanes' bits of a mask count as set."""
        trace, mask = self._trace, self._trace.mask(place)
        rest = self._shadows.bits(mask.node) & ~lanes
        for half, bits in zip(self._halves, split(rest.to(U64), U32), strict=False):
            self._shadows.assign(trace.scalar(place + half).node, bits)
        self._shadows.assign(mask.node, rest)

    def _part_sides(self, inst: Instruction) -> None:
        """An xor takes a branch's first side from the lanes of both, and leaves none that is sure to take that."""
        place = scalar_index(inst.operands["sdst"])
        if place is None or (second := self._trace.mask(place)).node.op != "xor":
            return
        for first, both in itertools.permutations(second.node.args):
            if (condition := _if_all_on(first, both)) is not first:
                self._settle(place, type(second)(condition) & ~self._shadows.bits(condition))

    def _note_masks(self, inst: Instruction, stem: str) -> None:
        """Give the scalar registers that an instruction has written their second shadows."""
        target = scalar_index(inst.operands["sdst"]) if "sdst" in inst.operands else None
        at_entry = None
        if stem == "s_and_saveexec" or (stem == "s_mov" and not self._masks):
            at_entry = self._lanes_before
        elif stem in _PASS_ON_MASKS and self._masks:
            masks = [target] if target is not None and target in self._masks else self._masks
            at_entry = functools.reduce(operator.and_, map(self._at_entry, masks))
        for place in map(locate_register, inst.defs | inst.implicit_defs):
            if place and not place.is_vector:
                self._writes[place.index_in_file] = U32(-1)
        if at_entry is not None and target is not None:
            self._writes |= zip((target + half for half in self._halves), split(at_entry.to(U64), U32), strict=False)

    def _read(self, index: int) -> U32:
        return self._writes.setdefault(index, U32(Node("get", "i32", (), _second_shadow(index), False)))

    def _at_entry(self, mask: int) -> Int:
        return join(self._read(mask), self._read(mask + 1), U64) if self._trace.lanes == 64 else self._read(mask)

    def _is_run_for_doubts(self, site: int) -> Bool:
        """Tell whether the wave goes on as if it had active lanes."""
        trace = self._trace
        is_asked = ((trace.exec == 0) & (self.lanes != 0)).to(U32)
        arguments = is_asked.node, site, self._read(Slot.MODE).node
        (answer,) = ask_routine(trace, _COUNT_ROUND, *arguments, lists=[[]], dwords=1)
        return (trace.exec != 0) | (read_lane(U32(answer), 0) != 0)

    def _branch_with_whole_wave(self, stem: str) -> None:
        """Compilers test a condition of the whole wave as `EXEC & mask`, which counts on some lane being on."""
        vcc = self._trace.vcc
        unset = self._shadows.bits(vcc.node)
        holds_for_all = self._of_whole_wave[vcc.node] & self.is_total & (unset == self.lanes)
        is_unset = ~holds_for_all & self._shadows.any((vcc != 0).node)
        self._branch_on_any(holds_for_all | (vcc != 0), stem, is_unset)

    def _branch_on_any(self, has_lanes: Bool, stem: str, is_unset: Bool | None = None) -> None:
        """Make the trace's branch go as it would with or without lanes in its mask."""
        assert self._trace.exit
        when = has_lanes if stem.endswith("nz") else ~has_lanes
        self._shadows.assign(when.node, Bool(False) if is_unset is None else is_unset)
        self._trace.exit = Exit(when.node, self._trace.exit.target)


def _if_all_on(narrowed: Node, mask: Node) -> Node:
    """Return what the narrowing of a mask would leave if that had all lanes; or `narrowed`, if it is no such thing."""
    if narrowed is mask:
        return const(mask.type, -1)
    if narrowed.op not in ("and", "ballot", "lane_bit"):
        return narrowed
    operands = tuple(_if_all_on(each, mask) for each in narrowed.args)
    is_same = all(map(operator.is_, operands, narrowed.args))
    return narrowed if is_same else make(narrowed.op, narrowed.type, *operands)


def _second_shadow(index: int) -> Register:
    return File.SCALAR, index + 2 * FILE_SIZES[File.SCALAR]


def _count_round(builder: Builder, group: Var, _: Var, answer: Var, is_asked: Var, site: Var, pause: Var) -> None:
    answer.store(is_asked)
    with builder.when(is_asked != 0):
        row = replay_of(group).rounds[wave_of(wave_checks(group).stamp_bits.get())][site >> 2 & BRANCH_SLOTS - 1]
        count = ((row.site.get() == site) & (row.pause.get() == pause)).select(row.count.get(), 0)
        row.set_fields(site=site, pause=pause, count=count + 1)
        answer.store((count < _EMPTY_ROUNDS).resize("i32"))


_COUNT_ROUND = Routine("check.count_round", "void", ("ptr", "ptr", "ptr", "i32", "i32", "i32"), _count_round)
"""Counts a time that a branch is asked about in a pause, and gives lane 0 whether that has been seldom enough."""
