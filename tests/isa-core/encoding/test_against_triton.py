"""The processors that LLVM 22 lacks agree with the assembler in Triton's wheel."""

import random
import re

import pytest

pytest.importorskip("triton")
from triton.backends.amd.compiler import assemble_amdgcn

import roc_isa
from roc_isa.amdgpu.objects import read_code_object
from tests.support.encodings import all_forms, random_instance, try_assemble, try_disassemble
from tests.support.errata import ENCODING, Difference, reason_for
from tests.support.triton_llvm import assemble_each, errors_in

NEWER = ["gfx1154", "gfx1170", "gfx1171", "gfx1172", "gfx11-7-generic", "gfx1250-strict", "gfx12-5-generic"]
STRICTER = re.compile(
    r"src_private_|^s_\w*barrier\w* .*\d\.\d|^s_monitor_sleep|^v_s_\w+_f16|^v_wmma_f32_16x16x4_f32 .*neg_"
)
"""Operands that LLVM 22 and roc take on gfx1250, and that Triton's LLVM refuses, or makes a literal of."""


def spellings(processor):
    table = roc_isa.Decoder(processor)._codec.table
    return {name for name in (*table.rows, *table.aliases) if not name.startswith("v_dual")}


@pytest.mark.parametrize("processor", NEWER)
def test_the_header_names_the_processor(processor):
    assert read_code_object(assemble_amdgcn("s_endpgm\n", processor, "")).arch.name == processor


@pytest.mark.parametrize("processor", NEWER)
def test_it_has_the_mnemonics_that_llvm_takes(processor, capfd):
    known = sorted(spellings("gfx1153") | spellings("gfx1200") | spellings("gfx1250"))
    errors = errors_in(known, roc_isa.Decoder(processor), capfd)
    absent = {known[index] for index, text in errors.items() if re.search("on this GPU|invalid instruction", text)}
    assert spellings(processor) == set(known) - absent


def without_unused_fields(decoder, data):
    """Triton's LLVM fills the fields of the sources that an instruction lacks otherwise than LLVM 22."""
    instruction = decoder.decode(data)
    used = instruction.form.mask | -1 << 8 * instruction.form.size
    for slot in instruction.form.slots:
        used |= slot.mask
    return len(data), instruction.word & used


@pytest.mark.parametrize(
    ("processor", "wave_size"),
    [("gfx1154", 32), ("gfx1170", 32), ("gfx1170", 64), ("gfx1250-strict", 32), ("gfx12-5-generic", 32)],
)
def test_every_form_with_random_operands(processor, wave_size, capfd):
    decoder, rng = roc_isa.Decoder(processor, wave_size), random.Random(processor)
    # LLVM aborts on some dual dot products with negated sources.
    forms = [form for form in all_forms(decoder, rng) if not (form.size > 8 and "dual_dot2acc" in form.mnemonic)]
    instances = [data for form in forms if try_disassemble(decoder, data := random_instance(form, rng))]
    instructions = [decoder.decode(data) for data in instances]
    agreed, unexplained = 0, []
    for instruction, theirs in zip(instructions, assemble_each([*map(str, instructions)], decoder, capfd), strict=True):
        result = try_assemble(decoder, str(instruction))
        ours, error = (None, result) if isinstance(result, str) else (result, "")
        if ours and theirs and without_unused_fields(decoder, ours) == without_unused_fields(decoder, theirs):
            agreed += 1
        elif processor.startswith("gfx12") and STRICTER.search(str(instruction)):
            continue
        elif (ours or theirs) and not reason_for(ENCODING, Difference(instruction, ours, theirs, error)):
            unexplained.append((str(instruction), ours and ours.hex(), theirs and theirs.hex(), error))
    assert not unexplained, "\n".join(map(str, unexplained[:40]))
    assert agreed > 0.7 * len(forms)


def test_pairs_of_64_bit_numbers_byte_for_byte(capfd):
    decoder, rng = roc_isa.Decoder("gfx1251"), random.Random(0)
    forms = [form for form in all_forms(decoder, rng) if form.format == "VOP3P.wide"]
    texts = [try_disassemble(decoder, random_instance(form, rng)) for form in forms * 40]
    lines = [text for text in texts if text and not re.search(r"src_|lit\(|exec|vcc|m0", text)]
    ours = [each if isinstance(each, bytes) else None for each in (try_assemble(decoder, line) for line in lines)]
    assert dict(zip(lines, ours, strict=True)) == dict(zip(lines, assemble_each(lines, decoder, capfd), strict=True))
    assert len({line.split()[0] for line, data in zip(lines, ours, strict=True) if data}) == 8


@pytest.mark.parametrize("processor", ["gfx1154", "gfx1170", "gfx1250-strict"])
def test_which_banks_a_pair_may_share(processor, capfd):
    decoder = roc_isa.Decoder(processor)
    lines = ["v_dual_mov_b32 v0, v2 :: v_dual_mov_b32 v1, v6", "v_dual_add_f32 v0, v2, v3 :: v_dual_mov_b32 v1, v2"]
    ours = [try_assemble(decoder, line) for line in lines]
    assert [each if isinstance(each, bytes) else None for each in ours] == assemble_each(lines, decoder, capfd)
