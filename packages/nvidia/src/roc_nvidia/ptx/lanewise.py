"""Lane-wise operations. They are the JIT's, but for those where an NVIDIA GPU needs other IR for the same bits."""

from __future__ import annotations

from collections.abc import Sequence

from roc_isa.semantics.ir import Node, Rounding, Subroutine
from roc_nvidia.ptx.warp import Warp
from roc_vm.extending import TYPES, Var, lower, plain_arithmetic, with_nan_rule

_ARITHMETIC = ("fadd", "fsub", "fmul", "fdiv", "fma", "sqrt")
_DIRECTIONS = {Rounding.UP: "rp", Rounding.DOWN: "rm", Rounding.ZERO: "rz"}


def lanewise(warp: Warp, node: Node, operands: Sequence[Var]) -> Var:
    """Return one lane's value of a node."""
    match node.op:
        case "const":
            return warp.constant(TYPES[node.type], node.attr)
        case "lookup":
            return table_entry(warp, node, operands[0].min(len(node.attr) - 1))
        case "rarely":
            return _rarely(warp, node.attr, *operands)
        case "fma_directed":
            text = f"fma.{_DIRECTIONS[node.attr]}.f64 $0, $1, $2, $3"
            return with_nan_rule(warp.ptx(["double"], text, *operands, pure=True)[0], operands)
        case "from_half" | "to_half" | "fpext" | "fptrunc":
            return _convert(warp, node.op, operands[0])
    return lower(node, operands)


def table_entry(warp: Warp, node: Node, index: Var) -> Var:
    """Return one of the bit patterns in a node's attribute."""
    if node.type == "i1":
        return warp.element(warp.table("i8", node.attr), "i8", index) != 0
    return warp.element(warp.table(TYPES[node.type], node.attr), TYPES[node.type], index)


def apply(warp: Warp, callee: Subroutine, arguments: Sequence[Var], without_nans: bool = False) -> Var:
    """Return the result of a lane-wise subroutine, written in place."""
    values = dict(zip(callee.parameters, arguments, strict=True))
    for node in callee.operations:
        if node.op != "param":
            operands = [values[arg] for arg in node.args]
            is_plain = without_nans and node.op in _ARITHMETIC
            values[node] = plain_arithmetic(node, *operands) if is_plain else lanewise(warp, node, operands)
    return values[callee.results[0]]


def _rarely(warp: Warp, callee: Subroutine, condition: Var, usual: Var, *arguments: Var) -> Var:
    def body(warp: Warp, *params: Var) -> None:
        warp.ret(apply(warp, callee, params))

    result = warp.variable(usual)
    with warp.when(condition, rare=True):
        result.set(warp.outline(f"rarely.{callee.digest}", usual.type, body, *arguments))
    return result.get()


def _convert(warp: Warp, op: str, value: Var) -> Var:
    """Convert between float formats. The GPU drops a NaN's sign and payload, which the traces keep."""
    if op == "from_half":
        bits = value.resize("i32")
        (number,) = warp.ptx(["float"], "cvt.f32.f16 $0, $1", value, pure=True)
        nan = ((bits & 0x8000) << 16 | bits << 13 | 0x7FC0_0000).view("float")
        return number.compare("uno", number, "fcmp").select(nan, number)
    if op == "to_half":
        bits = value.view("i32")
        (number,) = warp.ptx(["i16"], "cvt.rn.f16.f32 $0, $1", value, pure=True)
        nan = (bits >> 16 & 0x8000 | bits >> 13 & 0x3FF | 0x7E00).resize("i16")
    elif op == "fpext":
        bits, number = value.view("i32").resize("i64"), value.cast("fpext", "double")
        nan = (bits >> 31 << 63 | bits << 29 | 0x7FF8 << 48).view("double")
    else:
        bits, number = value.view("i64"), value.cast("fptrunc", "float")
        nan = (bits >> 63 << 31 | bits >> 29 & 0x3F_FFFF | 0x7FC0_0000).resize("i32").view("float")
    return value.compare("uno", value, "fcmp").select(nan, number)
