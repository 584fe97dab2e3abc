"""Damaged files give one-line errors, and nothing else. ROC_FUZZ_ROUNDS sets a longer run."""

import os
import random

import pytest

from roc_isa import RocError
from roc_isa.amdgpu.objects import demangle, read_code_objects
from tests.support.object_samples import (
    archive,
    bundle,
    compressed,
    host_object,
    kpack,
    linked,
    offload_binary,
    relocatable,
)

ROUNDS = int(os.environ.get("ROC_FUZZ_ROUNDS", "400"))
EXTREMES = [0, 1, 2, 8, 0x7F, 0xFF, 0xFF00, 0xFFFF, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1]
SEEDS = {
    "linked": lambda: linked("gfx942"),
    "relocatable": lambda: relocatable("gfx1100"),
    "dwarf": lambda: relocatable("gfx1100", "-g", "-gz=zlib"),
    "plain dwarf": lambda: linked("gfx1100", "-gline-tables-only"),
    "bundle": lambda: bundle({"gfx942": linked("gfx942")}),
    "compressed": lambda: compressed(bundle({"gfx942": linked("gfx942")}), 2, "zlib"),
    "host": lambda: host_object(bundle({"gfx942": linked("gfx942")}, "-compress")),
    "offload binary": lambda: offload_binary(("gfx942", linked("gfx942"))),
    "kpack": lambda: kpack({("a#0", "gfx942"): linked("gfx942")}),
    "plain kpack": lambda: kpack({("a#0", "gfx942"): linked("gfx942")}, "none"),
    "gnu archive": lambda: archive("gnu", linked("gfx942")),
    "bsd archive": lambda: archive("bsd", offload_binary(("gfx942", linked("gfx942")))),
}


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        size = rng.choice([1, 1, 2, 4, 8])
        # Headers are at the start, and section tables at the end.
        at = rng.choice(
            [rng.randrange(200), len(data) - 1 - rng.randrange(min(1400, len(data))), rng.randrange(len(data))]
        )
        value = rng.choice([*EXTREMES, *(rng.getrandbits(bits) for bits in (4, 4, 8, 8, 12, 64))])
        data[at - at % size : at - at % size + size] = (value % 256**size).to_bytes(size, "little")
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.03 else data)


def use_every_part(code_object):
    def load():
        if code_object.image_size < 1 << 22:
            code_object.load_into(memoryview(bytearray(code_object.image_size)), 1 << 40)

    yield load
    yield lambda: [demangle(name) for name in code_object.symbols]
    yield lambda: [code_object.source_line(section.address) for section in code_object.code_sections]
    yield lambda: [(each.entry, each.args, each.descriptor, each.wave_size) for each in code_object.kernels.values()]


@pytest.mark.parametrize("kind", SEEDS)
def test_damage_is_reported_clearly(kind):
    seed, rng, errors = SEEDS[kind](), random.Random(kind), []
    rounds = ROUNDS // 4 if "dwarf" in kind else ROUNDS
    for _ in range(rounds):
        try:
            uses = [use for each in read_code_objects(damaged(seed, rng)) for use in use_every_part(each)]
        except RocError as error:
            uses, errors = [], [*errors, str(error)]
        for use in uses:
            try:
                use()
            except RocError as error:
                errors.append(str(error))
    assert len(errors) > rounds // 20
    assert all(message.isprintable() for message in errors)
