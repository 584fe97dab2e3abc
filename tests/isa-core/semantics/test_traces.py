"""Every trace keeps to the table of operations, and prints as text."""

import pytest

import roc_isa
from roc_isa.semantics import File
from roc_isa.semantics.build import const
from roc_isa.semantics.ir import Node
from roc_isa.semantics.ops import OPS, Flag, having
from roc_isa.semantics.text import subroutines, trace_text
from roc_isa.semantics.verify import InvalidTrace, verify
from tests.support.waves import TEN


def traced(arch, code):
    semantics, decoder = roc_isa.target(arch).semantics, roc_isa.Decoder(arch)
    trace = semantics.machine(decoder.wave_size, 0xF0)
    semantics.trace(trace, decoder.decode(roc_isa.assemble(code, arch) if isinstance(code, str) else code))
    return trace


@pytest.mark.slow
@pytest.mark.parametrize("arch", [*TEN, "rv64i"])
def test_the_trace_of_every_opcode_is_valid(arch):
    decoder, used = roc_isa.Decoder(arch), set()
    for opcode in decoder.opcodes:
        for data in decoder.examples(opcode)[:1]:
            trace = traced(arch, data)
            verify(trace)
            nodes = trace.operations()
            used |= {node.op for node in nodes} | {node.op for each in subroutines(nodes) for node in each.operations}
    assert {"add", "select", "store"} <= used <= OPS.keys() - having(Flag.TOOL)


def test_each_operation_is_of_one_kind():
    kinds = Flag.LEAF, Flag.LANE_WISE, Flag.MASK, Flag.WHOLE_WAVE, Flag.PICKS_RESULT
    assert sorted(name for kind in kinds for name in having(kind)) == sorted(OPS)


def vector():
    return Node("get", "i32", (), (File.VECTOR, 0), True)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: Node("frobnicate", "i32", (vector(),), None, True),
        lambda: Node("add", "i32", (vector(),), None, True),
        lambda: Node("add", "i32", (vector(), const("i64", 1)), None, True),
        lambda: Node("fadd", "i32", (vector(), vector()), None, True),
        lambda: Node("add", "i32", (vector(), vector()), None, False),
        lambda: Node("read_lane", "i32", (vector(), vector()), None, False),
        lambda: Node("shuffle", "i32", (vector(),), (0, 1), True),
        lambda: Node("get", "i32", (), (File.VECTOR, 5000), True),
        lambda: const("i64", 1),
    ],
)
def test_the_verifier_refuses(wrong):
    trace = traced("gfx1100", "s_nop 0")
    trace.writes[File.VECTOR, 1] = wrong()
    with pytest.raises(InvalidTrace):
        verify(trace)


def test_the_verifier_refuses_a_load_that_is_used_but_never_made():
    trace = traced("gfx1100", "global_load_b32 v1, v2, s[0:1]")
    trace.effects.clear()
    with pytest.raises(InvalidTrace):
        verify(trace)


TEXTS = {
    "s_mov_b32 s3, 0x1234": ["scalar[3] <- 0x1234", "goto 0x8"],
    "s_endpgm": ["end"],
    "s_branch 3": ["goto 0x10"],
    "s_cbranch_scc1 3": ["%0: i32 = get scalar[SCC]", "%1: i1 = ne %0, 0", "if %1: goto 0x10", "goto 0x4"],
    "s_mul_i32 s1, 5, s2": ["%0: i32 = get scalar[2]", "%1: i32 = mul %0, 5", "scalar[1] <- %1", "goto 0x4"],
}


@pytest.mark.parametrize("code", TEXTS)
def test_text(code):
    assert trace_text(traced("gfx1100", code)).splitlines() == TEXTS[code]
