"""Takes one wait or hazard fix at a time out of a compiler's output, and sees whether the static check notices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roc_isa import Instruction
from roc_isa.amdgpu.objects import CodeObject
from roc_isa.analysis import ControlFlowGraph, check_graph
from tests.support.listings import Code, code_of, edited, function_graph, instruction

_FIXES = {"s_nop": "nop", "v_nop": "nop", "s_waitcnt_depctr": "ALU wait"}


class Function(NamedTuple):
    name: str
    code: Code
    called: bool
    xnack: bool


def functions(code_object: CodeObject) -> Iterator[Function]:
    entries = {kernel.entry for kernel in code_object.kernels.values()}
    for symbol in code_object.symbols.values():
        if symbol.kind == "function":
            graph = function_graph(code_object, symbol.name)
            yield Function(
                symbol.name, code_of(graph), symbol.address not in entries, "xnack-" not in code_object.target
            )


def kind_of(inst: Instruction) -> str | None:
    """Return `wait`, `ALU wait` or `nop` for an instruction that is there only to protect others."""
    if inst.opcode in _FIXES:
        return _FIXES[inst.opcode]
    return "wait" if inst.opcode.startswith("s_wait") else None


def protections(instructions: Sequence[Instruction]) -> list[tuple[int, str]]:
    """Return the index and kind of each such instruction. Runs of `s_nop 0` that align a loop on RDNA are not any."""
    pads_loops = instructions[0].arch.has("gfx10-insts")
    return [
        (index, kind)
        for index, inst in enumerate(instructions)
        if (kind := kind_of(inst)) and not (pads_loops and inst.opcode == "s_nop" and _pads(instructions, index))
    ]


def _pads(instructions: Sequence[Instruction], index: int) -> bool:
    """On RDNA, a nop protects only a memory clause or the message that releases VGPRs."""
    before, after = instructions[index - 1], instructions[index + 1]
    return after.opcode != "s_sendmsg" and not ("SMEM" in before.flags and "SMEM" in after.flags)


def is_caught(function: Function, index: int, strict: bool = False) -> bool:
    """A wait becomes `s_nop 0`, so that distances stay as they were. A nop is deleted."""
    inst = function.code[0][index]
    mutant = edited(function.code, {index: [] if kind_of(inst) == "nop" else [instruction("s_nop 0", inst)]})
    return bool(
        check_graph(ControlFlowGraph.from_list(*mutant), xnack=function.xnack, called=function.called, strict=strict)
    )
