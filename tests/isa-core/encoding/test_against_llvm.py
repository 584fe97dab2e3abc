"""Decoding and encoding agree with llvm-mc, but for the errata.

By default each opcode gets one random instance. With ROC_INSTANCES=8 and `pytest -s`, this file gives each
form of each opcode eight, on every processor and wave size, and prints the counts.
"""

import os
import random
import shutil
from collections import Counter

import pytest

import roc_isa
from tests.support.encodings import FAMILIES, LLVM_MC, LlvmMc, all_forms, random_instance, squeeze, try_assemble
from tests.support.errata import DECODING, ENCODING, Difference, reason_for

pytestmark = pytest.mark.skipif(not shutil.which(LLVM_MC), reason=f"needs {LLVM_MC}")

INSTANCES = int(os.environ.get("ROC_INSTANCES", "0"))
_OTHERS = [("gfx1010", 64), ("gfx1013", 32), ("gfx1030", 64), ("gfx1100", 64), ("gfx1200", 64), ("gfx1251", 32)]
TARGETS = [(name, roc_isa.get_architecture(name).wave_sizes[0]) for name in FAMILIES]
TARGETS += _OTHERS if INSTANCES else [("gfx1100", 64)]


def decode_whole(decoder, data):
    try:
        instruction = decoder.decode(data)
    except roc_isa.InvalidInstruction as error:
        return None, str(error)
    return (instruction, "") if instruction.size == len(data) else (None, "it is shorter")


def compare(decoder, encodings):
    """Return how many cases agree or fall under each erratum, and the cases that do neither."""
    llvm = LlvmMc(decoder.arch.name, decoder.wave_size)
    counts, unexplained, instructions = Counter(), [], []

    def record(direction, errata, case, agrees):
        reason = "agree" if agrees else reason_for(errata, case)
        counts[direction, reason] += 1
        if reason is None:
            unexplained.append((direction, case.instruction and case.instruction.data.hex(), *case))

    for data, theirs in zip(encodings, llvm.disassemble(encodings), strict=True):
        instruction, error = decode_whole(decoder, data)
        ours = instruction and instruction.disassemble()
        record("decode", DECODING, Difference(instruction, ours, theirs, error), squeeze(ours) == squeeze(theirs))
        instructions += [instruction] if instruction else []
    for instruction, theirs in zip(instructions, llvm.assemble([str(each) for each in instructions]), strict=True):
        result = try_assemble(decoder, str(instruction))
        ours, error = (None, result) if isinstance(result, str) else (result, "")
        record("encode" if theirs else "refuse", ENCODING, Difference(instruction, ours, theirs, error), ours == theirs)
    return counts, unexplained


def check(decoder, encodings):
    counts, unexplained = compare(decoder, encodings)
    if INSTANCES:
        print("", *(f"{decoder}\t{direction}\t{count}\t{why}" for (direction, why), count in counts.items()), sep="\n")
    assert not unexplained, "\n".join(map(str, unexplained[:12]))
    return counts


@pytest.mark.parametrize(("processor", "wave_size"), TARGETS)
def test_every_opcode_with_random_operands(processor, wave_size):
    decoder, rng = roc_isa.Decoder(processor, wave_size), random.Random(processor)
    forms = list(all_forms(decoder, rng))
    if not INSTANCES:
        rng.shuffle(forms)
        forms = list({form.mnemonic: form for form in forms}.values())
    encodings = [random_instance(form, rng) for form in forms for _ in range(INSTANCES or 1)]
    counts = check(decoder, encodings)
    assert counts["encode", "agree"] > 0.7 * len(encodings)


@pytest.mark.parametrize(("processor", "wave_size"), TARGETS)
def test_words_that_no_table_suggested(processor, wave_size):
    """Random words find the instructions that LLVM has and the tables lack. Most have few bits set, as real ones do."""
    decoder, rng = roc_isa.Decoder(processor, wave_size), random.Random(processor)
    encodings = []
    for _ in range(1500 * INSTANCES or 500):
        sparse = rng.getrandbits(96) & rng.getrandbits(96) & (rng.getrandbits(96) if rng.random() < 0.5 else -1)
        data = (sparse | rng.choice((0, 2, 3, 3, 3, 3)) << 30 | rng.getrandbits(14) << 16).to_bytes(20, "little")
        try:
            encodings.append(decoder.decode(data).data)
        except roc_isa.InvalidInstruction:
            encodings += [data[:4], data[:8], data[:12]]
    assert check(decoder, encodings)["decode", "agree"] > 0.8 * len(encodings)
