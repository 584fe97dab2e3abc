"""The rules for waits and hazards fit every instruction. Each plugin's tests have its distances."""

import pytest

import roc_isa
from roc_isa.amdgpu.analysis.access import Access, OperandReader, tags_of
from roc_isa.amdgpu.analysis.registers import mask_named
from roc_isa.analysis import ControlFlowGraph, check_graph, insert_waits
from tests.support.listings import TARGETS, completed


def every_instruction(arch, wave_size):
    decoder = roc_isa.Decoder(arch, wave_size)
    return [decoder.decode(data) for opcode in sorted(decoder.opcodes) for data in decoder.examples(opcode)[:1]]


@pytest.mark.parametrize(
    ("arch", "wave_size"), [("gfx908", 64), ("gfx950", 64), ("gfx1010", 32), ("gfx1100", 64), ("gfx1250", 32)]
)
def test_every_opcode_is_analysed_with_the_registers_that_the_decoder_gives(arch, wave_size):
    instructions = every_instruction(arch, wave_size)
    reader = OperandReader(cautious=True)
    unsure = mask_named(["exec_hi", "m0"])  # A saveexec of the other wave size, and GDS.
    for inst in (each for each in instructions if not each.indexed):
        access = Access(inst, tags_of(inst), reader.uses(inst, plain=True))
        assert access.writes | unsure == mask_named(inst.defs | inst.implicit_defs) | unsure, inst
        either = access.writes | unsure
        assert access.reads | either == mask_named(inst.uses | inst.implicit_uses) | either, inst
    plain = [
        inst for inst in instructions if inst.flags.isdisjoint(("terminator", "call")) and "s_set" not in inst.opcode
    ]
    assert insert_waits(plain, {})
    assert not check_graph(ControlFlowGraph.from_list(*completed((plain, {}))), strict=True)


def test_every_tag_in_the_rules_belongs_to_some_instruction():
    known = {"gds", "returns_to_caller"}
    for arch, wave_size in TARGETS:
        decoder = roc_isa.Decoder(arch, wave_size)
        known |= decoder.opcodes
        if arch in ("gfx90a", "gfx1010", "gfx1201", "gfx1250"):
            examples = (data for opcode in decoder.opcodes for data in decoder.examples(opcode)[-1:])
            known.update(*(tags_of(decoder.decode(data)) for data in examples))
    known |= {"VOPD", "DPP", "SDWA", "VINTRP"}
    for arch, _ in TARGETS:
        rules = roc_isa.target(arch).hazards
        windows = [each for hazard in rules.hazards for each in (hazard.window, hazard.window.within) if each]
        matches = [hazard.victim for hazard in rules.hazards]
        matches += [match for window in windows for match in (window.opened_by, *window.closed_by)]
        texts = [f"{match.tags} {match.but}" for match in matches] + [wait.opcode for wait in rules.waits]
        texts += [f"{q.raised_by} {q.but} {q.interlocked} {q.drained_by} {q.may_be_drained_by}" for q in rules.queues]
        assert set(" ".join(texts).replace("+", " ").split()) - known == set()
