"""Atomics, against a loop over the lanes in Python."""

import ml_dtypes
import numpy as np
import pytest

from roc_vm import KernelFault
from tests.support.waves import LDS_BYTES, lanes_of, pointer, run, u32

# The names in global memory and in LDS, whether the values have a sign, and the new value.
INTEGERS = [
    ("add", "add_rtn_u", False, lambda old, x, y: old + x),
    ("sub", "sub_rtn_u", False, lambda old, x, y: old - x),
    ("smin", "min_rtn_i", True, lambda old, x, y: min(old, x)),
    ("umin", "min_rtn_u", False, lambda old, x, y: min(old, x)),
    ("smax", "max_rtn_i", True, lambda old, x, y: max(old, x)),
    ("umax", "max_rtn_u", False, lambda old, x, y: max(old, x)),
    ("and", "and_rtn_b", False, lambda old, x, y: old & x),
    ("or", "or_rtn_b", False, lambda old, x, y: old | x),
    ("xor", "xor_rtn_b", False, lambda old, x, y: old ^ x),
    ("inc", "inc_rtn_u", False, lambda old, x, y: old + 1 if old < x else 0),
    ("dec", "dec_rtn_u", False, lambda old, x, y: old - 1 if 0 < old <= x else x),
    ("swap", "wrxchg_rtn_b", False, lambda old, x, y: x),
    ("cmpswap", "cmpst_rtn_b", False, lambda old, x, y: x if old == y else old),
    (None, "rsub_rtn_u", False, lambda old, x, y: x - old),
    (None, "mskor_rtn_b", False, lambda old, x, y: old & ~x | y),
]


def registers(first, count):
    return f"v[{first}:{first + count - 1}]"


def instruction(space, case, dwords):
    (name, lds_name, _, _), result, x, y = (
        case,
        registers(8, dwords),
        registers(4, dwords),
        registers(4 + dwords, dwords),
    )
    if space == "ds":
        data = {"cmpst_rtn_b": f"{y}, {x}", "mskor_rtn_b": f"{x}, {y}"}.get(lds_name, x)
        return f"ds_{lds_name}{32 * dwords} {result}, v0, {data}"
    opcode, count = f"{space}_atomic_{name}{'_x2' * (dwords - 1)}", dwords * (1 + (name == "cmpswap"))
    if space == "global":
        return f"{opcode} {result}, v0, {registers(4, count)}, s[0:1] glc"
    copies = "".join(f"v_mov_b32 v{8 + index}, v{4 + index}\n" for index in range(count))
    return f"{copies}{opcode} {registers(8, count)}, v0, s[0:3], 0 offen glc"


@pytest.mark.parametrize(
    ("arch", "space", "dwords"),
    [("gfx90a", "global", 1), ("gfx1030", "buffer", 2), ("gfx908", "ds", 1), ("gfx1030", "ds", 2)],
)
def test_integer_atomics_act_one_lane_after_another(arch, space, dwords, engine, rng):
    cases, lanes, dtype = (
        [case for case in INTEGERS if case[0] or space == "ds"],
        lanes_of(arch),
        np.dtype(f"u{4 * dwords}"),
    )
    choices = np.array([0, 1, 2, 3, -1, -2, 1 << 31, rng.integers(1 << 62)]).astype(dtype)
    memory, data = rng.choice(choices, LDS_BYTES // dtype.itemsize), rng.choice(choices, (lanes, 2))
    cell, active, olds = rng.integers(0, 16, lanes), rng.random(lanes) < 0.8, np.zeros((len(cases), lanes), dtype)
    body = "".join(
        f"""
        {instruction(space, case, dwords)}
        global_store_dword{"x2" * (dwords - 1)} v1, {registers(8, dwords)}, s[4:5]
        v_mad_u32_u24 v0, 16, {dtype.itemsize}, v0
        v_mad_u32_u24 v1, {lanes}, {dtype.itemsize}, v1
        """
        for case in cases
    )
    expected, expected_olds = memory.copy(), olds.copy()
    for number, (_, _, signed, update) in enumerate(cases):
        view = f"{'ui'[signed]}{dtype.itemsize}"
        for lane in np.flatnonzero(active):
            at = 16 * number + cell[lane]
            expected_olds[number, lane] = expected[at]
            expected[at] = update(int(expected.view(view)[at]), *data.view(view)[lane].tolist()) % (1 << 32 * dwords)
    v = {0: u32(cell * dtype.itemsize), 1: u32(np.arange(lanes) * dtype.itemsize), 4: data}
    s = {0: [*pointer(memory), LDS_BYTES, 0x31027000], 4: pointer(olds)}
    state = run(arch, body, engine, v=v, s=s, lds=memory, active=active, buffers=[memory, olds])
    assert ((state.lds.view(dtype) if space == "ds" else memory) == expected).all() and (olds == expected_olds).all()


def one_each(arch, body, engine, memory, data):
    """Have every lane update an element of its own, in global memory and in LDS, and return both."""
    memory, data = (np.resize(array, (lanes_of(arch), *array.shape[1:])) for array in (memory, data))
    lds = np.resize(memory.view(np.uint8), LDS_BYTES)
    v = {0: u32(np.arange(len(memory)) * memory[0].nbytes), 2: data}
    state = run(arch, body, engine, v=v, s={0: pointer(memory)}, lds=lds, buffers=[memory])
    return memory, state.lds[: memory.nbytes].view(memory.dtype).reshape(memory.shape)


@pytest.mark.parametrize(
    ("name", "dtype", "source"),
    [
        ("add_f32", np.float32, "v2"),
        ("add_f64", np.float64, "v[2:3]"),
        ("pk_add_f16", np.float16, "v2"),
        ("pk_add_bf16", ml_dtypes.bfloat16, "v2"),
    ],
)
def test_float_sums_round_to_nearest_whatever_the_mode(name, dtype, source, engine, rng):
    a, b = rng.standard_normal((2, 64, 1 + name.startswith("pk"))).astype(dtype)
    body = f"""
        s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 4), 15
        global_atomic_{name} v0, {source}, s[0:1]
        ds_{name} v0, {source}
    """
    for result in one_each("gfx942", body, engine, a, b):
        assert (result == a + b).all()


@pytest.mark.parametrize(("arch", "mode", "kept"), [("gfx90a", 3, [False, True]), ("gfx1200", 0, [True, False])])
def test_subnormal_sums(arch, mode, kept, engine):
    tiny = np.float32([1e-40])
    body = (
        f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), {mode}\nglobal_atomic_add_f32 v0, v2, s[0:1]\nds_add_f32 v0, v2"
    )
    assert [result[0] for result in one_each(arch, body, engine, tiny, tiny)] == [2 * tiny[0] * keeps for keeps in kept]


@pytest.mark.parametrize(("arch", "after_signalling"), [("gfx1100", 0x7FC00001), ("gfx1200", 0x3F800000)])
def test_float_extremes_pass_over_quiet_nans_and_order_zeros(arch, after_signalling, engine):
    a, b = np.float32([[-1, 2, np.nan, 3, 0.0, -0.0, 1], [-2, 5, 4, np.nan, -0.0, 0.0, 0]])
    b.view(np.uint32)[6] = 0x7F800001
    least, most = one_each(arch, "global_atomic_fmin v0, v2, s[0:1]\nds_max_f32 v0, v2", engine, a, b)
    assert least[:6].tobytes() == np.float32([-2, 2, 4, 3, -0.0, -0.0]).tobytes()
    assert most[:6].tobytes() == np.float32([-1, 5, 4, 3, 0.0, 0.0]).tobytes()
    assert least.view(np.uint32)[6] == most.view(np.uint32)[6] == after_signalling


def test_conditional_subtractions(engine):
    body = "global_atomic_sub_clamp_u32 v3, v0, v2, s[0:1] th:TH_ATOMIC_RETURN\nds_cond_sub_u32 v0, v2"
    clamped, conditional = one_each("gfx1200", body, engine, u32([9, 4, 3]), u32([4, 4, 4]))
    assert (clamped[:3].tolist(), conditional[:3].tolist()) == ([5, 0, 0], [5, 0, 3])


def test_cmpstore_takes_the_new_value_first(engine):
    _, lds = one_each("gfx1100", "ds_cmpstore_b32 v0, v2, v3", engine, u32([1, 2]), u32([[9, 1], [9, 1]]))
    assert lds[:2].tolist() == [9, 2]


def test_append_and_consume_count_the_active_lanes(engine, rng):
    active, lds = rng.random(64) < 0.5, np.full(LDS_BYTES // 4, 100, np.uint32)
    state = run(
        "gfx942",
        "s_mov_b32 m0, 8\nds_append v0 offset:4\nds_append v1 offset:4\nds_consume v2",
        engine,
        lds=lds,
        active=active,
    )
    count = active.sum()
    assert state.v[:3, active].T.tolist() == [[100, 100 + count, 100]] * count
    assert state.lds.view(np.uint32)[2:4].tolist() == [100 - count, 100 + 2 * count]


def test_a_64_bit_atomic_on_scratch_faults(engine):
    body = "s_mov_b64 s[0:1], src_private_base\nv_mov_b32 v1, s1\nflat_atomic_add_x2 v[0:1], v[2:3]"
    with pytest.raises(KernelFault, match="scratch"):
        run("gfx942", body, engine, scratch=16)
