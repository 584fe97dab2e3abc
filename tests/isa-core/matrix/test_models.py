"""The sums of matrix and dot units against models of the hardware, bit for bit, on inputs that make them matter."""

import ctypes.util
import sys
import types

import ml_dtypes
import numpy as np
import pytest

import roc_isa
from tests.support import rdna_sums
from tests.support.matrices import DTYPES, KEEP_SUBNORMALS, SATURATE, execute, packed, positions, shapes_of, unpacked
from tests.support.products import Case, D, case, name

CDNA = {"gfx908": "CDNA1", "gfx90a": "CDNA2", "gfx942": "CDNA3"}
KINDS = ("normal", "wide", "cancelling", "ties", "sparse", "tiny", "extremes", "any bits")


def draw(random, kind, type, size, is_accumulator=False):
    """Return numbers of a type, as f64."""
    dtype, normal = np.dtype(DTYPES[type]), random.standard_normal(size)
    info = ml_dtypes.finfo(dtype)
    if kind == "any bits":
        values = random.integers(256, size=(*size, dtype.itemsize), dtype="u1").view(dtype)[..., 0].astype(float)
        return np.where(random.random(size) < 0.02, random.choice([np.inf, -np.inf, 0, -0.0], size), values)
    if kind == "extremes":  # The ends of the range in which roc takes its shortcut.
        limit = 96 if is_accumulator else 36
        low, high = max(info.minexp - 2, -limit), min(info.maxexp - 1, limit) - 1
        exponents = random.choice([low, low + 1, high], size, p=[0.6, 0.3, 0.1])
        return random.choice([-1, 1, 0], size) * random.uniform(1, 1.9, size) * 2.0**exponents
    reach = min(info.maxexp - 3, 60 if is_accumulator else 24)
    scaled = normal * 2.0 ** random.integers(max(info.minexp - 3, -reach - 4), reach, size)
    return {
        "normal": normal * (2.0 ** random.integers(0, 12, size) if is_accumulator else 1),
        "wide": scaled,
        "cancelling": normal * 2.0 ** random.integers(-6, 5, size),
        "ties": random.choice([-1, 1], size) * 2.0 ** random.integers(-14, 4, size) * random.choice([1, 1, 1.5], size),
        "sparse": np.where(random.random(size) < 0.7, normal * 0, scaled),
        "tiny": normal * 2.0 ** (random.integers(-6, 6, size) + max(info.minexp, -126 if is_accumulator else -66)),
    }[kind]


def in_type(values, type):
    return values.astype(DTYPES[type]).astype(float)


def fill(one, kind):
    shape, random = one.shape, np.random.default_rng([KINDS.index(kind), one.shape.k])
    one.a = in_type(draw(random, kind, shape.a.type, one.a.shape), shape.a.type)
    one.b = in_type(draw(random, kind, shape.b.type, one.b.shape), shape.b.type)
    one.c = draw(random, kind, shape.c.type, one.c.shape, is_accumulator=True)
    if kind == "cancelling" and not shape.sparse:
        if shape.k > 2:
            one.a[..., 1], one.b[:, 1] = -one.a[..., 0], one.b[:, 0]
        one.c = np.where(random.random(one.c.shape) < 0.7, -(one.a @ one.b), one.c)
    one.c = in_type(one.c, shape.c.type)


def assert_same_bits(got, expected, message):
    """The models have no say in which NaN comes out."""
    got, expected = (np.where(np.isnan(each), np.nan, np.asarray(each, float)).view("u8") for each in (got, expected))
    np.testing.assert_array_equal(got, expected, message)


def compare(one, model, engine):
    layout = one.shape.d
    elements = slice(None, None, 2 if layout.count * one.shape.wave_size > one.c.size else 1)
    for kind in KINDS:
        with np.errstate(all="ignore"):
            fill(one, kind)
            after = execute(one.target, one.text(), one.inputs(), engine=engine)
            got = unpacked(after[D : D + layout.registers], layout.bits, DTYPES[layout.type]).astype(float)
            expected = model(one)[positions(layout, "block", "m", "n")]
        assert_same_bits(got[:, elements], expected[:, elements], f"{kind} inputs")


@pytest.fixture(scope="module")
def mmasim():
    """MMA-Sim's model. Its f32 and f64 steps are the C library's `fma`, which it would compile a wrapper for."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("mmasim")
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    for function, kind in (libm.fma, ctypes.c_double), (libm.fmaf, ctypes.c_float):
        function.restype, function.argtypes = kind, [kind] * 3

    def chain(a, b, c):
        fused, total = np.vectorize(libm.fma if a.dtype == torch.float64 else libm.fmaf), c.numpy()
        for k in range(len(b)):
            total = fused(a.numpy()[:, k, None], b.numpy()[k], total)
        return torch.from_numpy(total)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "mmasim.arithmetic.fma", types.SimpleNamespace(MMA_FMA=lambda: chain))
        from mmasim.amd import MFMA

    def model(one):
        suffix = roc_isa.Decoder(one.target).mnemonic(one.shape.opcode).removeprefix("v_mfma_")
        unit = MFMA(CDNA[one.target], suffix)
        operands = zip((one.a, one.b, one.c), (unit.a_type, unit.b_type, unit.c_type), strict=True)
        blocks = zip(*(torch.from_numpy(matrix).to(type) for matrix, type in operands), strict=True)
        result = torch.stack([unit(*block) for block in blocks]).double().numpy()
        # For 8-bit types MMA-Sim 2.1.1 drops an infinite or NaN accumulator beside large products. An MI300X doesn't.
        plain = one.a @ one.b + one.c
        return np.where(np.isfinite(plain), result, plain) if one.shape.a.bits == 8 else result

    return model


def float_shapes(*targets):
    return [(target, shape) for target in targets for shape in shapes_of(target) if shape.d.type != "i32"]


DENSE_CDNA = [(target, shape) for target, shape in float_shapes(*CDNA) if not shape.sparse]


@pytest.mark.parametrize(("target", "shape"), DENSE_CDNA, ids=name)
def test_every_cdna_shape_equals_mmasim(mmasim, target, shape):
    compare(Case(target, shape), mmasim, "numpy")


@pytest.mark.parametrize(
    ("target", "opcode"),
    [
        ("gfx942", "v_mfma_f32_32x32x8f16"),
        ("gfx942", "v_mfma_f32_16x16x16bf16_1k"),
        ("gfx942", "v_mfma_f32_4x4x4f16"),
        ("gfx942", "v_mfma_f32_32x32x16_bf8_fp8"),
        ("gfx90a", "v_mfma_f32_16x16x16f16"),
        ("gfx908", "v_mfma_f32_16x16x16f16"),
    ],
)
def test_the_jit_equals_mmasim(mmasim, target, opcode):
    compare(case(target, opcode), mmasim, "jit")


@pytest.mark.parametrize(("target", "shape"), float_shapes("gfx1100", "gfx1200"), ids=name)
def test_every_rdna_shape_equals_the_model(target, shape):
    compare(Case(target, shape), Case.product, "numpy")


@pytest.mark.parametrize(("target", "shape"), float_shapes("gfx1150", "gfx1200")[::7], ids=name)
def test_the_jit_equals_the_model_of_rdna(target, shape):
    compare(Case(target, shape), Case.product, "jit")


@pytest.mark.parametrize("engine", ["numpy", "jit"])
@pytest.mark.parametrize(
    ("target", "text", "types"),
    [
        ("gfx1100", "v_dot2_f32_bf16 v2, v0, v1, v2", "bf16 bf16 f32"),
        ("gfx1150", "v_dot2_bf16_bf16 v2.l, v0, v1, v2.l", "bf16 bf16 bf16"),
        ("gfx1200", "v_dot2_f32_f16 v2, v0, v1, v2", "f16 f16 f32"),
        ("gfx1200", "v_dot2_f16_f16 v2.l, v0, v1, v2.l", "f16 f16 f16"),
        ("gfx1200", "v_dot4_f32_bf8_fp8 v2, v0, v1, v2", "bf8 fp8 f32"),
    ],
)
def test_rdna_dots_equal_the_model(target, text, types, engine):
    random, types = np.random.default_rng(0), types.split()
    widths = [8 * np.dtype(DTYPES[type]).itemsize for type in types]
    for kind in KINDS:
        with np.errstate(all="ignore"):
            a, b = (in_type(draw(random, kind, type, (32, 32 // widths[0])), type) for type in types[:2])
            c = in_type(draw(random, kind, types[2], (32, 1), is_accumulator=True), types[2])
            rows = [packed(x.astype(DTYPES[t]), bits) for x, t, bits in zip((a, b, c), types, widths, strict=True)]
            after = execute(target, text, dict(enumerate(rows)), engine=engine)
            got = unpacked(after[2], widths[2], DTYPES[types[2]])[:, 0].astype(float)
        lanes = zip(a.tolist(), b.tolist(), c[:, 0].tolist(), strict=True)
        assert_same_bits(got, [rdna_sums.step(target, types, *terms) for terms in lanes], kind)


@pytest.mark.parametrize(
    ("target", "opcode"), [("gfx1100", "v_wmma_f32_16x16x16_f16"), ("gfx942", "v_mfma_f32_16x16x16f16")]
)
def test_fast_sums_are_a_chain_of_fmas(monkeypatch, target, opcode):
    one = case(target, opcode)
    fill(one, "normal")
    chain = one.c
    for k in range(one.shape.k):  # f64 holds these sums exactly.
        chain = in_type(chain + one.a[..., k, None] * one.b[:, None, k], "f32")
    with pytest.raises(AssertionError):
        one.check(chain, engine="jit")
    monkeypatch.setenv("ROC_MATRIX", "fast")
    one.check(chain, engine="jit")


def test_fast_sums_leave_16_bit_results_exact(monkeypatch):
    monkeypatch.setenv("ROC_MATRIX", "fast")
    one = case("gfx1200", "v_wmma_bf16_16x16x16_bf16")
    one.a[:], one.b[:], one.c[:] = 1, 1, 1024
    one.check(one.c, engine="jit")


@pytest.mark.parametrize(
    ("target", "opcode", "group"),
    [
        ("gfx1100", "v_wmma_i32_16x16x16_iu8", 2),
        ("gfx1150", "v_wmma_i32_16x16x16_iu4", 4),
        ("gfx1200", "v_wmma_i32_16x16x16_iu8", 8),
        ("gfx1200", "v_wmma_i32_16x16x32_iu4", 16),
    ],
)
def test_integers_saturate_after_each_group_of_products(target, opcode, group):
    one = case(target, opcode)
    half, limits = 1 << one.shape.a.bits - 1, np.iinfo("i4")
    a, b = ((matrix + half) % (2 * half) - half for matrix in (one.a, one.b))
    for start in one.c, np.where(one.c < 0, limits.min - one.c, limits.max - one.c):
        one.c = total = start
        for k in range(0, one.shape.k, group):
            total = (total + a[..., k : k + group] @ b[:, k : k + group]).clip(limits.min, limits.max)
        for engine in "numpy", "jit":
            one.check(total, one.text("neg_lo:[1,1,0] clamp"), engine=engine)
    assert (total != (start + a @ b).clip(limits.min, limits.max)).any()


def test_an_f16_accumulator_saturates_at_each_step():
    one = case("gfx1200", "v_wmma_f16_16x16x16_f16")
    one.a[:], one.b[:], one.c[:] = 0, 256, 0
    one.a[..., 0], one.a[..., 4] = 512, -128
    one.check(one.c + np.inf)
    one.check(one.c + 65504 - 32768, mode=KEEP_SUBNORMALS | SATURATE)
