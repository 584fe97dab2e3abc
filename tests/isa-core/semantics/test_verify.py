"""The verifier says what is wrong with a trace that breaks the table of operations."""

import pytest

import roc_isa
from roc_isa.semantics import File, Machine, Space
from roc_isa.semantics.build import TRUE, const, effect
from roc_isa.semantics.ir import Access, Node, Subroutine
from roc_isa.semantics.machine import Exit
from roc_isa.semantics.verify import InvalidTrace, verify

ONE, LONG = const("i32", 1), const("i64", 1)
LANES = Node("get", "i32", (), (File.VECTOR, 0), True)
PARAM = Node("param", "i32", (), (0, 0), True)
WHERE = {"base": LONG, "low": LANES, "high": ONE, "mask": LONG, "pitch": ONE, "room": ONE}
DWORD = Access(Space.GLOBAL, 4, 0)


def writes(op, type, *args, attr=None, varying=False, to=(File.VECTOR, 1)):
    return lambda trace: trace.writes.update({to: Node(op, type, args, attr, varying)})


def does(op, attr, **operands):
    return lambda trace: trace.record(effect(op, attr, **operands))


def picks(index):
    return lambda trace: writes("result", "i32", does("load", DWORD, **WHERE)(trace), attr=index, varying=True)(trace)


def swaps_effects(trace):
    trace.record(effect("fence"))
    trace.record(effect("fence"))
    trace.effects.reverse()


def uses_a_later_node(trace):
    writes("ctpop", "i32", ONE)(trace)
    trace.writes[File.VECTOR, 1].args = (Node("ctpop", "i32", (ONE,), None, False),)


def rarely(result):
    return writes("rarely", "i32", TRUE, ONE, LANES, attr=Subroutine("f", ((PARAM,),), (result,)), varying=True)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (writes("nand", "i32", ONE, ONE), "no such operation"),
        (writes("add", "i32", ONE), "it has 1 operands"),
        (writes("add", "i32", ONE, LONG), "`i32, i64 -> i32` doesn't fit"),
        (writes("zext", "i32", LONG), "`i64 -> i32` doesn't fit"),
        (writes("add", "i32", LANES, ONE), "result must be varying"),
        (writes("read_lane", "i32", LANES, LANES), "`lane` must be uniform"),
        (writes("add", "i32", ONE, ONE, attr=3), "attribute must be None"),
        (writes("const", "i32", attr=1 << 32), "a bit pattern"),
        (writes("shuffle", "i32", LANES, attr=(64,) * 64, varying=True), "a lane's number"),
        (writes("param", "i32", attr=(0, 0), varying=True), "outside a subroutine"),
        (writes("ctpop", "i32", LANES, varying=True, to=(File.SCALAR, 0)), "can't hold varying i32"),
        (writes("ctpop", "i32", ONE, to=(File.SCALAR, 500)), "not a register"),
        (writes("result", "i32", effect("load", DWORD, **WHERE), attr=0, varying=True), "`effects` are not"),
        (does("store", DWORD, data=[ONE, ONE], **WHERE), "2 dwords don't fit 4 bytes"),
        (does("load", Access(Space.GLOBAL, 3, 0), **WHERE), "can't move 3 bytes"),
        (does("atomic", DWORD, data=[ONE], **WHERE), "has an `update`"),
        (does("put_indexed", File.SCALAR, index=ONE, value=LANES), "`value` must be uniform"),
        (picks(1), "load has no result 1"),
        (swaps_effects, "in the order"),
        (uses_a_later_node, "made before one of its operands"),
        (rarely(LANES), "only on its own parameters"),
        (rarely(Node("permute", "i32", (PARAM, PARAM), None, True)), "must be lane-wise"),
        (lambda trace: setattr(trace, "exit", Exit(ONE, 0)), "condition is uniform i32"),
    ],
)
def test_bad_traces(make, words):
    trace = Machine(roc_isa.get_architecture("gfx942"), 64)
    make(trace)
    with pytest.raises(InvalidTrace, match=words):
        verify(trace)
