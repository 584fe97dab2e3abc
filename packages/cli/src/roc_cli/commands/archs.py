"""`roc archs`."""

import json
import textwrap
from typing import Annotated, Any

import typer

from roc_cli.options import Arch, Json
from roc_cli.output import print_table
from roc_isa import Architecture, architectures, get_architecture


def archs(
    arch: Arch = None,
    coverage: Annotated[
        bool, typer.Option("--coverage", help="Count the instructions that decode and execute, and name the others.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the installed architectures.

    A family's name stands for its first processor. --coverage covers those, or the one that --arch names.

    \b
    Example:
      roc archs --coverage --arch gfx942
    """
    chosen = [get_architecture(arch)] if arch else architectures()
    families: dict[str, list[Architecture]] = {}
    for each in chosen:
        families.setdefault(each.family, []).append(each)
    if coverage:
        _print_coverage([_coverage(members[0]) for members in families.values()], as_json)
    elif as_json:
        keys = ("name", "family", "number", "isa", "wave_sizes")
        print(json.dumps([{key: getattr(each, key) for key in keys} for each in chosen], indent=2))
    elif not chosen:
        print("No architecture is installed: in a clone of roc, run `pip install ./packages/{isa-core,arch-cdna}`.")
    else:
        print_table(("family", "number", "wave sizes", "processors"), map(_family_row, families.values()))


def _family_row(members: list[Architecture]) -> tuple[object, ...]:
    first = members[0]
    return first.family, first.number, " ".join(map(str, first.wave_sizes)), " ".join(each.name for each in members)


def _coverage(arch: Architecture) -> dict[str, Any]:
    from roc_isa.semantics import coverage

    found = coverage(arch)
    excluded: dict[str, list[str]] = {}
    for opcode, kind in sorted(found.excluded.items()):
        excluded.setdefault(kind, []).append(opcode)
    counts = {"decoded": len(found.decoded), "executed": len(found.executed)}
    return {"name": arch.name, "family": arch.family, **counts, "excluded": excluded, "missing": sorted(found.missing)}


def _print_coverage(reports: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(reports, indent=2))
        return
    rows = []
    for report in reports:
        counts = report["decoded"], report["executed"], sum(map(len, report["excluded"].values()))
        rows.append((report["name"], report["family"], *counts, len(report["missing"])))
    print_table(("processor", "family", "decode", "execute", "left out", "missing"), rows)
    for report in reports:
        for kind, opcodes in {**report["excluded"], "missing": report["missing"]}.items():
            if opcodes:
                print(f"\n{report['name']}, {kind}:")
                print(textwrap.indent(textwrap.fill(" ".join(opcodes), 108), "  "))
