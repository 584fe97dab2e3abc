"""Every load, store and atomic, on random and edge values, leaves the same bits on both engines."""

import re

import numpy as np
import pytest

from roc_isa import Decoder
from roc_isa.semantics import coverage
from tests.support.waves import LDS_BYTES, TEN, lanes_of, pointer, run, u32

FIRST_REGISTER = {"vdst": 8, "vdata": 4, "data0": 4, "data1": 12, "sdst": 16, "sdata": 16, "soffset": 8}
ROLES = {
    "DS": "vdst addr data0 data1",
    "SMEM": "sdst sdata sbase soffset",
    **dict.fromkeys(("FLAT", "GLOBAL", "SCRATCH"), "vdst vaddr vdata saddr"),
    **dict.fromkeys(("MUBUF", "MTBUF"), "vdst vdata vaddr srsrc soffset"),
}
EDGES = u32([0, 1, -1, 1 << 31, 0x7F800000, 0x7F800001, 0x7FC00000, 0x7FF00000, 0x7C017E00, 0x3F803C00, 0x00400200])
# After each instruction, fold what it loaded into registers that are saved.
KEEP = "".join(f"\nv_mad_u32_u24 v{16 + n}, v{16 + n}, 3, v{8 + n}" for n in range(4)) + "\ns_lshl1_add_u32 s4, s4, s16"


def with_usable_operands(inst):
    """Return an instruction's text, with addresses in v0, v1, v[2:3] and s[0:3], and data elsewhere."""
    operands = {role: inst.operands[role] for role in ROLES[inst.encoding].split() if role in inst.operands}
    if inst.encoding in ("SMEM", "MUBUF", "MTBUF") and ("vdata" in operands or "sdata" in operands):
        operands = {role: operand for role, operand in operands.items() if role not in ("vdst", "sdst")}
    remaining = iter((role, operand) for role, operand in operands.items() if operand.register)

    def replacement(match):
        role, operand = next(remaining)
        first = FIRST_REGISTER.get(role, 8 * (role == "saddr" and operand.width == 1))
        if role == "vaddr" and operand.width == 2 and "srsrc" not in operands:
            first = 2
        if "async" in inst.flags and role in ("vdst", "vdata"):
            first = 0
        return f"{match[0][0]}[{first}:{first + operand.width - 1}]"

    return re.sub(r"(?<= )[vsa](\d+|\[\d+:\d+\])", replacement, inst.disassemble())


def programs(arch, skipped, rng):
    decoder, lines = Decoder(arch), []
    for opcode in sorted(coverage(arch).executed - skipped):
        if not opcode.startswith("v_"):
            inst = decoder.decode(rng.choice(np.array(decoder.examples(opcode), object)))
            if inst.encoding in ROLES and "gws" not in inst.flags:
                lines.append(with_usable_operands(inst) + KEEP)
    rng.shuffle(lines)
    return ["\n".join(["s_mov_b32 m0, 12", *lines[start : start + 60]]) for start in range(0, len(lines), 60)]


def compare(arch, skipped, rng):
    def words(*shape):
        return np.where(rng.random(shape) < 0.5, rng.choice(EDGES, shape), u32(rng.integers(0, 1 << 32, shape)))

    lanes = lanes_of(arch)
    for body in programs(arch, skipped, rng):
        start, lds, offsets = words(1024), words(LDS_BYTES // 4), 16 * rng.integers(0, 40, lanes)
        memory, active, results = start.copy(), rng.random(lanes) < 0.8, []
        v = {0: u32(offsets), 1: 8, 2: offsets + memory.ctypes.data, 4: words(lanes, 12)}
        s = {
            0: [*pointer(memory), 4 if arch == "gfx1250" else 500, 0 if arch == "gfx1250" else 0x31024FAC],
            16: words(8),
        }
        for engine in "jit", "numpy":
            memory[:] = start
            state = run(arch, body, engine, v=v, s=s, lds=lds, active=active, buffers=[memory], scratch=1024)
            results.append((state.v.tobytes(), state.s, state.lds.tobytes(), memory.tobytes()))
        assert results[0] == results[1], body


@pytest.mark.parametrize("arch", TEN)
@pytest.mark.slow
def test_the_memory_instructions_that_an_architecture_adds(arch, rng):
    compare(arch, frozenset().union(*(Decoder(earlier).opcodes for earlier in TEN[: TEN.index(arch)])), rng)
