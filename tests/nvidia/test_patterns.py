"""What is taken for known before a kernel runs holds when the NumPy engine runs it. The GPU tests none of it again."""

import itertools
import random

import numpy as np
import pytest

from roc_nvidia.ptx.patterns import Pattern
from roc_nvidia.ptx.survey import Survey
from roc_nvidia.records import Shape
from tests.support import waves

REGISTERS, WAVES = 6, 3
LINES = """
    v_add_nc_u32 {v}, {any}, {v}; v_sub_nc_u32 {v}, {any}, {v}; v_or_b32 {v}, {any}, {v}; v_xor_b32 {v}, {any}, {v}
    v_and_b32 {v}, {any}, {v}; v_lshlrev_b32 {v}, {small}, {v}; v_lshrrev_b32 {v}, {small}, {v}; v_mov_b32 {v}, {any}
    v_mul_lo_u32 {v}, {v}, {any}; v_bfe_u32 {v}, {v}, {small}, {small}; v_mov_b32 {v}, v60; v_readlane_b32 {s}, {v}, 5
    v_readfirstlane_b32 {s}, {v}; s_lshl_b32 {s}, {s}, {small}; v_lshlrev_b64 v[2:3], {small}, v[4:5]
    v_cmp_lt_u32 {vcc}, {any}, {v}; v_cndmask_b32 {v}, {v}, {v}, {vcc}; v_mov_b32 {v}, vcc_lo; s_mov_b32 {s}, {small}
"""
FRAMES = [
    "{body}",
    "s_bitcmp1_b32 {s}, 0\ns_cbranch_scc1 end{n}\n{body}\nend{n}:",
    "s_mov_b32 s20, 2\ntop{n}:\n{body}\ns_sub_u32 s20, s20, 1\ns_cbranch_scc0 top{n}",
    "s_and_saveexec_{b} {saved}, {vcc}\n{body}\ns_or_{b} {exec}, {exec}, {saved}",
    "s_and_saveexec_{b} {saved}, {vcc}\ns_xor_{b} {saved}, {exec}, {saved}\n{body}\ns_or_{b} {exec}, {exec}, {saved}",
    "s_and_saveexec_{b} {saved}, {vcc}\ns_cbranch_execz end{n}\n{body}\nend{n}: s_or_{b} {exec}, {exec}, {saved}",
]


def random_body(choose, lanes):
    """Return code that computes from the work-item's number and from s4 to s7, and stores its registers."""
    lines = [each.strip() for each in LINES.strip().replace("\n", ";").split(";")]
    fixed = {"b": "b64", "vcc": "vcc", "exec": "exec", "saved": "s[22:23]"}
    if lanes == 32:
        fixed = {"b": "b32", "vcc": "vcc_lo", "exec": "exec_lo", "saved": "s22"}

    class Names(dict):
        def __missing__(self, kind):
            v, s, small = f"v{choose.randrange(REGISTERS)}", f"s{choose.randrange(4, 8)}", choose.randrange(9)
            return {"v": v, "s": s, "small": small, "any": choose.choice([v, s, small, 200])}[kind]

    parts = ["s_load_dwordx4 s[4:7], s[90:91], 0", *(f"v_mul_u32_u24 v{n}, {n}, v60" for n in range(REGISTERS))]
    parts += [f"v_add_nc_u32 v{n}, s{4 + n}, v{n}" for n in range(3)]
    for number in range(4):
        body = "\n".join(choose.choice(lines).format_map(Names(fixed)) for _ in range(choose.randrange(1, 4)))
        parts.append(choose.choice(FRAMES).format_map(Names(fixed, body=body, n=number)))
    parts.append(f"v_mul_u32_u24 v61, {4 * REGISTERS}, v60")
    return "\n".join(
        [*parts, *(f"global_store_dword v61, v{n}, s[90:91] offset:{16 + 4 * n}" for n in range(REGISTERS))]
    )


@pytest.mark.parametrize("lanes", [32, 64])
def test_values_have_their_patterns(lanes, rng):
    choose, kinds = random.Random(lanes), []
    for _ in range(100):
        kernel = waves.kernel("gfx1030", random_body(choose, lanes), lanes)
        memory = rng.integers(0, 1 << 32, 4 + WAVES * lanes * REGISTERS, np.uint32) >> choose.choice([0, 25])
        kernel.launch(1, WAVES * lanes, [memory], engine="numpy")
        survey = Survey(kernel._tracer, Shape(WAVES, (WAVES * lanes, 1, 1)))
        stored = [(code, node) for _, code in sorted(survey.codes.items()) for node in code.nodes if node.op == "store"]
        for (code, store), found in zip(stored, memory[4:].reshape(WAVES, lanes, -1).transpose(2, 0, 1), strict=True):
            if pattern := code.facts[store.operands("data")[0]].pattern:
                assert (pattern.table == (found if pattern.is_exact else found - found[:, :1])).all()
                kinds.append(pattern.is_exact)
    assert min(kinds.count(False), kinds.count(True)) > 15


def test_lanes_are_apart_only_if_no_two_share_a_byte(rng):
    answers = set()
    for _ in range(300):
        size, period = int(rng.choice([1, 4, 12])), int(rng.choice([128, 1 << 32]))
        table = rng.integers(-60, 60, (2, 3)).astype(np.uint32)
        pairs = (pair for row in table.tolist() for pair in itertools.permutations(row, 2))
        expected = all((first - second) % period >= size for first, second in pairs)
        assert Pattern(table, is_exact=bool(rng.integers(2))).is_apart(size, period) == expected
        answers.add(expected)
    assert len(answers) == 2
