"""Short pieces of assembly, with labels, as the analyses take them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import roc_isa
from roc_isa import Decoder, Instruction
from roc_isa.amdgpu.objects import CodeObject
from roc_isa.analysis import ControlFlowGraph, Finding, check_graph, insert_waits

TARGETS = [
    *((name, 64) for name in ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")),
    *((name, 32) for name in ("gfx1010", "gfx1030", "gfx1100", "gfx1151", "gfx1200", "gfx1250")),
]
"""A processor of each of the ten families, and both wave sizes where the rules differ."""

Code = tuple[list[Instruction], dict[int, int]]
"""Instructions, and the index of each branch's target."""


def graph_of(arch: str, text: str, wave_size: int | None = None) -> ControlFlowGraph:
    """Assemble lines, which semicolons may part, and return their graph. `s_endpgm` is added at the end."""
    data = roc_isa.assemble(text.replace(";", "\n") + "\ns_endpgm", arch, wave_size)
    return ControlFlowGraph.decode(Decoder(arch, wave_size), data, 0)


def function_graph(code_object: CodeObject, name: str) -> ControlFlowGraph:
    symbol = code_object.symbols[name]
    segment = code_object.segment_at(symbol.address)
    decoder = Decoder(code_object.arch, next(iter(code_object.kernels.values())).wave_size)
    return ControlFlowGraph.decode(decoder, segment.data, symbol.address, segment.address, symbol.address + symbol.size)


def findings_in(arch: str, text: str, wave_size: int | None = None, **options: bool) -> list[Finding]:
    return check_graph(graph_of(arch, text, wave_size), **options)


def code_of(graph: ControlFlowGraph) -> Code:
    indices = {address: index for index, (address, _) in enumerate(graph)}
    jumps = (block for block in graph.blocks if block.successors and "call" not in block.instructions[-1].flags)
    targets = {
        indices[block.addresses[-1]]: indices[block.successors[-1].start]
        for block in jumps
        if not block.instructions[-1].flags.isdisjoint(("branch", "indirect"))
    }
    return [inst for _, inst in graph], targets


def edited(code: Code, replacements: Mapping[int, Sequence[Instruction]]) -> Code:
    """Put any number of instructions in the place of some, and keep the branches right."""
    instructions, starts = [], []
    for index, inst in enumerate(code[0]):
        starts.append(len(instructions))
        instructions += replacements.get(index, [inst])
    starts.append(len(instructions))
    return instructions, {starts[branch + 1] - 1: starts[target] for branch, target in code[1].items()}


def instruction(line: str, like: Instruction) -> Instruction:
    return Decoder(like.arch, like.wave_size).decode(roc_isa.assemble(line, like.arch, like.wave_size))


def completed(code: Code) -> Code:
    """Return code with what `insert_waits` adds to it."""
    instructions = code[0]
    lines = insert_waits(*code)
    return edited(
        code, {at: [*(instruction(line, instructions[0]) for line in lines[at]), instructions[at]] for at in lines}
    )


def inserted(arch: str, text: str, wave_size: int | None = None, **options: object) -> dict[int, list[str]]:
    """Return what `insert_waits` adds to some lines, but for delays."""
    lines = insert_waits(*code_of(graph_of(arch, text, wave_size)), **options)
    kept = {at: [line for line in each if not line.startswith("s_delay_alu")] for at, each in lines.items()}
    return {at: each for at, each in kept.items() if each}


def assert_fixed_by(fix, arch, text, wave_size):
    """The last instruction needs these lines before it, and nothing else is amiss."""
    assert inserted(arch, text, wave_size) == ({text.count(";"): fix} if fix else {})
    assert [list(each.fix) for each in findings_in(arch, text, wave_size)] == ([fix] if fix else [])
    assert not check_graph(ControlFlowGraph.from_list(*completed(code_of(graph_of(arch, text, wave_size)))))
