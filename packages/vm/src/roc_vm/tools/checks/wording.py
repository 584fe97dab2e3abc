"""Puts what the checks found into words."""

from __future__ import annotations

from dataclasses import dataclass

from roc_vm.errors import KernelFault
from roc_vm.runtime import faults
from roc_vm.runtime.state import NOWHERE
from roc_vm.runtime.workspace import Workspace
from roc_vm.tools.checks import stamps
from roc_vm.tools.checks.births import StoredBirth
from roc_vm.tools.checks.records import MAX_FINDINGS, WAVE_SHIFT, Finding, Problem, register_name
from roc_vm.tools.checks.reporting import Found
from roc_vm.tools.checks.tracer import CheckingTracer

_OTHER_IN_FLIGHT = {
    Problem.LDS_IN_FLIGHT: "load",
    Problem.LDS_READ_IN_FLIGHT: "read",
    Problem.OVERLAPPING_TRANSFERS: "first load",
}
_LDS_RACES = Problem.LDS_RACE, Problem.RACING_LDS_READ, Problem.OVERWRITTEN_LDS_READ
_GLOBAL_RACES = (
    Problem.GLOBAL_RACE,
    Problem.RACING_LOAD,
    Problem.OVERWRITTEN_LOAD,
    Problem.STALE_LOAD,
    Problem.STALE_STORE,
)
_AT_GLOBAL_ADDRESS = *_GLOBAL_RACES, Problem.PAST_BUFFER, Problem.IN_GAP, Problem.UNWRITTEN_UPDATE
_KINDS = {
    **dict.fromkeys((Problem.REGISTER_IN_FLIGHT, *_OTHER_IN_FLIGHT), "missing wait"),
    **dict.fromkeys((*_LDS_RACES, *_GLOBAL_RACES), "race"),
    **dict.fromkeys(
        (Problem.UNDEFINED_STORE, Problem.UNDEFINED_ADDRESS, Problem.UNDEFINED_BRANCH), "uninitialised value"
    ),
    Problem.UNWRITTEN_UPDATE: "uninitialised value",
    **dict.fromkeys(
        (Problem.PAST_LDS, Problem.READ_PAST_LDS, Problem.PAST_BUFFER, Problem.IN_GAP, Problem.PAST_REGISTERS),
        "out of bounds",
    ),
    **dict.fromkeys((Problem.TOO_MANY_BARRIERS, Problem.TOO_MANY_FINDINGS), "limit"),
}
_UNDEFINED_USES = {
    Problem.UNDEFINED_STORE: "is stored",
    Problem.UNDEFINED_ADDRESS: "is used as an address",
    Problem.UNDEFINED_BRANCH: "decides a branch",
}


@dataclass(frozen=True)
class Wording:
    """The words for one launch's findings."""

    tracer: CheckingTracer
    workspace: Workspace
    epoch_bits: int

    def finding(self, row: Finding, unwritten_load: Finding | None) -> Found:
        """Describe a row. For the use of an unset value, `unwritten_load` is where that may come from."""
        problem = Problem(row.problem)
        x, y, z = row.workgroup
        text = f"{_KINDS[problem]}: {self._explain(problem, row)}"
        fault = faults.located(
            KernelFault,
            text,
            self.tracer,
            (x, y, z),
            wave=row.wave,
            offset=row.site,
            lane=None if row.lane < 0 else row.lane,
        )
        other_party, sites = self._other_party(problem, row), _sites(row)
        if load := unwritten_load:
            other_party = f"; {faults.cite(self.tracer, load.site)} loads {self._never_written(load.detail)}"
            sites.append(load.site)
        fault.args = (f"{fault}{other_party}" + (f" [{row.count} times]" if row.count > 1 else ""),)
        fault.kind, fault.address = _KINDS[problem], row.detail if problem in _AT_GLOBAL_ADDRESS else None
        return Found(fault, sites)

    def birth(self, birth: StoredBirth) -> Found:
        """Describe the making of a NaN or an infinity that was stored."""
        kind, inst = "nan or infinity", self.tracer.decode(birth.site)
        if isinstance(inst, str):
            text = f"{kind}: one is stored, and so many have been made since that its origin is forgotten"
            fault = faults.located(KernelFault, text, self.tracer, birth.workgroup, offset=birth.store)
            fault.kind = kind
            return Found(fault, [birth.store])
        result, *operands = birth.values
        prefix = "its products and the addend " * bool(inst.flags & {"MFMA", "WMMA", "SWMMAC"})
        listed = " and ".join(filter(None, [", ".join(operands[:-1]), operands[-1]]))
        if inst.opcode.startswith("v_div_fixup"):
            listed = " / ".join(reversed(operands))
        text, place = f"{kind}: {result} is made of {prefix}{listed}", (self.tracer, birth.workgroup)
        fault = faults.located(KernelFault, text, *place, wave=birth.wave, offset=birth.site, lane=birth.lane)
        fault.args, fault.kind = (f"{fault}; it reaches memory in {faults.cite(self.tracer, birth.store)}",), kind
        return Found(fault, [birth.site, birth.store])

    def _never_written(self, address: int) -> str:
        return f"bytes that were never written, {self._place(address)}"

    def _explain(self, problem: Problem, row: Finding) -> str:
        arch = self.workspace.abi.arch
        match problem:
            case Problem.REGISTER_IN_FLIGHT:
                return f"{register_name(row.detail, arch)} is used before its load was waited for"
            case Problem.LDS_IN_FLIGHT:
                return f"LDS address {row.detail:#x} is used before its load was waited for"
            case Problem.LDS_READ_IN_FLIGHT:
                return f"LDS address {row.detail:#x} is overwritten while a read of it may still be in flight"
            case Problem.OVERLAPPING_TRANSFERS:
                return f"LDS address {row.detail:#x} is filled by two loads that may land in either order"
            case Problem.STALE_LOAD | Problem.STALE_STORE:
                model, is_near = self.tracer.memory_model, self.workgroup_of(row.stamp) == tuple(row.workgroup)
                needs = str(model.workgroup if is_near else model.device)
                if not is_near and model.workgroup and model.workgroup.invalidations:
                    needs += f"; other waves need `{model.workgroup.invalidations[0].text}` after their barrier"
                return (
                    f"global memory {self._place(row.detail)}, is accessed when another wave's store may not be visible"
                    f" (the {'barrier' if is_near else 'flag'} between them needs {needs})"
                )
            case _ if problem in _LDS_RACES:
                return f"LDS address {row.detail:#x} is accessed with no barrier since another wave's access"
            case _ if problem in _GLOBAL_RACES:
                return f"global memory {self._place(row.detail)}, is accessed in no order with another wave's access"
            case Problem.UNWRITTEN_UPDATE:
                return f"an atomic updates {self._never_written(row.detail)}"
            case Problem.PAST_LDS | Problem.READ_PAST_LDS:
                return f"LDS address {row.detail:#x} is past the workgroup's {self.workspace.geometry.lds_bytes} bytes"
            case Problem.PAST_BUFFER:
                return f"an access {self._place(row.detail)}, ends outside it"
            case Problem.IN_GAP:
                return f"an access {self._place(row.detail)}, falls between the elements of that strided view"
            case Problem.PAST_REGISTERS:
                limit, number = divmod(row.detail, 1 << 32)
                return (
                    f"register {register_name(number, arch)} is past the {limit} that the kernel's descriptor allocates"
                )
            case Problem.TOO_MANY_FINDINGS:
                return f"a launch keeps {MAX_FINDINGS} findings, harmless and suppressed ones too, so some may be lost"
            case Problem.TOO_MANY_BARRIERS:
                return f"with this many workgroups, each can be checked for {(1 << self.epoch_bits) - 2} barriers"
        return f"it {_UNDEFINED_USES[problem]}"

    def _place(self, address: int) -> str:
        return faults.relation(faults.nearest_region(self.workspace, address), address)

    def _other_party(self, problem: Problem, row: Finding) -> str:
        role = "load" if problem is Problem.REGISTER_IN_FLIGHT else _OTHER_IN_FLIGHT.get(problem, "other access")
        if not row.stamp:
            return "" if row.other_site == NOWHERE else f"; the {role} is {faults.cite(self.tracer, row.other_site)}"
        cited, wave = faults.cite(self.tracer, stamps.other_site(row)), (row.stamp & stamps.WAVE_BITS) >> WAVE_SHIFT
        return f"; the {role} is {cited}, by workgroup {self.workgroup_of(row.stamp)}, wave {wave}"

    def workgroup_of(self, stamp: int) -> tuple[int, int, int]:
        rest, x = divmod((stamp >> stamps.EPOCH_SHIFT + self.epoch_bits) - 1, self.workspace.geometry.grid[0])
        z, y = divmod(rest, self.workspace.geometry.grid[1])
        return x, y, z


def _sites(row: Finding) -> list[int]:
    sites = row.site, stamps.other_site(row) if row.stamp else row.other_site
    return [site for site in sites if site != NOWHERE]
