"""Times each opcode alone in a loop, to find those that cost far more than their neighbours."""

from __future__ import annotations

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

import roc_isa
import roc_vm
from benchmarks import synthetic
from benchmarks.measure import Row, Table, best_seconds
from benchmarks.toolchain import Toolchain
from benchmarks.workloads import Workload
from roc_isa import Instruction
from roc_isa.semantics import coverage

_BATCH = 32
_LOOP_SECONDS = 2e-4
_GAP = 10
_KINDS = ("SWMMAC", "WMMA", "MFMA", "trans", "double", "dot", "packed", "atomic", "load", "store")
_UNTIMED = {"branch", "call", "return", "terminator", "barrier", "gws", "tensor"}
_UNTIMED_WORDS = ("barrier", "sendmsg", "pc_", "branch", "rfe", "getreg", "sleep", "illegal")


def opcodes(_: Toolchain, targets: Sequence[str], __: Sequence[Workload]) -> Table:
    def rows() -> Iterator[Row]:
        for target in targets:
            families: dict[str, dict[str, float]] = defaultdict(dict)
            for inst, cost in sweep(target):
                kind = next((kind for kind in _KINDS if kind in inst.flags), "")
                families[f"{inst.encoding} {kind}".strip()][inst.opcode] = cost
            for family, costs in sorted(families.items()):
                median, dearest = statistics.median(costs.values()), max(costs, key=costs.__getitem__)
                gaps = sum(cost > _GAP * median for cost in costs.values())
                yield family, target, len(costs), median, dearest, costs[dearest], gaps

    header = "family", "target", "opcodes", "median ns", "dearest", "its ns", f"over {_GAP} times the median"
    return Table("Opcodes, each with a loop and up to three XORs", header, rows())


def sweep(target: str) -> Iterator[tuple[Instruction, float]]:
    """Yield an example of each opcode that can run in a loop, and the nanoseconds that a turn of the loop takes."""
    decoder = roc_isa.Decoder(target)
    examples = (decoder.decode(decoder.examples(opcode)[0]) for opcode in sorted(coverage(target).executed))
    timed = [inst for inst in examples if _can_be_timed(inst) and not inst.parts]
    for first in range(0, len(timed), _BATCH):
        batch = timed[first : first + _BATCH]
        body = [line for number, inst in enumerate(batch) for line in _loop(number, inst)]
        kernel = roc_vm.load(synthetic.code_object(target, body))["synthetic"]
        for number, inst in enumerate(batch):
            yield inst, _nanoseconds(kernel, decoder.wave_size, number)


def _can_be_timed(inst: Instruction) -> bool:
    """Leave out control flow, waves' dealings with each other, and what needs scratch, an index or a mode."""
    special = "mode" in inst.implicit_defs or any(word in inst.opcode for word in _UNTIMED_WORDS)
    return not (inst.flags & _UNTIMED or inst.encoding in ("SOPP", "SCRATCH") or inst.indexed or special)


def _nanoseconds(kernel: roc_vm.Kernel, lanes: int, number: int) -> float:
    data = synthetic.buffer()

    def run(turns: int) -> None:
        kernel.launch(1, lanes, [data, np.uint32(number), np.uint32(turns)], threads=1)

    overhead = best_seconds(functools.partial(run, 1), 0)
    turns = 64
    while best_seconds(functools.partial(run, turns), 0) < overhead + _LOOP_SECONDS:
        turns *= 4
    return (best_seconds(functools.partial(run, turns), 6 * _LOOP_SECONDS) - overhead) / turns * 1e9


def _loop(number: int, inst: Instruction) -> Iterator[str]:
    """Yield code that runs an instruction s93 times if s92 is `number`.

    So that nothing moves out of the loop, each turn changes the sources and uses a result.
    """
    yield f"s_cmp_lg_u32 s92, {number}\ns_cbranch_scc1 after{number}\ns_mov_b32 m0, 0"
    yield from _addresses(inst)
    yield f"loop{number}:"
    for role in "src0", "src1":
        if role in inst.operands and (source := inst.operands[role].register) and not source.names[0].startswith("a"):
            yield f"{source.names[0][0]}_xor_b32 {source.names[0]}, 1, {source.names[0]}"
    yield f".long {', '.join(map(str, np.frombuffer(inst.data, np.uint32)))}"
    results = sorted(inst.defs | inst.implicit_defs & {"vcc_lo", "vcc_hi", "exec_lo"})
    yield from _use(results[:1])
    if "exec" in inst.implicit_defs:
        yield "s_mov_b32 exec_lo, -1" if inst.wave_size == 32 else "s_mov_b64 exec, -1"
    yield f"s_sub_u32 s93, s93, 1\ns_cmp_lg_u32 s93, 0\ns_cbranch_scc1 loop{number}"
    yield from _use(results[1:])
    yield f"s_branch done\nafter{number}:"


def _use(registers: list[str]) -> Iterator[str]:
    for register in registers:
        if register.startswith("a"):
            yield f"v_accvgpr_read_b32 v122, {register}"
        yield f"v_xor_b32 v121, {'v122' if register.startswith('a') else register}, v121"


def _addresses(inst: Instruction) -> Iterator[str]:
    """Yield code that points a memory instruction's lanes at consecutive 16-byte cells."""
    descriptor_flags = "0" if inst.arch.has("45-bit-num-records-buffer-resource") else "0x31027000"
    for role, operand in inst.operands.items():
        if operand.register is None:
            continue
        if role in ("addr", "vaddr"):
            is_pointer = operand.width == 2 and inst.encoding in ("FLAT", "GLOBAL")
            values = ["s90", "s91"] if is_pointer else ["0", "v120"][-operand.width :]
            yield from (
                f"v_mov_b32 {name}, {value}" for name, value in zip(operand.register.names, values, strict=False)
            )
            if is_pointer:
                yield f"v_or_b32 v{operand.index}, v120, v{operand.index}"
        elif role in ("saddr", "sbase", "srsrc", "soffset"):
            values = ["0"] if role == "soffset" else ["s90", "s91", "4096", descriptor_flags]
            yield from (
                f"s_mov_b32 {name}, {value}" for name, value in zip(operand.register.names, values, strict=False)
            )
