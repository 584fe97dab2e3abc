"""What the hardware forbids, beyond what one operand can tell by itself."""

from __future__ import annotations

from collections.abc import Callable

from roc_isa.amdgpu.encoding.constants import INLINE_CODES
from roc_isa.amdgpu.encoding.form import Form
from roc_isa.amdgpu.encoding.processor import AGPR, LDS_DIRECT, VCC, VGPR
from roc_isa.amdgpu.encoding.statement import Mismatch, ParsedOperand, Statement
from roc_isa.amdgpu.generation import Quirk

Rule = Callable[[Statement, Form, int], None]

_SOURCES = ("src0", "src1", "src2")
_ABSENT = ParsedOperand()


def rules_for(form: Form) -> list[Rule]:
    """Return the rules that apply to a form."""
    processor, flags = form.processor, form.flags
    quirks, roles = processor.quirks, {slot.role for slot in form.slots}
    unified = Quirk.UNIFIED_ACCUMULATORS in quirks
    is_dot = "dot" in flags and "op_sel" in roles
    packs_floats = "packed" in flags and form.slots[0].settings.get("type") == "v2f32"
    applicable = {
        _constant_bus: "VALU" in flags and form.encoding != "VOPD",
        _matrix_operands: "MFMA" in flags and "src2" in roles and "widths" not in form.slots[1].settings,
        _dpp_second_source: "DPP" in flags and not processor.has("dpp-src1-sgpr"),
        _indexed_source: "SDWA" in flags and "src0" in form.indexed,
        _accumulator_source: "writes_accumulator" in flags and not unified,
        _dot_selects: is_dot and bool(quirks & {Quirk.DOTS_HAVE_NO_OP_SEL, Quirk.DOTS_TAKE_WHOLE_FACTORS}),
        _packed_scalars: packs_floats and Quirk.REPEATS_PACKED_SCALARS in quirks,
        _null_register: "counts_from_register" in flags and Quirk.WAITS_TAKE_NO_REGISTER in quirks,
        _scaled_offset: "scale_offset" in roles,
        _non_volatile: "nv" in roles and Quirk.NON_VOLATILE not in quirks,
        _image_mask: "dmask" in roles,
        _no_accumulators: processor.has("mai-insts") and not unified and "VALU" not in flags,
        _store_status: form.encoding == "MUBUF" and "tfe" in roles and "store" in flags,
        _wide_dpp: "DPP" in flags and not processor.has("dpp-64bit"),
    }
    return [rule for rule, applies in applicable.items() if applies]


def _refuse(statement: Statement, role: str, message: str) -> Mismatch:
    return Mismatch(message, statement.positions.get(role, 0), certain=True)


def _modifier(form: Form, word: int, name: str) -> int:
    return next((slot.field.get(word) for slot in form.modifiers if slot.role == name), 0)


def _is_scalar_register(value: ParsedOperand) -> bool:
    return 0 <= value.code < VGPR and value.code not in INLINE_CODES and not value.forced


def _scalars_read(statement: Statement, form: Form, values: dict[str, ParsedOperand]) -> dict[tuple[int, int], str]:
    """The distinct scalar registers that a vector instruction reads, each with the role of one operand."""
    processor = statement.processor
    scalars = {}
    if "reads:m0" in form.notes and form.encoding != "VINTRP":
        scalars[processor.m0, 1] = ""
    if "reads:vcc" in form.notes or any(
        slot.role == "src2" and slot.settings.get("name") == "vcc" for slot in form.slots[2:]
    ):
        scalars[VCC, processor.wave_size // 32] = ""
    for role in _SOURCES:
        value = values.get(role, _ABSENT)
        if value.code < VGPR and _is_scalar_register(value) and value.code != processor.null:
            if value.code == LDS_DIRECT:
                _lds_direct(statement, form, role)
            else:
                scalars[value.code, value.width] = role
    return scalars


def _constant_bus(statement: Statement, form: Form, word: int) -> None:
    scalars = _scalars_read(statement, form, statement.values)
    is_narrow = "one_scalar" in form.flags and Quirk.NARROW_BUS_FOR_WIDE_SHIFTS in statement.processor.quirks
    limit = 1 if is_narrow else statement.processor.generation.constant_bus
    count = len(scalars)
    if statement.literal_size:  # one that is read at two widths counts twice
        count += len({value.width for value in statement.values.values() if value.forced}) or 1
    if count > limit and not ("writes_lane" in form.flags and (statement.processor.m0, 1) in scalars):
        raise _bus_error(statement, [*scalars.values()], limit)


def _bus_error(statement: Statement, roles: list[str], limit: int) -> Mismatch:
    amount = "one scalar register or literal" if limit == 1 else "two scalar registers or literals"
    return _refuse(
        statement,
        next(filter(None, reversed(roles)), "src0"),
        f"the constant bus carries only {amount} for this instruction",
    )


def _lds_direct(statement: Statement, form: Form, role: str) -> None:
    if "src_lds_direct" in statement.processor.generation.missing_registers:
        raise _refuse(statement, role, "this processor has no lds_direct")
    if role != "src0" or form.flags & {"reversed", "SDWA"}:
        raise _refuse(statement, role, "this operand can't be lds_direct")


def _matrix_operands(statement: Statement, form: Form, word: int) -> None:
    result, addend = statement.values["vdst"], statement.values.get("src2", _ABSENT)
    if addend.code in INLINE_CODES and statement.processor.has("mfma-inline-literal-bug"):
        raise _refuse(statement, "src2", "on this processor, the addend can't be a constant")
    if result.width > 4 and addend.code >= VGPR and 0 < abs(result.code - addend.code) < result.width:
        raise _refuse(statement, "src2", "the addend must be the result's registers, or share none with it")


def _dpp_second_source(statement: Statement, form: Form, word: int) -> None:
    if 0 <= statement.values.get("src1", _ABSENT).code < VGPR:
        raise _refuse(statement, "src1", "with DPP, this operand must be a VGPR on this processor")


def _indexed_source(statement: Statement, form: Form, word: int) -> None:
    if statement.values["src0"].code < VGPR:
        raise _refuse(statement, "src0", "an indexed source must be a VGPR")


def _accumulator_source(statement: Statement, form: Form, word: int) -> None:
    if _is_scalar_register(statement.values["src0"]):
        raise _refuse(statement, "src0", "on this processor, the source must be a VGPR or an inline constant")


def _dot_selects(statement: Statement, form: Form, word: int) -> None:
    if Quirk.DOTS_TAKE_WHOLE_FACTORS in statement.processor.quirks:
        is_wrong = form.encoding == "VOP3" and bool(_modifier(form, word, "op_sel") & 3)
    else:
        is_wrong = bool(_modifier(form, word, "op_sel")) or "op_sel_hi" in statement.positions
    if is_wrong:
        raise _refuse(statement, "op_sel", "a dot product can't select halves on this processor")


def _packed_scalars(statement: Statement, form: Form, word: int) -> None:
    upper = _modifier(form, word, "op_sel") | _modifier(form, word, "op_sel_hi")
    for place, role in enumerate(_SOURCES):
        if upper >> place & 1 and _is_scalar_register(statement.values.get(role, _ABSENT)):
            raise _refuse(
                statement, role, "only the low word of a scalar source is read: clear its op_sel and op_sel_hi"
            )


def _null_register(statement: Statement, form: Form, word: int) -> None:
    if statement.values["src0"].code != statement.processor.null:
        raise _refuse(statement, "src0", "on this processor, the register must be null")


def _scaled_offset(statement: Statement, form: Form, word: int) -> None:
    values = statement.values
    if form.encoding == "SMEM":
        can_scale = values.get("sbase", _ABSENT).width != 4
    else:
        can_scale = "vaddr" in values and (form.encoding == "SCRATCH" or "saddr" in values)
    if _modifier(form, word, "scale_offset") and not (can_scale and Quirk.SCALED_OFFSETS in statement.processor.quirks):
        raise _refuse(statement, "scale_offset", "this instruction has no offset register to scale")


def _non_volatile(statement: Statement, form: Form, word: int) -> None:
    if _modifier(form, word, "nv"):
        raise _refuse(statement, "nv", "this processor has no nv")


def _no_accumulators(statement: Statement, form: Form, word: int) -> None:
    for role, value in statement.values.items():
        if value.code >= AGPR:
            raise _refuse(statement, role, "this processor can't load or store accumulators")


def _store_status(statement: Statement, form: Form, word: int) -> None:
    raise _refuse(statement, "tfe", "a store has no status for tfe to return")


def _wide_dpp(statement: Statement, form: Form, word: int) -> None:
    if statement.values.get("src0", _ABSENT).width > 1:
        raise _refuse(statement, "src0", "this processor has no DPP for a 64-bit source")


def _image_mask(statement: Statement, form: Form, word: int) -> None:
    mask = _modifier(form, word, "dmask")
    if "atomic" in form.flags and mask not in (1, 3, 15):
        raise _refuse(statement, "dmask", "an atomic's dmask is 0x1, 0x3 or 0xf")
    if "gather4" in form.flags and mask.bit_count() != 1:
        raise _refuse(statement, "dmask", "a gather's dmask has exactly one bit set")
    if "multisample" in form.flags and _modifier(form, word, "dim") < 6:
        raise _refuse(statement, "dim", "the image must be multisampled")


def check_pair(statement: Statement, x: Form, x_values: dict[str, ParsedOperand], y: Form) -> None:
    """Check the two halves of a dual-issue instruction against each other. The statement has the second's values."""
    y_values, shares_reads = statement.values, Quirk.DUAL_ISSUE_SHARES_READS in statement.processor.quirks
    scalars = _scalars_read(statement, x, x_values) | _scalars_read(statement, y, y_values)
    if len(scalars) + bool(statement.literal_size) > 2:
        raise _bus_error(statement, [*scalars.values()], 2)
    if _registers(x_values["vdst"]) & _registers(y_values["vdst"]):
        raise _refuse(statement, "vdst", "the two destinations must differ")
    if x.opcode == y.opcode == "v_mov_b32" and Quirk.DUAL_MOVES_IGNORE_BANKS in statement.processor.quirks:
        return
    for role, banks in (("src0", 4), ("src1", 4), ("src2", 4 if x.size > 8 else 2)):
        one, other = _bank_operand(x, x_values, role), _bank_operand(y, y_values, role)
        if min(one.code, other.code) < VGPR or (one[:2] == other[:2] and shares_reads):
            continue
        if {code % banks for code in _registers(one)} & {code % banks for code in _registers(other)}:
            message = f"the two {role} operands must be in different VGPR banks: their numbers are equal modulo {banks}"
            raise _refuse(statement, role if role in y_values else "vdst", message)


def _bank_operand(form: Form, values: dict[str, ParsedOperand], role: str) -> ParsedOperand:
    is_tied = any(slot.role == role and slot.hidden and "name" not in slot.settings for slot in form.slots)
    return values.get("vdst" if is_tied else role, _ABSENT)


def _registers(value: ParsedOperand) -> set[int]:
    return set(range(value.code, value.code + value.width))
