"""Comparisons and class tests."""

import operator
from collections.abc import Callable
from typing import Any

from roc_isa.amdgpu.semantics.signature import Rule
from roc_isa.amdgpu.semantics.table import AmdDefinitions
from roc_isa.amdgpu.semantics.valu import VectorAlu
from roc_isa.semantics import F16, F32, F64, I16, I32, I64, U16, U32, U64, Bool, Float, Value, select
from roc_isa.semantics.values import F, V

DEFINITIONS = AmdDefinitions()
valu = DEFINITIONS.valu
Relation = Callable[[Any, Any], Bool]

_INTEGERS: dict[str, type[Value]] = {"u16": U16, "i16": I16, "u32": U32, "i32": I32, "u64": U64, "i64": I64}
_FLOATS: dict[str, type[Value]] = {"f16": F16, "f32": F32, "f64": F64}
_RELATIONS: dict[str, Relation] = {
    "lt": operator.lt,
    "eq": operator.eq,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
_INTEGER_RELATIONS: dict[str, Relation] = {**_RELATIONS, "ne": operator.ne, "lg": operator.ne}
CONSTANT_RELATIONS: dict[str, Relation] = {"f": lambda a, b: Bool(False), "t": lambda a, b: Bool(True)}
_FLOAT_RELATIONS: dict[str, Relation] = {
    **_RELATIONS,
    "f": CONSTANT_RELATIONS["f"],
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: ~(a.is_nan | b.is_nan),
}
_NEGATIONS = {"f": "tru", "o": "u"}


def define_comparisons(
    table: AmdDefinitions, name: str, relation: Relation, kinds: dict[str, type[Value]], *, negate: bool = False
) -> None:
    """Define the vector and scalar comparisons by one relation, for types by their suffixes."""

    def named(prefix: str) -> dict[str, type[Value]]:
        return {f"{prefix}_{name}_{suffix}": kind for suffix, kind in kinds.items()}

    @table.valu(**named("v_cmp"))
    @table.valu(Rule.WRITES_EXEC, **named("v_cmpx"))
    @table.salu(**named("s_cmp"))
    @table.salu(Rule.IMMEDIATE, **named("s_cmpk"))
    def compare(a: V, b: V) -> Bool:
        return ~relation(a, b) if negate else relation(a, b)


for _name, _relation in _INTEGER_RELATIONS.items():
    define_comparisons(DEFINITIONS, _name, _relation, _INTEGERS)
for _name, _relation in CONSTANT_RELATIONS.items():
    define_comparisons(
        DEFINITIONS, _name, _relation, {suffix: kind for suffix, kind in _INTEGERS.items() if kind.width > 16}
    )
for _name, _relation in _FLOAT_RELATIONS.items():
    define_comparisons(DEFINITIONS, _name, _relation, _FLOATS)
    define_comparisons(DEFINITIONS, _NEGATIONS.get(_name, f"n{_name}"), _relation, _FLOATS, negate=True)


# Shorter ways to test for the sets of classes that math libraries keep asking about.
_QUICK_TESTS: dict[int | None, Callable[[Float], Bool]] = {
    0x003: lambda a: a.is_nan,
    0x204: lambda a: a.is_inf,
    0x1F8: lambda a: abs(a).bits < a.exponent_mask,
    0x207: lambda a: abs(a).bits >= a.exponent_mask,
    0x200: lambda a: a.bits == a.exponent_mask,
    0x260: lambda a: (a.bits == a.exponent_mask) | (abs(a).bits == 0),
}


@valu(Rule.KEEPS_SUBNORMAL_SOURCES, v_cmp_class_f16=F16, v_cmp_class_f32=F32, v_cmp_class_f64=F64)
@valu(Rule.KEEPS_SUBNORMAL_SOURCES, Rule.WRITES_EXEC, v_cmpx_class_f16=F16, v_cmpx_class_f32=F32, v_cmpx_class_f64=F64)
def is_in_class(a: F, *, alu: VectorAlu) -> Bool:
    """The mask has a bit for signalling and quiet NaNs, and eight more for the classes from -inf up to +inf."""
    mask = alu.source("src1", U16).to(U32) if a.width == 16 else alu.source("src1", U32)
    if mask.known in _QUICK_TESTS:
        return _QUICK_TESTS[mask.known](a)
    magnitude, normal = abs(a).bits, 1 << a.mantissa_bits
    rank = select(magnitude == 0, U32(0), select(magnitude < normal, U32(1), 2)) + a.is_inf.to(U32)
    nan_class = (a.bits & a.quiet_bit != 0).to(U32)
    return mask.bit(select(a.is_nan, nan_class, select(a.sign_bit, 5 - rank, rank + 6)))
