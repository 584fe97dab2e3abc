"""The general matrix product, written in the front end."""

from __future__ import annotations

from typing import Any

from roc_isa import Architecture
from roc_kgraph.backend.compiled import CompiledKernel
from roc_kgraph.expressions import datatypes as types
from roc_kgraph.expressions.datatypes import DataType, data_type
from roc_kgraph.expressions.expression import literal
from roc_kgraph.frontend.command import Command
from roc_kgraph.frontend.tensors import matmul
from roc_kgraph.graph.signature import Size
from roc_kgraph.target import CompileTarget
from roc_kgraph.tiling.matrix import accumulator_type, shapes_for

_FNUZ = {types.fp8: types.fp8fnuz, types.bf8: types.bf8fnuz}


def gemm(
    arch: str | Architecture,
    dtype: Any = "f16",
    *,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: bool | float = False,
    beta: bool | float = False,
    name: str = "gemm",
    wave_size: int | None = None,
    **parameters: Any,
) -> CompiledKernel:
    """Compile `d = alpha * (a @ b) + beta * c`, for any sizes and strides and an optional leading batch axis.

    `alpha` and `beta` are left out if False, arguments if True, and else constants. As in BLAS, what is multiplied
    by 0 isn't read. A dtype such as `mxfp4` is block-scaled, and adds the arguments `a_scale` and `b_scale`. The
    other keywords are those of `Parameters`.
    """
    scaled = isinstance(dtype, str) and dtype.strip().lower().startswith("mx")
    element = _native(CompileTarget(arch, wave_size), dtype.strip()[2:] if scaled else dtype, scaled)
    k, wide = Command(name, **parameters), accumulator_type(element)
    scale: Any = k.scalar("alpha", wide) if alpha is True else alpha
    reads_operands = scale != 0 if alpha is True else None if alpha is False or alpha else literal(False)

    def operand(name: str, dtype: DataType, left: bool) -> Any:
        inner = Size("K", element.values / dtype.values)
        axes, transposed = (["M", inner], transpose_a) if left else ([inner, "N"], transpose_b)
        tensor = k.tensor(name, dtype, ["B?", *map(str, axes[::-1] if transposed else axes)]).read_if(reads_operands)
        return tensor.mT if transposed else tensor

    operands = [operand("a", element, True), operand("b", element, False)]
    operands += [operand("a_scale", types.e8m0, True), operand("b_scale", types.e8m0, False)] if scaled else []
    result = matmul(*operands)
    stored = result.dtype if out_dtype is None else data_type(out_dtype)
    if alpha is not False:
        result = result * scale
    if beta is not False:
        c = k.tensor("c", stored, "B? M N")
        if beta is True:
            weight = k.scalar("beta", wide)
            result = result + c.read_if(weight != 0).astype(wide) * weight
        elif beta != 0:
            result = result + c.astype(wide) * beta
    k.tensor("d", stored, "B? M N")[...] = result.astype(stored)
    return k.compile(arch, wave_size)


def _native(target: CompileTarget, dtype: Any, scaled: bool) -> DataType:
    """Take the names `fp8` and `bf8` for whichever encoding the processor multiplies."""
    element = data_type(dtype)
    loose = isinstance(dtype, str) and dtype.strip().lower() == element.name and element in _FNUZ
    return _FNUZ[element] if loose and shapes_for(target, _FNUZ[element], _FNUZ[element], scaled) else element
