"""Both engines compute the same bits, for every row of the table of operations."""

import itertools
import os

import numpy as np

from roc_isa.semantics import U32, U64, Address, Bool, Rounding, Space, lane_id, semantics_for
from roc_isa.semantics.build import make
from roc_isa.semantics.ir import Node
from roc_isa.semantics.ops import BITS, OPS, Attr, Flag, having
from roc_isa.semantics.text import subroutines
from roc_vm.engines.jit.dump import units
from tests.support import waves

LANE_WISE = [
    (name, typing, varying)
    for name in sorted(having(Flag.LANE_WISE) - {"rarely"})
    for typing in OPS[name].typings(64)
    for varying in (True, False)
]


def apply(name, types, result, words):
    """Return an operation's result as 64 bits. Its operands are cut from the words."""
    operands = []
    for type, word in zip(types, words, strict=False):
        if name in ("fptosi", "fptoui"):
            operands.append(make("uitofp", type, (word.to(U32) >> 8).node))
        elif type == "i1":
            operands.append(word.bit(0).node)
        else:
            bits = word.node if BITS[type] == 64 else make("trunc", f"i{BITS[type]}", word.node)
            operands.append(make("bitcast", type, bits))
    attr = {Attr.ROUNDING: Rounding.UP, Attr.TABLE: (0, 1)}.get(OPS[name].attr)
    node = Node(name, result, tuple(operands), attr, operands[0].varying)
    if result == "i1":
        return Bool(node).to(U64)
    bits = make("bitcast", f"i{BITS[result]}", node)
    return U64(bits if BITS[result] == 64 else make("zext", "i64", bits))


def test_lane_wise_operations_agree_for_every_type(monkeypatch, tier):
    def action(wave, _):
        def at(row):
            return Address(Space.GLOBAL, wave.pair(90) + 512 * row, lane_id() * 8, Bool(1))

        def word(dwords):
            return U64(make("pack", "i64", *[dword.node for dword in dwords]))

        varying_words = [word(wave.load(at(row), 8)) for row in range(3)]
        uniform_words = [word(wave.load_scalar(wave.pair(90) + 512 * row, 8)) for row in range(3)]
        for row, (name, typing, varying) in enumerate(LANE_WISE, 3):
            value = apply(name, *typing, varying_words if varying else uniform_words)
            wave.store(at(row), 8, [value.to(U32), (value >> 32).to(U32)])

    monkeypatch.setenv("ROC_CACHE_DIR", os.devnull)
    monkeypatch.setitem(semantics_for("gfx942").actions, "s_icache_inv", action)
    rows = {engine: np.zeros((len(LANE_WISE) + 3, 64), np.uint64) for engine in ("jit", "numpy")}
    for engine, data in rows.items():
        data[:3] = np.random.default_rng(0).integers(0, 1 << 64, (3, 64), np.uint64)
        data[1, 1:9] = data[0, 1:9]
        waves.kernel("gfx942", "s_icache_inv").launch(1, 64, [data], engine=engine, check=False)
    assert (
        rows["numpy"][3 + LANE_WISE.index(("add", (("i64", "i64"), "i64"), True))].tolist()
        == (data[0] + data[1]).tolist()
    )
    assert list(itertools.compress(LANE_WISE, (rows["jit"] != rows["numpy"]).any(axis=1)[3:])) == []


THE_REST = """
    v_lshlrev_b32 v1, 2, v60
    global_load_dword v2, v1, s[90:91]
    v_cvt_f32_u32 v3, v60
    v_sin_f32 v4, v3
    v_div_fixup_f32 v4, v4, v3, v3
    v_mov_b32_dpp v5, v2 quad_perm:[1,0,3,2]
    ds_bpermute_b32 v6, v2, v5
    ds_permute_b32 v7, v2, v6
    v_readlane_b32 s4, v7, 3
    v_cmp_lt_u32 vcc, v6, v7
    v_mfma_f32_16x16x4_f32 v[8:11], v3, v4, 0
    v_mfma_f32_16x16x16_f16 v[8:11], v[2:3], v[4:5], v[8:11]
    s_and_b32 m0, s4, 1
    s_movrels_b32 s5, s90
    s_movreld_b32 s6, s4
    s_getpc_b64 s[8:9]
    s_cmp_eq_u64 s[8:9], 0
    s_cbranch_scc0 fine
    s_trap 2
fine:
    ds_write_b32 v1, v8
    ds_add_rtn_u32 v12, v1, v7
    v_cndmask_b32 v13, v12, v6, vcc
    buffer_inv sc1
    global_store_dword v1, v13, s[90:91]
"""


def test_the_other_operations_agree(tier):
    kernel = waves.kernel("gfx942", THE_REST)
    nodes = [
        node for unit in units(kernel._tracer) for block in unit.blocks.values() for node in block.trace.operations()
    ]
    used = {node.op for node in nodes} | {node.op for each in subroutines(nodes) for node in each.operations}
    assert OPS.keys() - {name for name, _, _ in LANE_WISE} - having(Flag.TOOL) - used == set()
    jit, reference = (np.random.default_rng(0).integers(0, 256, 64, np.uint32) for _ in range(2))
    kernel.launch(1, 64, [jit], check=False)
    kernel.launch(1, 64, [reference], engine="numpy", check=False)
    assert jit.tolist() == reference.tolist()
