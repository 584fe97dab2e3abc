"""A kernel's PTX, which LLVM makes from its functions."""

from __future__ import annotations

import collections
import functools
import re
from typing import Any

import llvmlite.binding as llvm

from roc_isa.collector import without_cycle_collection
from roc_isa.locks import shared_state
from roc_isa.semantics import File, GroupSlot
from roc_nvidia.ptx.kernel import KernelWriter
from roc_nvidia.ptx.survey import Survey
from roc_nvidia.ptx.warp import HOST
from roc_nvidia.records import ENTRY, WARP, Program, Shape
from roc_vm.extending import Tracer

_PASSES = ("sroa", "ipsccp", "dead_arg_elimination", "aggressive_dce", "instruction_combine", "simplify_cfg")
_REGISTERS = 512
"""A quarter of a multiprocessor has so many for each lane, which its warps share."""
_SPARE_REGISTERS, _PRODUCT_REGISTERS, _CALL_REGISTERS = 20, 64, 32
_MOST_LINES_WITH_CALLS = 40_000
"""The driver takes half a minute to optimise twice so many, as the device library's `malloc` has."""


@functools.cache
def _target_machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(HOST.triple).create_target_machine(HOST.cpu, "+ptx70", opt=2)


def _most_registers(survey: Survey) -> int:
    """Return the registers that a thread may have. Left to itself, NVIDIA's assembler takes far too many or few."""
    counts = collections.Counter(file for file, _ in survey.touched)
    wanted = counts[File.VECTOR] * survey.lanes // WARP + counts[File.SCALAR] // 2 + _SPARE_REGISTERS
    wanted += _PRODUCT_REGISTERS * bool(survey.staging_bytes) + _CALL_REGISTERS * bool(survey.landings)
    warps = max(_REGISTERS // (wanted + -wanted % 8), -(-survey.shape.most_waves // 4))
    return min(_REGISTERS // warps & ~7, 255)


def _keeping_nans(ptx: str) -> str:
    """LLVM makes `neg` and `abs` of operations on a sign bit. On the GPU those change a NaN, so undo that."""

    def on_bits(found: re.Match[str]) -> str:
        sign = 1 << int(found["bits"]) - 1
        operation, mask = ("xor", sign) if found["operation"] == "neg" else ("and", sign - 1)
        return f"{operation}.b{found['bits']} {found['operands']}, {mask:#x};"

    return re.sub(r"\b(?P<operation>neg|abs)\.f(?P<bits>32|64)\s+(?P<operands>[^;]*);", on_bits, ptx)


def compile_kernel(tracer: Tracer, shape: Shape) -> Program:
    """Return the program for workgroups of a shape. Raises `NeedsCpu`."""
    with shared_state, without_cycle_collection(), llvm.create_context() as context:
        survey, machine = Survey(tracer, shape), _target_machine()
        writer = KernelWriter(survey)
        writer.write()
        writer.warp.attributes = f'"nvvm.maxnreg"="{_most_registers(survey)}"'
        header = f'target triple = "{HOST.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        with llvm.parse_assembly(header, context) as module:
            for function in writer.warp.functions.values():
                module.link_in(llvm.parse_assembly(header + function.text(), context))
            for name in writer.warp.functions.keys() - {ENTRY}:
                module.get_function(name).linkage = "internal"
            module.verify()
            manager = llvm.create_new_module_pass_manager()
            for name in _PASSES:
                getattr(manager, f"add_{name}_pass")()
            manager.add_global_dead_code_eliminate_pass()
            manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            ptx = _keeping_nans(machine.emit_assembly(module))
            return Program(
                ptx=ptx,
                is_worth_optimising=not survey.landings or ptx.count("\n") < _MOST_LINES_WITH_CALLS,
                staging_bytes=survey.staging_bytes,
                windows=list(survey.windows),
                reasons=list(writer.reasons),
                reads_clock=(File.GROUP, GroupSlot.TIME) in survey.used,
                uses_launch_state=(File.GROUP, GroupSlot.LAUNCH_STATE) in survey.used or File.GROUP in survey.indexed,
                has_atomics=survey.has_atomics,
                indexes_scratch=survey.indexes_scratch,
                may_wait=survey.may_wait,
                may_give_up=writer.may_give_up,
            )
