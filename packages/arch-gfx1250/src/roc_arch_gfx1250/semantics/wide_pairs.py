"""gfx1251's arithmetic on pairs of 64-bit numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from roc_isa.amdgpu.semantics.extending import PICKS, AmdDefinitions, Pair, Rule, VectorAlu, floating, integer, minmax
from roc_isa.extending import F64, U32, U64, Unsupported, join, split

_LONGEST_SHIFT = 4


class _WideAlu(VectorAlu):
    """There is no op_sel. A constant, or a scalar source's low element, stands for both elements."""

    def pair(self, role: str, kind: type[Any], *, flush: bool = True) -> Pair[Any]:
        operand, negates = self.operand(role), (self.flag("neg_lo", role), self.flag("neg_hi", role))
        if any(negates) and kind is not F64:
            raise Unsupported(f"roc doesn't know what negation does to the integers of {self.inst.mnemonic}")
        if operand.is_constant:
            low = high = kind.from_bits(operand.value)
        else:
            dwords = self.dwords(role)
            low, high = dwords if kind is U32 else (join(dwords[0], dwords[1], kind), join(dwords[2], dwords[3], kind))
        elements = zip((low, high if operand.is_vgpr else low), negates, strict=True)
        return Pair(*[self.modified(element, negate=negate, flush=flush) for element, negate in elements])

    def deliver(self, result: Any) -> None:
        self.write_dwords([dword for each in (result.low, result.high) for dword in split(self.finished(each), U32)])


class _WideDefinitions(AmdDefinitions):
    def packed(self, *names: str | Rule, **generic: Any) -> Callable[[Any], Any]:
        return self._decorator(_WideAlu, _WideAlu.run_packed, names, generic)


DEFINITIONS = _WideDefinitions()
packed = DEFINITIONS.packed

packed(v_pk_add_f64=F64)(floating.add)
packed(v_pk_mul_f64=F64)(floating.multiply)
packed(v_pk_fma_f64=F64)(floating.fused_multiply_add)
packed(*PICKS, v_pk_min_num_f64=F64)(minmax.smaller_number)
packed(*PICKS, v_pk_max_num_f64=F64)(minmax.larger_number)
packed(v_pk_add_nc_u64=U64)(integer.add)
packed(v_pk_sub_nc_u64=U64)(integer.subtract)


def _shift_then_add(a: U64, amount: U32, b: U64, *, alu: VectorAlu) -> U64:
    """LLVM uses it for short shifts only, and no manual says what a longer one does."""
    alu.wave.fault(f"{alu.inst.mnemonic} shifts by more than {_LONGEST_SHIFT}", alu.active & (amount > _LONGEST_SHIFT))
    return (a << amount) + b


packed("v_pk_lshl_add_u64")(_shift_then_add)
