"""Checks every kernel and function of a code object."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

from roc_isa.amdgpu.analysis import registers
from roc_isa.amdgpu.analysis.findings import Finding, check_program, checking_model
from roc_isa.amdgpu.analysis.steps import Program
from roc_isa.analysis.fetch import is_computed
from roc_isa.analysis.graph import Block, ControlFlowGraph
from roc_isa.collector import without_cycle_collection
from roc_isa.decoder import Decoder
from roc_isa.errors import InvalidInstruction, Unsupported

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import CodeObject, KernelInfo


_FILES = {"VGPRs": registers.VGPRS, "AGPRs": registers.AGPRS, "SGPRs": registers.SGPRS}


class _Function(NamedTuple):
    """What is kept of a function that has been checked."""

    touched: int = 0
    callees: Collection[int] = ()
    calls_unknown: bool = False


def check_code_object(
    code_object: CodeObject, kernels: Collection[str] | None = None, *, strict: bool = False
) -> Iterator[Finding]:
    """Yield the findings for all of a code object, or for some kernels by name and the functions that they may call."""
    return Checker(code_object, strict).check(code_object.kernels if kernels is None else kernels, kernels is None)


class Checker:
    """Checks each function of a code object once."""

    def __init__(self, code_object: CodeObject, strict: bool) -> None:
        self.code_object = code_object
        self._strict = strict
        self._xnack = "xnack-" not in code_object.target
        symbols = [symbol for section in code_object.code_sections for symbol in section.symbols]
        self._symbols = {symbol.address: symbol for symbol in symbols if symbol.kind == "function"}
        self._names = {symbol.address: symbol.name for symbol in (*symbols, *self._symbols.values())}
        self._kernels = {kernel.entry: kernel for kernel in code_object.kernels.values()}
        # An object that is not for the HSA runtime doesn't say which of its functions start a wave.
        self._callable = self._symbols.keys() - self._kernels.keys() if code_object.version else set()
        self._functions = iter(sorted(self._symbols.keys() - self._kernels.keys()))
        """Those that are yet to be looked at for their own sake."""
        self._checked: dict[int, _Function] = {}

    def check(self, kernels: Iterable[str], with_functions: bool) -> Iterator[Finding]:
        """Check some kernels by name, and perhaps the functions that none of them calls."""
        for name in kernels:
            yield from self._check_kernel(self.code_object.kernels[name])
        if with_functions:
            yield from self._check_functions()

    def _check_kernel(self, kernel: KernelInfo) -> Iterator[Finding]:
        """Check a kernel, those of its callees that no other kernel has led to, and the registers of all."""
        forbidden = _beyond_allocation(kernel)
        pending = [kernel.entry]
        seen = set(pending)
        while pending:
            address = pending.pop()
            if address not in self._checked:
                yield from self._check(address, kernel)
            function = self._checked[address]
            if function.touched & forbidden:
                yield self._register_finding(kernel, address, forbidden)
            pending += sorted(set(function.callees) - seen)
            seen.update(pending)
            if function.calls_unknown:
                yield from self._check_functions()

    def _check_functions(self) -> Iterator[Finding]:
        """Check the functions that nothing has led to yet."""
        caller = next(iter(self._kernels.values()), None)
        for address in self._functions:
            if address not in self._checked:
                yield from self._check(address, caller)

    def _check(self, address: int, caller: KernelInfo | None) -> list[Finding]:
        try:
            findings, self._checked[address] = self._analyse(address, caller)
        except (InvalidInstruction, Unsupported) as error:
            findings, self._checked[address] = [Finding("unchecked", address, "", str(error))], _Function()
        return [dataclasses.replace(finding, function=self._name(address)) for finding in findings]

    @without_cycle_collection()
    def _analyse(self, address: int, caller: KernelInfo | None) -> tuple[list[Finding], _Function]:
        graph = self._graph(address, caller.wave_size if caller else None)
        model = checking_model(graph, self._xnack, self._strict, bool(caller and caller.descriptor.tg_split))
        program = model.program(graph)
        findings = check_program(model, graph, program, called=address in self._callable)
        lost = [block for block in program if is_computed(block.instructions[-1]) and block.callee is None]
        if address in self._kernels:
            findings += [_lost_jump(block) for block in lost if _goes_nowhere(block)]
        calls_unknown = any("returns_to_caller" not in program[block][-1].tags for block in lost)
        for block in graph.blocks:  # With no cycles left, they are freed even while the collector is paused.
            block.successors = block.predecessors = []
        return findings, _Function(_touched(program), graph.callees, calls_unknown)

    def _name(self, address: int) -> str:
        return self._kernels[address].name if address in self._kernels else self._names.get(address, hex(address))

    def _graph(self, address: int, wave_size: int | None) -> ControlFlowGraph:
        segment = self.code_object.segment_at(address)
        if segment is None or not segment.executable:
            raise InvalidInstruction(f"a call goes to {address:#x}, which is outside the code")
        symbol = self._symbols.get(address)
        end = address + symbol.size if symbol and symbol.size else None
        start = self._kernels[address].start if address in self._kernels else address
        return ControlFlowGraph.decode(
            Decoder(self.code_object.arch, wave_size), segment.data, start, segment.address, end
        )

    def _register_finding(self, kernel: KernelInfo, address: int, forbidden: int) -> Finding:
        graph = self._graph(address, kernel.wave_size)
        program = checking_model(graph, self._xnack, self._strict).program(graph)
        at, step = next(
            (at, step)
            for block in graph.blocks
            for at, step in zip(block.addresses, program.get(block, ()), strict=False)
            if (step.reads | step.writes) & forbidden
        )
        beyond = (step.reads | step.writes) & forbidden
        counts = zip(register_allocation(kernel), _FILES.items(), strict=True)
        count = next(f"{count} {name}" for count, (name, file) in counts if beyond & file)
        owner = "the kernel's descriptor" if address == kernel.entry else f"the descriptor of {kernel.name}"
        message = f"{registers.describe(beyond)} is beyond the {count} that {owner} asks for"
        return Finding("register", at, str(step.inst), message, function=self._name(address))


def _goes_nowhere(block: Block) -> bool:
    return not block.successors and "branch" in block.instructions[-1].flags


def _lost_jump(block: Block) -> Finding:
    message = "control jumps to an address that is not known, so the code there is not checked"
    return Finding("unchecked", block.addresses[-1], str(block.instructions[-1]), message)


def _touched(program: Program) -> int:
    steps = {step for steps in program.values() for step in steps}
    return reduce(or_, [step.needs for step in steps], 0) & registers.REGISTERS


def register_allocation(kernel: KernelInfo) -> tuple[int, int, int]:
    """Return how many VGPRs, AGPRs and SGPRs a wave has. With no count in the descriptor, it has every SGPR."""
    descriptor = kernel.descriptor
    sgprs = descriptor.next_free_sgpr or registers.SGPRS.bit_length()
    if "accum_offset" not in descriptor.directives:
        return descriptor.next_free_vgpr + 8 * descriptor.shared_vgpr_count, descriptor.next_free_vgpr, sgprs
    total, offset = descriptor.next_free_vgpr, descriptor.accum_offset
    return min(offset, total), max(total - offset, 0), sgprs


def _beyond_allocation(kernel: KernelInfo) -> int:
    vgprs, agprs, sgprs = register_allocation(kernel)
    return registers.vgprs_from(vgprs) | registers.agprs_from(agprs) | registers.sgprs_from(sgprs)
