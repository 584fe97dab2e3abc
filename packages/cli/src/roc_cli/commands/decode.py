"""`roc decode`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roc_cli.inputs import code_objects, input_path
from roc_cli.options import Arch, Json, KernelName, UsageError, WaveSize, refuse_together
from roc_cli.output import use_colour

if TYPE_CHECKING:
    from roc_cli.listing.regions import Region


def decode(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE", help="A code object, bundle, host program or library; a source; or - for stdin."
        ),
    ] = None,
    arch: Arch = None,
    kernel: KernelName = None,
    hex_text: Annotated[
        str | None,
        typer.Option("--hex", metavar="TEXT", help="Decode these 32-bit words (BF800000) or bytes (0x00,0x00,...)."),
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="FILE is bare machine code.")] = False,
    wave_size: WaveSize = None,
    plain: Annotated[bool, typer.Option("--plain", help="Print one instruction a line, and nothing else.")] = False,
    as_json: Json = False,
    stats: Annotated[bool, typer.Option("--stats", help="Count the instructions, by kind and by name.")] = False,
    cfg: Annotated[bool, typer.Option("--cfg", help="Print the control-flow graphs, in Graphviz's DOT.")] = False,
    traces: Annotated[bool, typer.Option("--traces", help="Print the operations that each kernel runs as.")] = False,
    llvm_ir: Annotated[bool, typer.Option("--llvm-ir", help="Print the LLVM IR that each kernel runs as.")] = False,
) -> None:
    """Disassemble machine code, in LLVM's syntax.

    \b
    Examples:
      roc decode examples/kernels/saxpy.gfx942.hsaco
      roc decode --arch gfx1100 --hex "7E020280 BFB00000"
    """
    refuse_together(plain=plain, json=as_json, cfg=cfg)
    refuse_together(plain=plain, stats=stats, cfg=cfg)
    refuse_together(hex=hex_text is not None, raw=raw, kernel=kernel)
    if traces or llvm_ir:
        others = {"plain": plain, "json": as_json, "stats": stats, "cfg": cfg, "raw": raw, "wave_size": wave_size}
        refuse_together(traces=traces, llvm_ir=llvm_ir, hex=hex_text is not None, **others)
        _print_translations(file, arch, kernel, llvm_ir)
        return
    regions = _regions(file, hex_text, raw, arch, kernel, wave_size)
    if stats:
        from roc_cli.listing.statistics import print_statistics

        print_statistics(regions, as_json)
    elif cfg:
        from roc_cli.listing.graphs import control_flow

        sys.stdout.write(control_flow(regions))
    elif as_json:
        from roc_cli.listing.records import json_array

        sys.stdout.writelines(json_array(regions))
    else:
        from roc_cli.listing.text import annotated_text, plain_text

        sys.stdout.writelines(plain_text(regions) if plain else annotated_text(regions, use_colour()))


def _print_translations(file: Path | None, arch: str | None, name: str | None, as_ir: bool) -> None:
    import roc_vm

    if file is None:
        raise UsageError("give a FILE; see `roc decode --help`")
    module = roc_vm.Module(list(code_objects(file, arch)))
    for kernel in module.values() if name is None else [module[name]]:
        sys.stdout.write(kernel.llvm_ir() if as_ir else kernel.traces())


def _regions(
    file: Path | None, hex_text: str | None, raw: bool, arch: str | None, kernel: str | None, wave_size: int | None
) -> Iterator[Region]:
    from roc_cli.listing.bare import parse_hex, read_raw
    from roc_cli.listing.regions import Region, regions_of
    from roc_isa import Decoder

    if (file is None) == (hex_text is None):
        raise UsageError("give either a FILE or --hex; see `roc decode --help`")
    if file is not None and not raw:
        return regions_of(code_objects(file, arch), kernel, wave_size, str(file))
    if arch is None:
        raise UsageError(f"{'--raw' if raw else '--hex'} needs --arch; `roc archs` lists the architectures")
    decoder = Decoder(arch, wave_size)
    data = parse_hex(hex_text or "") if file is None else read_raw(input_path(file))
    return iter([Region(decoder, 0, memoryview(data))])
