"""`roc check`: finds missing waits and nops, and registers past a kernel's allocation, without running anything."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from roc_cli.inputs import code_objects
from roc_cli.options import Arch, File, Json, KernelName, ReportFile, Suppress
from roc_cli.output import printable, progress
from roc_cli.overwriting import sparing_inputs
from roc_isa import architectures
from roc_isa.collector import without_cycle_collection

if TYPE_CHECKING:
    from roc_isa.amdgpu.objects import CodeObject
    from roc_isa.analysis import Finding
    from roc_isa.analysis.reports import Report


def check(
    file: File,
    arch: Arch = None,
    kernel: KernelName = None,
    as_json: Json = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also apply the rules on which LLVM and AMD's manuals disagree.")
    ] = False,
    suppress: Suppress = None,
    report: ReportFile = None,
) -> None:
    """Find missing waits, missing hazard nops, and registers beyond a kernel's allocation.

    Nothing runs, so it needs no inputs. Without --arch, it checks every target in the file.
    It prints nothing for correct code, and exits with 1 if it finds anything.

    \b
    Example:
      roc check examples/kernels/saxpy.gfx942.hsaco
    """
    from roc_cli.findings import check_report_path, offers, save_report
    from roc_isa.amdgpu.analysis.batch import check_code_objects
    from roc_isa.analysis.reports import distinct
    from roc_isa.analysis.suppressions import Suppression, read_suppressions, suppressions_in_force

    check_report_path(report)
    suppressions = suppressions_in_force() + [each for path in suppress or () for each in read_suppressions(path)]
    with sparing_inputs([report]):
        selection = _select(list(_every_code_object(file, arch)), kernel, file)
    reports, details = [], []
    with progress("checking") as update, without_cycle_collection():
        for code_object, finding in check_code_objects(selection, strict=strict, progress=update):
            found = _report(code_object, finding)
            if any(each.covers(found) for each in suppressions):
                continue
            reports.append(found)
            details.append(_details(code_object, finding) | {"suppression": str(Suppression.of(found))})
            if not as_json:
                print(_text(details[-1]))
    if report:
        save_report(report, distinct(reports))
    if as_json:
        kernels = sum(len(each.kernels if names is None else names) for each, names in selection.items())
        print(json.dumps({"code_objects": len(selection), "kernels": kernels, "findings": details}, indent=2))
    elif reports and (suppress or suppressions):
        print(offers(reports))
    if reports:
        raise typer.Exit(1)


def _every_code_object(file: Path, arch: str | None) -> Iterator[CodeObject]:
    from roc_isa.amdgpu.objects import list_targets
    from roc_isa.amdgpu.source import is_source

    can_reopen = file.is_file() and not is_source(file)
    targets = list(list_targets(file)) if arch is None and can_reopen else []
    installed = {each.name for each in architectures()}
    unknown = [target for target in targets if target.partition(":")[0] not in installed]
    if len(targets) < 2 or unknown == targets:
        yield from code_objects(file, arch)
        return
    if unknown:
        print(f"roc: not checked, because no installed plugin provides them: {', '.join(unknown)}", file=sys.stderr)
    for target in targets:
        if target not in unknown:
            # Asking for one target also gives the objects for others that it can run.
            yield from (
                each for each in code_objects(file, target) if each.target == target or each.target not in targets
            )


def _select(objects: list[CodeObject], kernel: str | None, file: Path) -> dict[CodeObject, list[str] | None]:
    from roc_isa.amdgpu.names import matching, no_such_name

    if kernel is None:
        return dict.fromkeys(objects)
    selection: dict[CodeObject, list[str] | None]
    selection = {each: names for each in objects if (names := matching(each.kernels, kernel))}
    if not selection:
        raise no_such_name(kernel, {name for each in objects for name in each.kernels}, printable(str(file)))
    return selection


def _report(code_object: CodeObject, finding: Finding) -> Report:
    from roc_isa.analysis.reports import Place, Report

    def place(address: int, instruction: str) -> Place:
        source = code_object.source_line(address)
        return Place(address, instruction, source.file, source.line) if source else Place(address, instruction)

    places = [place(finding.address, finding.instruction)]
    places += [place(finding.cause.address, finding.cause.text)] if finding.cause else []
    return Report(finding.kind, finding.function, code_object.target, finding.message, tuple(places))


def _details(code_object: CodeObject, finding: Finding) -> dict[str, Any]:
    from roc_isa.amdgpu.objects import demangle

    def site(address: int, instruction: str) -> dict[str, Any]:
        line = code_object.source_line(address)
        return {"address": address, "instruction": instruction, "source": str(line) if line else None}

    return {
        "kind": finding.kind,
        "code_object": code_object.label,
        "target": code_object.target,
        "function": finding.function,
        "demangled": demangle(finding.function),
        "message": finding.message,
        **site(finding.address, finding.instruction),
        "cause": site(finding.cause.address, finding.cause.text) if finding.cause else None,
        "fix": list(finding.fix),
    }


def _text(report: dict[str, Any]) -> str:
    def site(label: str, where: dict[str, Any]) -> str:
        source = f"  ; {where['source']}" if where["source"] else ""
        return f"  {label:<7}{where['address']:#x}  {where['instruction']}{source}"

    lines = [f"{report['code_object']}: {report['demangled']}: {report['kind']}: {report['message']}"]
    if report["cause"]:
        lines.append(site("after", report["cause"]))
    if report["instruction"]:
        lines.append(site("at", report))
    if report["fix"]:
        lines.append(f"  insert {'; '.join(report['fix'])}")
    return "\n".join(map(printable, lines))
