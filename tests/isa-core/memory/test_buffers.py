"""Buffer descriptors: range checks, strides, swizzles and formats."""

import numpy as np
import pytest

from roc_vm import KernelFault
from tests.support.waves import LDS_BYTES, TEN, lanes_of, pointer, run, u32

IDENTITY = 4 | 5 << 3 | 6 << 6 | 7 << 9


def descriptor(arch, memory, records, stride=0, check=3, swizzle=0, word3=0x20000):
    low, high = pointer(memory)
    if arch == "gfx1250":
        return [
            low,
            high | (records & 127) << 25,
            records >> 7,
            stride << 12 | bool(swizzle) << 28 | (check == 0) << 29,
        ]
    return [low, high | stride << 16 | swizzle << 30, records, word3 | (check << 28 if arch.startswith("gfx1") else 0)]


@pytest.mark.parametrize("arch", TEN)
def test_a_raw_buffer_checks_each_dword(arch, engine, rng):
    lanes, source = lanes_of(arch), u32(rng.integers(1, 1 << 32, 512))
    body = """
        buffer_load_dwordx4 v[4:7], v0, s[0:3], s8 offen offset:8
        buffer_store_dwordx4 v[8:11], v0, s[4:7], s8 offen offset:8
    """
    for records in 0, 100, 16 * lanes - 22, 2048:
        target, masked, data = np.zeros(512, np.uint32), rng.random(lanes) < 0.2, u32(rng.integers(1, 99, (lanes, 4)))
        s = {0: descriptor(arch, source, records), 4: descriptor(arch, target, records), 8: 16}
        v = {0: u32(np.where(masked, 0x80000000, 16 * np.arange(lanes))), 8: data}
        state = run(arch, body, engine, v=v, s=s, buffers=[source, target])
        dwords = 6 + np.arange(4 * lanes).reshape(lanes, 4)
        inside = (4 * dwords + 4 <= records) & ~masked[:, None]
        assert (source[dwords] * inside == state.v[4:8].T).all()
        assert (target[dwords] == data * inside).all() and np.count_nonzero(target) == inside.sum()


@pytest.mark.parametrize(("arch", "load"), [("gfx942", 7), ("gfx1200", 7), ("gfx1250", 0)])
def test_a_negative_offset_wraps_before_gfx1250(arch, load, engine):
    memory = np.array([0, 7], np.uint32)
    state = run(
        arch,
        "buffer_load_dword v1, v0, s[0:3], s4 offen offset:12",
        engine,
        v={0: -8},
        s={0: descriptor(arch, memory, 8)},
        buffers=[memory],
    )
    assert (state.v[1] == load).all()


def test_a_descriptor_with_no_format_is_unbound(engine):
    memory = np.ones(1, np.uint32)
    s = {0: descriptor("gfx1100", memory, 4, word3=0)}
    assert (
        not run("gfx1100", "buffer_load_dword v0, off, s[0:3], 0", engine, v={0: 5}, s=s, buffers=[memory]).v[0].any()
    )


def test_a_buffer_load_to_lds_writes_zeros_when_out_of_range(engine, rng):
    memory, lds, masked = u32(rng.integers(1, 99, 64)), np.full(LDS_BYTES // 4, 7, np.uint32), rng.random(64) < 0.4
    v = {0: u32(np.where(masked, 0x80000000, 4 * np.arange(64)))}
    body = "s_mov_b32 m0, 32\nbuffer_load_dword v0, s[0:3], 0 offen lds"
    state = run("gfx942", body, engine, v=v, s={0: descriptor("gfx942", memory, 256)}, lds=lds, buffers=[memory])
    lds[8:72] = memory * ~masked
    assert (state.lds.view(np.uint32) == lds).all()


@pytest.mark.parametrize(
    ("arch", "check", "records", "checks_index", "checks_offset"),
    [
        ("gfx942", 0, 10, True, False),
        ("gfx1030", 0, 10, True, True),
        ("gfx1100", 1, 10, True, False),
        ("gfx1200", 2, 1, False, False),
        ("gfx1250", 0, 120, True, True),
    ],
)
def test_a_structured_buffer_checks_what_its_descriptor_asks(
    arch, check, records, checks_index, checks_offset, engine, rng
):
    lanes, memory = lanes_of(arch), u32(rng.integers(1, 1 << 32, 80))
    index, field = rng.integers(0, 20, lanes), rng.integers(0, 5, lanes)
    s = {0: descriptor(arch, memory, records, stride=12, check=check)}
    state = run(
        arch,
        "buffer_load_dword v2, v[0:1], s[0:3], s4 idxen offen",
        engine,
        v={0: u32(index), 1: u32(4 * field)},
        s=s,
        buffers=[memory],
    )
    inside = ((index < 10) | (not checks_index)) & ((field < 3) | (not checks_offset))
    assert (state.v[2] == memory[3 * index + field] * inside).all()


@pytest.mark.parametrize(
    ("arch", "swizzle", "piece", "run_of"),
    [("gfx90a", 2, 1, 16), ("gfx1030", 2, 1, 8), ("gfx1100", 1, 1, 32), ("gfx1200", 3, 4, 8), ("gfx1250", 1, 4, 32)],
)
def test_a_swizzled_buffer_interleaves_its_records(arch, swizzle, piece, run_of, engine, rng):
    lanes, records = lanes_of(arch), u32(rng.integers(1, 1 << 32, (64, 8)))
    memory = records.reshape(-1, run_of, 8 // piece, piece).swapaxes(1, 2).copy()
    index, field = rng.integers(0, 64, lanes), 2 * rng.integers(0, 4, lanes)
    s = {0: descriptor(arch, memory, 64, 32, 1, swizzle, 0x20000 | (run_of // 8).bit_length() - 1 << 21)}
    state = run(
        arch,
        "buffer_load_dwordx2 v[2:3], v[0:1], s[0:3], s4 idxen offen",
        engine,
        v={0: u32(index), 1: u32(4 * field)},
        s=s,
        buffers=[memory],
    )
    assert (state.v[2] == records[index, field]).all() and (state.v[3] == records[index, field + 1]).all()


def typed(arch, instruction, layout, kind):
    name = f"BUF_FMT_{layout}_{kind}" if arch.startswith("gfx1") else f"BUF_DATA_FORMAT_{layout},BUF_NUM_FORMAT_{kind}"
    return f"{instruction}, v0, s[0:3], s4 format:[{name}] offen"


FORMATS = [
    ("8", "SNORM", [8]),
    ("8_8", "SSCALED", [8, 8]),
    ("8_8_8_8", "UNORM", [8] * 4),
    ("16_16", "SINT", [16, 16]),
    ("16_16_16_16", "USCALED", [16] * 4),
    ("2_10_10_10", "UNORM", [10, 10, 10, 2]),
    ("10_10_10_2", "UINT", [2, 10, 10, 10]),
    ("32_32_32", "SINT", [32] * 3),
]


@pytest.mark.parametrize(
    ("arch", "case"), [(["gfx908", "gfx1030", "gfx1100", "gfx1200"][n % 4], case) for n, case in enumerate(FORMATS)]
)
def test_typed_loads_convert_and_stores_convert_back(arch, case, engine, rng):
    (layout, kind, widths), lanes, signed = case, lanes_of(arch), case[1].startswith("S")
    tops = np.array([(1 << width - signed) - 1 for width in widths])
    numbers = rng.integers(-tops * signed, tops + 1, (lanes, len(widths)))
    starts, size = np.cumsum([0, *widths]).tolist(), sum(widths) // 8
    packed = [
        sum((int(x) & (1 << w) - 1) << at for x, w, at in zip(row, widths, starts, strict=False)) for row in numbers
    ]
    memory = np.zeros((2, lanes, 16), np.uint8)
    memory[0, :, :size] = [list(element.to_bytes(size, "little")) for element in packed]
    body = typed(arch, "tbuffer_load_format_xyzw v[4:7]", layout, kind) + "\n"
    body += typed(arch, "tbuffer_store_format_xyzw v[4:7]", layout, kind) + f" offset:{16 * lanes}"
    state = run(
        arch,
        body,
        engine,
        v={0: u32(16 * np.arange(lanes))},
        s={0: descriptor(arch, memory, memory.size)},
        buffers=[memory],
    )
    expected = (
        u32(numbers)
        if kind.endswith("INT")
        else (numbers / tops ** kind.endswith("NORM")).astype(np.float32).view(np.uint32)
    )
    assert (expected == state.v[4 : 4 + len(widths)].T).all()
    assert (memory[1] == memory[0]).all()


def test_small_floats_and_saturation(engine):
    memory = np.zeros(6, np.uint32)
    stores = [("10_11_11", "FLOAT"), ("8_8_8_8", "UNORM"), ("8_8_8_8", "SNORM"), ("16_16_16_16", "FLOAT")]
    body = "\n".join(
        typed("gfx1100", "tbuffer_store_format_xyzw v[4:7]", *case) + f" offset:{4 * n}"
        for n, case in enumerate(stores)
    )
    body += "\n" + typed("gfx1100", "tbuffer_load_format_xyz v[8:10]", *stores[0])
    values = np.array([1.5, -3, 0.25, 0.5], np.float32)
    state = run(
        "gfx1100",
        body,
        engine,
        v={4: np.tile(values, (32, 1))},
        s={0: descriptor("gfx1100", memory, 24)},
        buffers=[memory],
    )
    assert state.bytes_of(8, 3)[0].view(np.float32).tolist() == [1.5, 0, 0.25]
    assert memory[1:2].view(np.uint8).tolist() == [255, 0, 64, 128]
    assert memory[2:3].view(np.int8).tolist() == [127, -127, 32, 64]
    assert (memory[3:5].view(np.float16) == values).all()


def test_a_formatted_load_follows_the_descriptor(engine, rng):
    memory = rng.standard_normal((16, 2)).astype(np.float16)
    half_pairs, second_first_one_zero = 29 << 12, 5 | 4 << 3 | 1 << 6
    body = "buffer_load_format_xyzw v[4:7], v0, s[0:3], 0 offen\nbuffer_load_format_d16_xyz v[8:9], v0, s[0:3], 0 offen"
    s = {0: descriptor("gfx1030", memory, 62, word3=half_pairs | second_first_one_zero)}
    state = run("gfx1030", body, engine, v={0: u32(4 * np.arange(32)), 9: 0x40000000}, s=s, buffers=[memory])
    expected = np.tile(np.float32([0, 0, 1, 0]), (32, 1))
    expected[:15, :2] = memory[:15, ::-1]  # The sixteenth element is only partly in range.
    assert (state.bytes_of(4, 4).view(np.float32) == expected).all()
    assert (state.bytes_of(8, 2).view(np.float16) == expected + np.array([0, 0, 0, 2])).all()


def test_an_unknown_format_faults(engine):
    memory = np.zeros(4, np.uint32)
    s = {0: descriptor("gfx1030", memory, 16, word3=100 << 12 | IDENTITY)}
    with pytest.raises(KernelFault, match="format"):
        run("gfx1030", "buffer_load_format_x v0, off, s[0:3], 0", engine, s=s, buffers=[memory])


def test_16_bit_formatted_stores_widen_their_values(engine):
    memory = np.zeros(4, np.uint32)
    body = typed("gfx1100", "tbuffer_store_format_d16_xy v4", "32_32", "FLOAT") + "\n"
    body += typed("gfx1100", "tbuffer_store_format_d16_xy v4", "32_32", "SINT") + " offset:8"
    halves = np.float16([-1.5, 3])
    run(
        "gfx1100",
        body,
        engine,
        v={4: np.tile(halves, (32, 1))},
        s={0: descriptor("gfx1100", memory, 16)},
        buffers=[memory],
    )
    assert (memory[:2].view(np.float32) == halves).all() and (memory[2:].view(np.int32) == halves.view(np.int16)).all()


def test_a_scalar_load_through_gfx1250s_descriptor(engine):
    memory = np.arange(1, 65, dtype=np.uint32)
    s = {8: descriptor("gfx1250", memory, 140), 12: 128}
    state = run("gfx1250", "s_buffer_load_b96 s[0:2], s[8:11], s12 offset:4", engine, s=s, buffers=[memory])
    assert state.s[:3] == [34, 35, 0]
