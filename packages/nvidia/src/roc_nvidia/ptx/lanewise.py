"""Lane-wise operations. They are the JIT's, but for those where an NVIDIA GPU needs other IR for the same bits."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from roc_isa.semantics.ir import Node, Rounding, Subroutine
from roc_nvidia.ptx.warp import Warp
from roc_vm.extending import TYPES, Var, lower, plain_arithmetic, with_nan_rule

_ARITHMETIC = ("fadd", "fsub", "fmul", "fdiv", "fma", "sqrt")
_TO_INTEGERS = {"floor": "floor", "ceil": "ceil", "ftrunc": "trunc", "rint": "roundeven"}
_KEEP_NAN = {*_ARITHMETIC, *_TO_INTEGERS, "from_half", "to_half", "fpext", "fptrunc"}
"""The operations that make a NaN of any NaN operand, though on the GPU not the right one."""
DOUBTFUL = _KEEP_NAN | {"rarely"}
"""The operations that are quicker if their results needn't always be right."""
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
            return _convert(warp, node, operands[0])
    return lower(node, operands)


def table_entry(warp: Warp, node: Node, index: Var) -> Var:
    """Return one of the bit patterns in a node's attribute."""
    if node.type == "i1":
        return warp.element(warp.table("i8", node.attr), "i8", index) != 0
    return warp.element(warp.table(TYPES[node.type], node.attr), TYPES[node.type], index)


def apply(warp: Warp, callee: Subroutine, arguments: Sequence[Var]) -> list[Var]:
    """Return the results of a lane-wise subroutine, written in place."""
    return apply_to_each(warp, callee, [arguments])[0]


def apply_to_each(
    warp: Warp, callee: Subroutine, calls: Sequence[Sequence[Var]], without_nans: bool = False
) -> list[list[Var]]:
    """Return its results for each list of arguments, with their operations interleaved."""
    frames = [dict(zip(callee.parameters, arguments, strict=True)) for arguments in calls]
    for node in callee.operations:
        method = _plainly if without_nans and node.op in (*_ARITHMETIC, *_TO_INTEGERS) else lanewise
        for values in frames if node.op != "param" else ():
            values[node] = method(warp, node, [values[arg] for arg in node.args])
    return [[values[result] for result in callee.results] for values in frames]


def attempt(warp: Warp, callee: Subroutine, arguments: Sequence[Var]) -> tuple[list[Var], Var]:
    """Return what the results of a lane-wise subroutine usually are, and whether they may be wrong."""
    values, doubts = dict(zip(callee.parameters, arguments, strict=True)), list[Var]()
    untested: dict[str, Var] = {}  # One comparison tells whether either of two values is a NaN.
    passed_on = {arg for node in callee.operations if node.op in _KEEP_NAN - {"to_half"} for arg in node.args}
    for node in callee.operations:
        operands = [values[arg] for arg in node.args]
        if node.op == "rarely":
            values[node] = operands[1]
            doubts.append(operands[0])
        elif node.op in _KEEP_NAN:
            values[node] = _plainly(warp, node, operands)
            if node.op == "to_half" or node not in passed_on:
                number = operands[0] if node.op == "to_half" else values[node]
                if (earlier := untested.pop(number.type, None)) is None:
                    untested[number.type] = number
                else:
                    doubts.append(earlier.compare("uno", number, "fcmp"))
        elif node.op != "param":
            values[node] = lanewise(warp, node, operands)
    doubts += map(_is_nan, untested.values())
    return [values[result] for result in callee.results], functools.reduce(Var.__or__, doubts)


def _is_nan(value: Var) -> Var:
    return value.compare("uno", value, "fcmp")


def _plainly(warp: Warp, node: Node, operands: Sequence[Var]) -> Var:
    """Return an operation's result, which is right unless it is a NaN."""
    if node.op in _ARITHMETIC:
        return plain_arithmetic(node, *operands)
    if node.op in _TO_INTEGERS:
        return operands[0].intrinsic(_TO_INTEGERS[node.op])
    if node.op in ("fpext", "fptrunc"):
        return operands[0].cast(node.op, TYPES[node.type])
    text = "cvt.f32.f16 $0, $1" if node.op == "from_half" else "cvt.rn.f16.f32 $0, $1"
    return warp.ptx([TYPES[node.type]], text, *operands, pure=True)[0]


def _rarely(warp: Warp, callee: Subroutine, condition: Var, usual: Var, *arguments: Var) -> Var:
    def body(warp: Warp, *params: Var) -> None:
        warp.ret(apply(warp, callee, params)[0])

    result = warp.variable(usual)
    with warp.when(condition, rare=True):
        result.set(warp.outline(f"rarely.{callee.digest}", usual.type, body, *arguments))
    return result.get()


def _convert(warp: Warp, node: Node, value: Var) -> Var:
    """Convert between float formats. The GPU drops a NaN's sign and payload, which the traces keep."""
    number = _plainly(warp, node, [value])
    if node.op == "from_half":
        bits = value.resize("i32")
        return _is_nan(number).select(((bits & 0x8000) << 16 | bits << 13 | 0x7FC0_0000).view("float"), number)
    if node.op == "to_half":
        bits = value.view("i32")
        nan = (bits >> 16 & 0x8000 | bits >> 13 & 0x3FF | 0x7E00).resize("i16")
    elif node.op == "fpext":
        bits = value.view("i32").resize("i64")
        nan = (bits >> 31 << 63 | bits << 29 | 0x7FF8 << 48).view("double")
    else:
        bits = value.view("i64")
        nan = (bits >> 63 << 31 | bits >> 29 & 0x3F_FFFF | 0x7FC0_0000).resize("i32").view("float")
    return _is_nan(value).select(nan, number)
