"""A kernel's PTX, which LLVM makes from its functions."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from roc_isa.locks import shared_state
from roc_isa.semantics import File, GroupSlot
from roc_nvidia.ptx.kernel import KernelWriter
from roc_nvidia.ptx.survey import Survey
from roc_nvidia.ptx.warp import HOST
from roc_nvidia.records import ENTRY
from roc_vm.extending import Tracer

_PASSES = ("sroa", "instruction_combine", "simplify_cfg", "aggressive_dce")


class Program(NamedTuple):
    """What the driver loads, and what a launch needs to know of it."""

    ptx: str
    staging_bytes: int
    """The shared memory that each wave needs for matrix operands."""
    reads_clock: bool
    reasons: list[str]
    """The texts that a `Report` may refer to."""


@functools.cache
def _target_machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(HOST.triple).create_target_machine(HOST.cpu, "+ptx70", opt=2)


def compile_kernel(tracer: Tracer, threads: int) -> Program:
    """Return the program for blocks of up to so many threads. Raises `NeedsCpu`."""
    with shared_state, llvm.create_context() as context:
        survey, machine = Survey(tracer), _target_machine()
        writer = KernelWriter(survey)
        writer.write()
        writer.warp.attributes = f'"nvvm.maxntid"="{threads}"'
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
            manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            reads_clock = (File.GROUP, GroupSlot.TIME) in survey.used
            return Program(machine.emit_assembly(module), survey.staging_bytes, reads_clock, list(writer.reasons))
