"""A compiled kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from roc_isa.amdgpu.assembler import assemble_code_object
from roc_kgraph.backend.emit import Listing, assembly_file
from roc_kgraph.errors import BindError, GraphError
from roc_kgraph.expression import Expr, as_index
from roc_kgraph.graph.kernel_graph import KernelGraph
from roc_kgraph.signature import bind_arguments
from roc_kgraph.simplify import Simplifier
from roc_kgraph.values import Value


class CompiledKernel:
    """The code of one kernel, and the way to call it."""

    def __init__(self, source: KernelGraph, graph: KernelGraph, listing: Listing) -> None:
        self.name = graph.name
        self.source = source
        """The graph that it was compiled from."""
        self.graph = graph
        """The graph after the last transform."""
        self.listing = listing
        self.resources = listing.resources

    @functools.cached_property
    def assembly(self) -> str:
        """A whole file in LLVM's syntax."""
        return assembly([self])

    @functools.cached_property
    def code_object(self) -> bytes:
        return code_object([self])

    def bind(self, /, **given: Any) -> dict[str, Any]:
        """Check arrays and values against the kernel's arguments, and return the keywords of a launch."""
        graph, simplifier = self.graph, Simplifier()
        values = bind_arguments(graph.arguments, graph.tensors, given)

        def read(leaf: Expr) -> list[Value]:
            if leaf.op == "size":
                return simplifier.evaluate(as_index(graph.coordinates[leaf.detail].size), read)
            if leaf.op != "argument" or leaf.detail not in values:
                raise GraphError(f"the grid depends on {leaf}, which is no argument")
            return [simplifier.constant(int(values[leaf.detail].view("uint32")), leaf.dtype)]

        grid = []
        for axis, size, limit in zip("xyz", graph.grid, graph.target.abi.max_grid, strict=True):
            (count,) = simplifier.evaluate(as_index(size), read)
            if count.op != "constant":
                raise GraphError(f"the grid's size {size} must be integer arithmetic on the arguments")
            if count.detail > min(limit, (1 << 31) - 1):
                raise BindError(f"the launch needs {count.detail} workgroups along {axis}; the limit is {limit}")
            grid.append(max(count.detail, 1))  # Where there is nothing to do, one workgroup finds itself out of bounds.
        return {"grid": tuple(grid), "block": graph.workgroup_size, "args": list(values.values())}

    def __repr__(self) -> str:
        return f"<kernel {self.name} for {self.graph.target.arch.name}>"


def assembly(kernels: Sequence[CompiledKernel]) -> str:
    """Return one assembly file with several kernels."""
    return _file(kernels)[0]


def code_object(kernels: Sequence[CompiledKernel]) -> bytes:
    """Return one code object with several kernels."""
    text, metadata = _file(kernels)
    encoded = {line: data for kernel in kernels for line, data in kernel.listing.encoded.items()}
    target = kernels[0].graph.target
    return assemble_code_object(text, target.arch, wave_size=target.wave_size, metadata=metadata, encoded=encoded)


def _file(kernels: Sequence[CompiledKernel]) -> tuple[str, dict[str, Any]]:
    if len({repr(kernel.graph.target) for kernel in kernels}) != 1:
        raise GraphError("the kernels of one file must have one processor and one wave size")
    names = [kernel.name for kernel in kernels]
    if len(set(names)) < len(names):
        raise GraphError(f"two kernels are named {next(name for name in names if names.count(name) > 1)}")
    return assembly_file(kernels[0].graph.target, [kernel.listing for kernel in kernels])
