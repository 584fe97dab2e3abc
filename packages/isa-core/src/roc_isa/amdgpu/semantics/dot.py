"""Dot products within a lane. Those of floats round to nearest, and have their own rules for subnormals."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from roc_isa.amdgpu.generation import Quirk
from roc_isa.amdgpu.matrix import TYPE_BITS
from roc_isa.amdgpu.semantics.signature import Pair, Rule
from roc_isa.amdgpu.semantics.small_floats import narrow
from roc_isa.amdgpu.semantics.sums.step import Step
from roc_isa.amdgpu.semantics.sums.units import dot_sum, exactly, step_of
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.valu import VectorAlu
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.operand import OperandKind
from roc_isa.semantics import BF16, F16, F32, I16, I32, I64, U16, U32, Bool, Float, Int, fma, maximum, minimum

if TYPE_CHECKING:
    from roc_isa.instruction import Instruction

DEFINITIONS = AmdDefinitions()
valu = DEFINITIONS.valu
F = TypeVar("F", bound=Float)
N = TypeVar("N", bound=Int)
Half = TypeVar("Half", bound=Int)


def _integer_sum(start: N, a: Iterable[Int], b: Iterable[Int], clamp: int) -> N:
    wide: type[Int] = I64 if clamp else type(start)
    total = start.to(wide)
    for x, y in zip(a, b, strict=True):
        total += x.to(wide) * y.to(wide)
    return (minimum(maximum(total, start.min), start.max) if clamp else total).to(type(start))


def _fields(dword: U32, width: int, signed: bool) -> list[Int]:
    return [dword.to(I32 if signed else U32).field(start, width) for start in range(0, 32, width)]


@valu(v_dot2_i32_i16=(I16, I32), v_dot2_u32_u16=(U16, U32))
def dot_of_halves(a: Pair[Half], b: Pair[Half], c: N, *, clamp: int) -> N:
    return _integer_sum(c, a, b, clamp)


def _element_bits(alu: VectorAlu) -> int:
    """Return the width of the elements, with which the opcode ends."""
    return int(alu.inst.opcode[-1])


@valu(v_dot4_i32_i8=I32, v_dot4_u32_u8=U32, v_dot8_i32_i4=I32, v_dot8_u32_u4=U32)
@valu(Rule.ACCUMULATES, v_dot4c_i32_i8=I32)
def dot_of_one_sign(a: U32, b: U32, c: N, *, alu: VectorAlu, clamp: int) -> N:
    return _integer_sum(c, _fields(a, _element_bits(alu), c.signed), _fields(b, _element_bits(alu), c.signed), clamp)


@valu("v_dot4_i32_iu8", "v_dot8_i32_iu4")
def dot_of_chosen_signs(a: U32, b: U32, c: I32, *, alu: VectorAlu, clamp: int, neg_lo: int) -> I32:
    width = _element_bits(alu)
    return _integer_sum(c, _fields(a, width, bool(neg_lo & 1)), _fields(b, width, bool(neg_lo & 2)), clamp)


def _flushes(m: Wave, factor: type[Float], result: type[Float]) -> bool:
    if factor is F16:
        return Quirk.DOTS_FLUSH_F16 in m.quirks
    return result is BF16 or Quirk.DOTS_FLUSH_BF16 in m.quirks


def _factors(alu: VectorAlu, role: str, type: type[Float]) -> Pair[Float]:
    """An inline constant may fill both halves, unless `op_sel` is there to choose between them."""
    operand, is_packed = alu.operand(role), alu.inst.encoding == "VOP3P"
    is_splat = operand.kind is OperandKind.INLINE and Quirk.SPLATS_CONSTANTS in alu.wave.quirks
    if not is_splat or (is_packed and type is F16):
        return alu.pair(role, type, flush=False)
    value = type.from_bits(operand.value & 0xFFFF or operand.value >> 16)
    negations = (alu.flag(name, role) if is_packed else operand.neg for name in ("neg_lo", "neg_hi"))
    return Pair(*[alu.modified(value, absolute=operand.abs, negate=negate, flush=False) for negate in negations])


def with_packed_signs(alu: VectorAlu, start: F) -> F:
    """Apply a packed instruction's modifiers to its accumulator, for which `neg_hi` is an absolute value."""
    return alu.modified(start, absolute=alu.flag("neg_hi", "src2"), negate=alu.flag("neg_lo", "src2"), flush=False)


def dot_step(m: Wave, a_type: str, b_type: str, result_type: str, saturate: bool = False) -> Step[Any] | None:
    """Return how a dot product of floats sums, or None if it is a chain of FMAs."""
    rule = m.generation.dot_summations.get(TYPE_BITS[a_type])
    if rule is None or (m.fast_matrix and result_type == "f32"):
        return None
    return step_of(rule, a_type, b_type, result_type, saturate)


def define_float_dot(table: AmdDefinitions, factor: type[Float], result: type[Float], *opcodes: str) -> None:
    """Define instructions that add the products of two pairs of floats to a third."""

    @table.define(*opcodes)
    def dot(m: Wave, inst: Instruction) -> None:
        alu = VectorAlu(m, inst, frozenset([Rule.KEEPS_SUBNORMAL_RESULT]))
        start = alu.source("src2" if "src2" in alu.operands else "dst", result, flush=False)
        if inst.encoding == "VOP3P":
            start = with_packed_signs(alu, start)
        a, b = _factors(alu, "src0", factor), _factors(alu, "src1", factor)
        saturate, name = result is F16 and alu.mode.saturates_halves, factor.__name__.lower()
        if step := dot_step(m, name, name, result.__name__.lower(), saturate):
            total = dot_sum(step, [each.to(F32) for each in a], [each.to(F32) for each in b], start.to(F32))
            alu.write(exactly(total, result))
            return
        flush = _flushes(m, factor, result)
        c, a_low, a_high, b_low, b_high = ((term.flushed() if flush else term).to(F32) for term in (start, *a, *b))
        total = fma(a_high, b_high, fma(a_low, b_low, c))
        rounded = narrow(total, result, Bool(saturate) & ~total.is_inf)
        alu.write(rounded.flushed() if flush else rounded)


define_float_dot(DEFINITIONS, F16, F32, "v_dot2_f32_f16", "v_dot2c_f32_f16")
define_float_dot(DEFINITIONS, BF16, F32, "v_dot2_f32_bf16", "v_dot2c_f32_bf16")
