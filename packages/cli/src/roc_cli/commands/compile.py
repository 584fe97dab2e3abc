"""`roc compile`."""

from pathlib import Path
from typing import Annotated

import typer

from roc_cli.options import Arch, Flags, UsageError, WaveSize
from roc_cli.output import write_atomically
from roc_cli.overwriting import refuse_source_name, sparing_inputs


def compile(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A kernel graph (.py), assembly (.s), .cl or .hip.")],
    arch: Arch = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT", help="The file to write; FILE.hsaco by default.")
    ] = None,
    flags: Flags = None,
    kernel: Annotated[
        str | None, typer.Option("--kernel", "-k", metavar="NAME", help="Which kernel of a .py file.")
    ] = None,
    wave_size: WaveSize = None,
    show_graph: Annotated[
        str | None,
        typer.Option(metavar="PASS", help="Write the kernel graph after this pass: DOT, .svg or .kgraph text."),
    ] = None,
    disable: Annotated[list[str] | None, typer.Option(metavar="PASS", help="Leave out an optional pass.")] = None,
) -> None:
    """Compile a kernel graph, or assembly, to a code object.

    For a kernel graph, an OUT that ends in .s gets the assembly. OpenCL C and HIP go to your clang or hipcc.

    \b
    Example:
      roc compile examples/kernels/iota.s --arch gfx942 -o iota.hsaco
    """
    from roc_isa.amdgpu.source import compile_source, is_source

    is_graph = file.suffix.lower() == ".py"
    if not is_graph and not is_source(file):
        raise UsageError(f"{file}: can't tell its language: the name must end in .py, .s, .cl or .hip")
    if output is None and show_graph is None:
        output = Path(file.with_suffix(".hsaco").name)
    if output is not None:
        refuse_source_name(output, may_be_assembly=is_graph)
    if is_graph:
        from roc_cli.commands.compile_graph import compile_graph

        if arch is None or flags:
            raise UsageError("--flag is for .s, .cl and .hip files" if flags else "a kernel graph needs --arch")
        compile_graph(
            file, arch, output, kernel=kernel, wave_size=wave_size, show_graph=show_graph, disable=disable or ()
        )
        return
    if output is None or kernel or show_graph or disable:
        raise UsageError("--kernel, --show-graph and --disable are for kernel graphs, in .py files")
    with sparing_inputs([output]):
        code = compile_source(file, arch, flags=["-g0", *(flags or ())], wave_size=wave_size)
    write_atomically(output, code)
