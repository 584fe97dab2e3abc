"""Dot products within a lane. Those of floats round to nearest, and have their own rules for subnormals."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from roc_isa.amdgpu.semantics.signature import Pair, Rule
from roc_isa.amdgpu.semantics.small_floats import FORMATS, Format, decode, narrow, unpack
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.valu import VectorAlu
from roc_isa.amdgpu.semantics.wave import Wave
from roc_isa.operand import OperandKind
from roc_isa.semantics import BF16, F16, F32, I16, I32, I64, U16, U32, Bool, Float, Int, fma, maximum, minimum, shared

if TYPE_CHECKING:
    from roc_isa.instruction import Instruction

DEFINITIONS = AmdDefinitions()
valu = DEFINITIONS.valu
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
@valu(Rule.ACCUMULATES, v_dot2c_i32_i16=(I16, I32))
def dot_of_halves(a: Pair[Half], b: Pair[Half], c: N, *, clamp: int) -> N:
    return _integer_sum(c, a, b, clamp)


def _define_integer_dots(count: int) -> None:
    width = 32 // count

    @valu(**{f"v_dot{count}_i32_i{width}": I32, f"v_dot{count}_u32_u{width}": U32})
    @valu(Rule.ACCUMULATES, **{f"v_dot{count}c_i32_i{width}": I32})
    def of_one_sign(a: U32, b: U32, c: N, *, clamp: int) -> N:
        return _integer_sum(c, _fields(a, width, c.signed), _fields(b, width, c.signed), clamp)

    @valu(f"v_dot{count}_i32_iu{width}")
    def of_chosen_signs(a: U32, b: U32, c: I32, *, clamp: int, neg_lo: int) -> I32:
        return _integer_sum(c, _fields(a, width, bool(neg_lo & 1)), _fields(b, width, bool(neg_lo & 2)), clamp)


_define_integer_dots(4)
_define_integer_dots(8)


def _flushes(m: Wave, factor: type[Float], result: type[Float]) -> bool:
    if factor is F16:
        return m.arch.has("gfx90a-insts") and not m.arch.has("gfx940-insts")
    return result is BF16 or (m.arch.has("gfx11-insts") and not m.arch.has("gfx12-insts"))


def _factors(alu: VectorAlu, role: str, type: type[Float]) -> Pair[Float]:
    """From gfx11 on an inline constant fills both halves, unless `op_sel` is there to choose between them."""
    operand, is_packed = alu.operand(role), alu.inst.encoding == "VOP3P"
    if operand.kind is not OperandKind.INLINE or not alu.wave.arch.has("gfx11-insts") or (is_packed and type is F16):
        return alu.pair(role, type, flush=False)
    value = type.from_bits(operand.value & 0xFFFF or operand.value >> 16)
    negations = (alu.flag(name, role) if is_packed else operand.neg for name in ("neg_lo", "neg_hi"))
    return Pair(*[alu.modified(value, absolute=operand.abs, negate=negate, flush=False) for negate in negations])


def _define_float_dot(factor: type[Float], result: type[Float], *opcodes: str) -> None:
    @DEFINITIONS.define(*opcodes)
    def dot(m: Wave, inst: Instruction) -> None:
        alu = VectorAlu(m, inst, frozenset([Rule.KEEPS_SUBNORMAL_RESULT]))
        start = alu.source("src2" if "src2" in alu.operands else "dst", result, flush=False)
        if inst.encoding == "VOP3P" and alu.flag("neg_lo", "src2"):
            start = -start
        flush = _flushes(m, factor, result)
        terms = start, *_factors(alu, "src0", factor), *_factors(alu, "src1", factor)
        c, a_low, a_high, b_low, b_high = ((term.flushed() if flush else term).to(F32) for term in terms)
        total = fma(a_high, b_high, fma(a_low, b_low, c))
        rounded = narrow(total, result, Bool(result is F16 and alu.mode.saturates_halves) & ~total.is_inf)
        alu.write(rounded.flushed() if flush else rounded)


_define_float_dot(F16, F32, "v_dot2_f32_f16", "v_dot2c_f32_f16")
_define_float_dot(BF16, F32, "v_dot2_f32_bf16", "v_dot2c_f32_bf16", "v_dot2acc_f32_bf16")
_define_float_dot(F16, F16, "v_dot2_f16_f16")
_define_float_dot(BF16, BF16, "v_dot2_bf16_bf16")


@shared
def _sum_of_small_floats(a: U32, a_format: Format, b: U32, b_format: Format, total: F32) -> F32:
    for x, y in zip(unpack([a], 8), unpack([b], 8), strict=True):
        total += decode(x, a_format) * decode(y, b_format)
    return total


def _define_small_float_dot(a: str, b: str) -> None:
    @DEFINITIONS.define(f"v_dot4_f32_{a}_{b}")
    def dot(m: Wave, inst: Instruction) -> None:
        alu = VectorAlu(m, inst)
        signs = {"absolute": alu.flag("neg_hi", "src2"), "negate": alu.flag("neg_lo", "src2")}
        start = alu.modified(alu.dwords("src2")[0].view(F32), flush=False, **signs)
        total = _sum_of_small_floats(alu.dwords("src0")[0], FORMATS[a], alu.dwords("src1")[0], FORMATS[b], start)
        alu.write_dwords([total.view(U32)])


for _a in "fp8", "bf8":
    for _b in "fp8", "bf8":
        _define_small_float_dot(_a, _b)
