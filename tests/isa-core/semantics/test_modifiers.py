"""No modifier is ignored in silence: it changes the trace, if only to a fault, or is known to have no effect."""

import functools
import re

import numpy as np
import pytest

import roc_isa
import roc_vm
from roc_isa.amdgpu.encoding.field import field
from roc_isa.amdgpu.encoding.modifiers import BitList
from roc_isa.semantics.definitions import coverage
from roc_isa.semantics.text import trace_text
from tests.support.alu import Bench, decoder

# Processors that share a table of encodings. An opcode is tried on the first of them that has it.
FAMILIES = ["gfx950 gfx942 gfx90a gfx908", "gfx1030 gfx1010", "gfx1150 gfx1170", "gfx1201", "gfx1251"]

# Why a modifier has no effect, then patterns for it and for the start of the instruction's text.
NO_EFFECT = {
    "caches and timing": ("glc|slc|dlc|sc[01c]|nt|nv|th|scope|wait_exp|matrix_._reuse", ""),
    "a hint moves no data": ("offset|scale_offset", r"s_atc_probe|s_dcache_discard|\w+_prefetch|global_(inv|wb)"),
    "the manual: a 64-bit address isn't scaled": (
        "scale_offset",
        r"(flat|global|cluster)_.* v\[\d+:\d+\](, v\S+)?(, off)?( th:.*)?$",
    ),
    "there is no offset register to scale": ("scale_offset", r"scratch_.*off, (v\S+, )?\w+$|s_.*, (null|0x0)$"),
    "the manual: these are never scaled": ("scale_offset", r"s_buffer_load|global_\w+_addtid"),
    "a byte needs no scaling": ("scale_offset", r"\w+_[biu]8\b|\w+_d16_(hi_)?[biu]8\b"),
    "the sources don't matter": (".*", r"v_nop|v_cmpx?_(f|t|tru)_"),
    "in wave32, no lane counts a bit of the high half": ("dpp8", "v_mbcnt_hi"),
    "the swaps always read inactive lanes": ("fi|bound_ctrl", r"v_permlane\d+_swap"),
    "only a scale's exponent is read": (r"(neg|abs) src[12]", "v_cvt_scalef32"),
    "the manuals: a small float's sign is its own": ("sext src0", r"v_cvt(_pk)?_f32_[bf][fp]8"),
    "it makes a comparison signal exceptions, which roc doesn't gather": ("clamp", "v_cmp"),
    "the result is in range already": (
        "clamp",
        r"v_(pk_)?(min|max|med)3?_[iu]|v_mul_hi|v_sat_pk|v_frexp_exp|v_cvt_\w*[iu](8|16|32)_f",
    ),
    "the manuals: moves and bitwise operations don't clamp": (
        "clamp",
        r"v_(pk_)?(mov|cndmask|and|or|xor|xnor|not|bfrev|ffb|[al]sh[lr]|align|prng)",
    ),
    "the manuals: nor do conversions to 8-bit floats": ("clamp", r"v_cvt_pk_[bf][fp]8_f16"),
    "the manuals: integers and packed halves have no omod": (
        "omod",
        r"v_cvt_\w*[iu](16|32)_f|v_frexp_exp|v_cvt_(sr_)?pk\w*_b?f16_f32|v_pk_fmac",
    ),
    "a dot product's accumulator is whole": (r"op_sel(_hi)? 2", r"v_dot2_[fiu]32"),
    "captures: WMMA picks no halves but those of C and D": (r"op_sel [01]|op_sel_hi \d", "v_wmma_b?f16_16x16x16"),
    "captures: with 8-bit factors, RDNA 4 leaves C's signs": ("neg_(lo|hi) 2", r"v_wmma_f32_16x16x16_[bf][fp]8"),
    "it picks a block only for cbsz to broadcast": ("abid", "v_mfma"),
    "the manuals: these ignore it": ("cbsz|abid", r"v_mfma_f64|v_smfmac_..._(16x16x128|32x32x64)"),
    "the scales of 32 rows fill all lanes": ("matrix_a_scale", r"v_wmma_scale\w*_32x16"),
    "it has no meaning here without a selection, which faults": ("dst_unused", "v_pk_fmac_f16"),
    "the manuals: v_pk_mov_b32 picks by op_sel alone": (r"op_sel_hi \d", "v_pk_mov_b32"),
}

# Settings without which others would do nothing: SDWA bytes, a truth table, halves for mixed FMAs, an index set.
SETTINGS = {"src0_sel": 1, "src1_sel": 1, "dst_sel": 1, "bitop3": 0x96, "op_sel_hi": 7, "abid": 1}


def with_bits(inst, mask, bits):
    """Return the instruction with other bits, or None if it then has another form, or none."""
    try:
        changed = decoder(inst.arch.name).decode((inst.word & ~mask | bits & mask).to_bytes(inst.size, "little"))
    except roc_isa.InvalidInstruction:
        return None
    return changed if changed.form is inst.form else None


def modifiers_of(form):
    """Yield each modifier's name, and the bits that change it."""
    for slot in form.slots:
        if isinstance(slot, BitList):
            yield from ((f"{slot.role} {place}", slot.field.put(1 << place)) for place in range(4))
        elif slot.is_modifier:
            yield slot.role, slot.mask
        for name in {"neg", "abs", "sext", "high"} & slot.settings.keys():
            yield f"{name} {slot.role}", field(slot.settings[name]).mask


@functools.lru_cache(maxsize=4)
def trace(inst, mode):
    semantics = roc_isa.target(inst.arch).semantics
    machine = semantics.machine(inst.wave_size, mode)
    semantics.trace(machine, inst)
    return trace_text(machine)


def with_settings(inst):
    for slot in inst.form.modifiers:
        if slot.role in SETTINGS:
            inst = with_bits(inst, slot.mask, slot.field.put(SETTINGS[slot.role])) or inst
    return inst


def ignores(inst, name, mask):
    """Flip the first of a modifier's bits that gives an instruction of the same form."""
    flipped = (with_bits(inst, 1 << bit, ~inst.word) for bit in range(mask.bit_length()) if mask >> bit & 1)
    mode, changed = 0 if name == "omod" else 0x3F0, next(filter(None, flipped), None)
    return changed and trace(changed, mode) == trace(inst, mode)


def ignored_modifiers(inst):
    excused = [names for names, text in NO_EFFECT.values() if re.match(text, inst.disassemble())]
    for name, mask in modifiers_of(inst.form):
        is_excused = any(re.fullmatch(names, name) for names in excused)
        if not is_excused and ignores(inst, name, mask) and ignores(with_settings(inst), name, mask):
            yield f"{name}: {inst.disassemble()}"


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_modifier_of_every_form_matters(family):
    homes = {opcode: arch for arch in reversed(family.split()) for opcode in coverage(arch).executed}
    examples = [decoder(arch).decode(data) for opcode, arch in homes.items() for data in decoder(arch).examples(opcode)]
    assert len(examples) > 2000
    assert sorted(name for inst in examples for name in ignored_modifiers(inst)) == []


@pytest.mark.parametrize(
    ("arch", "text", "message"),
    [
        ("gfx942", "v_mul_lo_u16_sdwa v0, v1, v2 clamp", "what clamp does to v_mul_lo_u16"),
        ("gfx942", "v_pack_b32_f16 v0, v1, v2 op_sel:[0,0,1]", "what op_sel for vdst does"),
        ("gfx942", "v_dot4_i32_i8 v0, v1, v2, v3 neg_lo:[1,0,0]", "what neg_lo does"),
        ("gfx1030", "ds_swizzle_b32 v0, v1 gds", "what gds does"),
    ],
)
def test_a_modifier_with_no_known_meaning_faults(arch, text, message):
    with pytest.raises(roc_vm.KernelFault, match=message):
        Bench(arch).run(text)


@pytest.mark.parametrize(
    ("home", "text", "arch", "message"),
    [
        ("gfx942", "v_mov_b32 v0, v1 row_bcast:15", "gfx1100", "gfx1100 has no row_bcast"),
        ("gfx942", "v_mov_b32 v0, v1 wave_shr:1", "gfx1030", "gfx1030 has no wave_shr"),
        ("gfx1030", "v_mov_b32 v0, v1 row_xmask:1", "gfx942", "gfx942 has no row_xmask"),
        ("gfx1150", "v_add_f32_e64_dpp v0, v1, s2 row_shl:1", "gfx1100", "gfx1100 has no DPP with a second source"),
        ("gfx1250", "global_load_b32 v0, v1, s[0:1] scale_offset", "gfx1201", "gfx1201 has no scale_offset"),
    ],
)
def test_a_modifier_of_another_processor_is_refused_by_name(home, text, arch, message):
    bench = Bench(arch)
    with pytest.raises(roc_isa.RocError, match=message):
        bench.unit.execute(decoder(arch).decode(roc_isa.assemble(text, home)), bench.wave)


def test_modifiers_that_llvm_relies_on_against_the_manuals():
    """It folds `fneg` into a packed integer source, and a doubling into a conversion from fp8."""
    bench = Bench("gfx942")
    bench.wave.mode, bench.v[1], bench.v[2] = 0, 0x0001_0002, 0x38  # The second is 0.5 as an FNUZ fp8.
    bench.run("v_pk_add_u16 v0, v1, v1 neg_lo:[0,1]", "v_cvt_f32_fp8_sdwa v3, v2 mul:2 src0_sel:BYTE_0")
    assert (bench.v[0, 0], bench.v[3].view(np.float32)[0]) == (0x0002_8004, 1.0)
