"""Finds where computed jumps and calls go, by following constants through the scalar registers.

Code that is out of a branch's reach reads its own address with `s_getpc_b64`, adds a distance and jumps to the sum.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from roc_isa.analysis.flow import flow_forward
from roc_isa.integers import signed

if TYPE_CHECKING:
    from roc_isa.analysis.graph import Block, ControlFlowGraph
    from roc_isa.instruction import Instruction
    from roc_isa.operand import Operand

Known = dict[str, int]
"""The registers whose values are known, by name."""

_WORD = 2**32
_NEARBY = 12


# Each takes the sources, and then SCC where the opcode reads it.
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "s_mov_b32": lambda a: a,
    "s_mov_b64": lambda a: a,
    "s_sext_i32_i16": lambda a: signed(a, 16),
    "s_abs_i32": lambda a: abs(signed(a, 32)),
    "s_add_i32": lambda a, b: a + b,
    "s_add_u32": lambda a, b: a + b,
    "s_addc_u32": lambda a, b, carry: a + b + carry,
    "s_add_nc_u64": lambda a, b: a + b,
    "s_sub_u32": lambda a, b: a - b,
    "s_subb_u32": lambda a, b, borrow: a - b - borrow,
}
_READS_CARRY = frozenset({"s_addc_u32", "s_subb_u32"})
_WRITES_CARRY = frozenset({"s_add_u32", "s_sub_u32", *_READS_CARRY})
_SCC_THAT_BRANCHES = {"s_cbranch_scc0": 0, "s_cbranch_scc1": 1}


def nearby_target(addresses: Sequence[int], instructions: Sequence[Instruction]) -> int | None:
    """Return where the last of a run of instructions goes, if the few before it decide that."""
    known = _run({}, addresses[-_NEARBY:-1], instructions[-_NEARBY:-1])
    return _target(known, addresses[-1], instructions[-1])


def computed_targets(graph: ControlFlowGraph) -> dict[int, int]:
    """Return the target of each computed jump or call that has the same one on every path, by its address."""
    if not any(inst.opcode == "s_getpc_b64" for block in graph.blocks for inst in block.instructions):
        return {}
    targets: dict[int, int | None] = {}

    def transfer(block: Block, entering: Known) -> Known:
        known = _run(dict(entering), block.addresses[:-1], block.instructions[:-1])
        address, last = block.addresses[-1], block.instructions[-1]
        if not last.flags.isdisjoint(("indirect", "call")):
            targets[address] = _target(known, address, last)
        return _run(known, [address], [last])

    flow_forward(graph, Known(), transfer, lambda one, other: dict(one.items() & other.items()), _taken)
    return {address: target for address, target in targets.items() if target is not None}


def _taken(block: Block, known: Known) -> Sequence[Block]:
    """Assembler macros test the sign of the distance, and the side that is not taken computes nonsense."""
    scc = _SCC_THAT_BRANCHES.get(block.instructions[-1].opcode)
    if scc is None or "scc" not in known or not known.get("getpc"):
        return block.successors
    return block.successors[-1:] if known["scc"] == scc else block.successors[:1]


def _target(known: Known, address: int, inst: Instruction) -> int | None:
    value = _read(known, inst.operands.get("src0"))
    if value is not None and inst.opcode == "s_add_pc_i64":
        return address + inst.size + signed(value, 64)
    return value if known.get("getpc") else None


def _run(known: Known, addresses: Sequence[int], instructions: Sequence[Instruction]) -> Known:
    """Step through instructions. A callee is taken to keep whatever its caller goes on to use."""
    for address, inst in zip(addresses, instructions, strict=True):
        if known or inst.opcode == "s_getpc_b64":
            results = _results(known, address, inst)
            for name in (*inst.defs, *inst.implicit_defs):
                known.pop(name, None)
            known.update(results)
    return known


def _results(known: Known, address: int, inst: Instruction) -> Known:
    opcode = inst.opcode
    if opcode == "s_getpc_b64":
        return {"getpc": 1, **_split(inst.operands["sdst"], address + inst.size)}
    if opcode not in _ARITHMETIC and opcode != "s_cmp_ge_i32":
        return {}
    inputs = [_read(known, inst.operands[role]) for role in ("src0", "src1") if role in inst.operands]
    if opcode in _READS_CARRY:
        inputs.append(known.get("scc"))
    values = [value for value in inputs if value is not None]
    if len(values) < len(inputs):
        return {}
    if opcode == "s_cmp_ge_i32":
        return {"scc": signed(values[0], 32) >= signed(values[1], 32)}
    result = _ARITHMETIC[opcode](*values)
    carry = {"scc": int(not 0 <= result < _WORD)} if opcode in _WRITES_CARRY else {}
    return _split(inst.operands["sdst"], result) | carry


def _names(operand: Operand) -> list[str]:
    if operand.register:
        return operand.register.names
    return ["vcc_lo", "vcc_hi"] if operand.name == "vcc" else [operand.name] * (operand.name in ("vcc_lo", "vcc_hi"))


def _split(operand: Operand, value: int) -> Known:
    return {name: (value >> 32 * word) % _WORD for word, name in enumerate(_names(operand))}


def _read(known: Known, operand: Operand | None) -> int | None:
    if operand is None:
        return None
    if operand.is_constant:
        return operand.value
    names = _names(operand)
    if not names or not all(name in known for name in names):
        return None
    return sum(known[name] << 32 * word for word, name in enumerate(names))
