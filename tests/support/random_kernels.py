"""Seeded OpenCL kernels that crowd together what makes waits and hazards, for clang to schedule and protect."""

from __future__ import annotations

import random
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import roc_isa

_PRELUDE = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define VECTOR(name, type, n) typedef type name __attribute__((ext_vector_type(n)));
VECTOR(f1, float, 1) VECTOR(f2, float, 2) VECTOR(f4, float, 4) VECTOR(f8, float, 8) VECTOR(f16, float, 16)
VECTOR(f32, float, 32) VECTOR(h2, half, 2) VECTOR(h4, half, 4) VECTOR(h8, half, 8) VECTOR(h16, half, 16)
VECTOR(h32, half, 32) VECTOR(i2, int, 2) VECTOR(i4, int, 4) VECTOR(i8, int, 8) VECTOR(i16, int, 16)
VECTOR(d4, double, 4)
#define I(x) __builtin_astype(x, int)
#define F(x) __builtin_astype((int)(x), float)
#define BARRIER __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); __builtin_amdgcn_s_barrier(); \\
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup")
__attribute__((noinline)) static float fetch(float *p, float x) { p[3] = x; return p[I(x) & 63] * x; }
"""
_LOCALS = """
    __local float lds[1024];
    int id = __builtin_amdgcn_workitem_id_x();
    float x0 = in[id], x1 = in[id + 64], x2 = id, x3 = 1, x4 = in[n], x5 = 2, table[16];
    int u0 = n, u1 = m, u2 = scalars[0];
    f4 v4 = x0, w4 = x1; f8 v8 = x1, w8 = x4; f16 v16 = x0; f32 v32 = x1; d4 dv = x4; double d = x0;
    half h = x1;
    for (int i = 0; i < 16; i++) table[i] = i * x0;
"""
_RESULT = """
    out[id] = x0 + x1 + x2 + x3 + x4 + x5 + u0 + u1 + u2 + d + h + v4.x + w4.y + v8.s3 + w8.s5 + v16.s7 + v32[9] + dv.y;
"""
# X is any of the variables that differ by lane, and U any of those that don't.
_STATEMENTS = """
X = X * X + X
X += in[I(X) & 255]
X += in[id + U]
out[id + U] = X
((__global f4 *)out)[id + U] = (f4)(X, X, X, X)
v4 += ((__global f4 *)in)[id + U]
U += scalars[U & 63]
U = U * 3 + U
U ^= __builtin_amdgcn_readfirstlane(I(X))
U += __builtin_amdgcn_readlane(I(X), U & 31)
U += __builtin_amdgcn_ballot_w64(X > X)
X = X > X ? X : F(U)
X = __builtin_amdgcn_exp2f(X) + __builtin_amdgcn_rcpf(X)
X = __builtin_amdgcn_sinf(X)
d = d / X + X
X = (long)I(X) * U + (long)d >> 7
X = F(I(X) / (U | 1))
X += F(__builtin_amdgcn_update_dpp(I(X), I(X), 0x111, 15, 15, 0))
X = F(__builtin_amdgcn_ds_bpermute(I(X), I(X)))
lds[id + U & 1023] = X
X += lds[I(X) & 1023]
BARRIER
h = h * (half)X + ((__global half *)in)[id + U]
X += F(((__global uchar *)in)[id + U] << 16 | ((__global ushort *)in)[id])
X = __builtin_astype((h2)(h, (half)X) * __builtin_astype(X, h2), float)
v4.xy = v4.zw * (f2)(X, X) + w4.xy
X += table[U & 15]
table[U & 15] = X
X += (U & 1 ? (float *)lds : (float *)in)[id]
(U & 2 ? (float *)lds : (float *)out)[id] = X
X += F(__atomic_fetch_add((__global int *)out + id, I(X), __ATOMIC_RELAXED))
X = fetch(out, X)
X += v4.z + v8.s2 + v16.s9
v4.y = X; v8.s1 = X
""".strip().splitlines()
_AMDGCN_STATEMENTS = {
    "mai-insts": """
v4 = @mfma_f32_16x16x16f16((h4)(half)X, (h4)h, v4, 0, 0, 0)
w4 = @mfma_f32_4x4x1f32(X, v4.x, w4, 0, 0, 0)
w4 = @mfma_f32_16x16x4f32(X, X, v4, 0, 0, 0)
v4 = @mfma_f32_4x4x4f16((h4)h, (h4)h, v16.s4567, 0, 0, 0)
v16 = @mfma_f32_32x32x8f16((h4)(half)X, (h4)h, v16, 0, 0, 0)
v16 = @mfma_f32_32x32x2f32(X, X, v16, 0, 0, 0)
v32 = @mfma_f32_32x32x1f32(X, X, v32, 0, 0, 0)
X = @fdot2((h2)h, __builtin_astype(X, h2), X, 0)
X = F(@sdot4(I(X), I(X), I(X), 0))
""",
    "gfx90a-insts": """
dv = @mfma_f64_16x16x4f64(d, X, dv, 0, 0, 0)
d = @mfma_f64_4x4x4f64(d, X, d, 0, 0, 0)
""",
    "gfx940-insts": """
v4 = @mfma_f32_16x16x32_fp8_fp8((long)d, (long)I(X), v4, 0, 0, 0)
v16 = @smfmac_f32_32x32x16_f16((h4)h, (h8)(half)X, v16, I(X), 0, 0)
X = F(@cvt_pk_fp8_f32(X, X, I(X), 1))
X = F(@cvt_sr_fp8_f32(X, U, I(X), 1))
""",
    "gfx950-insts": """
v4 = @mfma_f32_16x16x32_f16((h8)(half)X, (h8)h, v4, 0, 0, 0)
v4 = @mfma_scale_f32_16x16x128_f8f6f4((i8)I(X), (i8)id, v4, 0, 0, 0, I(X), 0, I(X))
v16 = @mfma_scale_f32_32x32x64_f8f6f4((i8)I(X), (i8)id, v16, 4, 4, 0, I(X), 0, I(X))
X = F(@permlane32_swap(I(X), I(X), 0, 0)[1])
""",
    "gfx10-insts": "X = F(@permlanex16(I(X), I(X), U, U, 0, 0))",
    "rdna3": """
v8 = @wmma_f32_16x16x16_f16_w32((h16)(half)X, __builtin_astype(w8, h16), v8)
w8 = @wmma_f32_16x16x16_f16_w32(__builtin_astype(v8, h16), (h16)h, w8)
""",
    "rdna4": """
v8 = @wmma_f32_16x16x16_f16_w32_gfx12((h8)(half)X, __builtin_astype(w8.lo, h8), v8)
w8 = @swmmac_f32_16x16x32_f16_w32(__builtin_astype(v8.lo, h8), (h16)h, w8, I(v8.s5))
""",
    "gfx1250-insts": """
v8 = @wmma_f32_16x16x32_f16(0, (h16)(half)X, 0, __builtin_astype(w8, h16), 0, v8, 0, 0)
w8 = @swmmac_f32_16x16x64_f16(0, __builtin_astype(v8, h16), 0, (h32)h, w8, I(X), 0, 0)
v8 = @wmma_f32_16x16x128_f8f6f4(0, (i16)I(X), 0, (i16)id, 0, v8)
w8 = @wmma_f32_16x16x4_f32(0, (f2)X, 0, v8.s01, 0, w8, 0, 0)
""",
}
_CONTROL = ["if (X > X)", "if (U > U)", "for (int i = 0; i < U; i++)", "for (int i = id; i < m; i += 64)"]


def random_source(arch: str, wave_size: int, seed: int, kernels: int = 3, length: int = 25, calls: bool = True) -> str:
    """Return OpenCL for some kernels named `k0`, `k1` and so on."""
    rng = random.Random(seed)
    processor = roc_isa.get_architecture(arch)
    traits = {*processor.features, processor.family.removesuffix("_5") if wave_size == 32 else ""}
    special = [
        line for trait, text in _AMDGCN_STATEMENTS.items() if trait in traits for line in text.split("\n") if line
    ]
    common = [line for line in _STATEMENTS if calls or "fetch(" not in line]
    source = _PRELUDE
    for number in range(kernels):
        statements = rng.sample(common, 14) + rng.sample(special, min(len(special), 5))
        parameters = "__global float *in, __global float *out, __constant int *scalars, int n, int m"
        source += f"__kernel void k{number}({parameters}) {{{_LOCALS}{_body(rng, statements, length)}{_RESULT}}}\n"
    return source


def _body(rng: random.Random, statements: list[str], length: int) -> str:
    text = ""
    while length > 0:
        if length > 3 and rng.random() < 0.15:
            inner = rng.randint(1, length // 2)
            text += f"{_fill(rng, rng.choice(_CONTROL))} {{\n{_body(rng, statements, inner)}}}\n"
            length -= inner
        else:
            text += f"{_fill(rng, rng.choice(statements))};\n"
            length -= 1
    return text


def _fill(rng: random.Random, template: str) -> str:
    counts = {"X": 6, "U": 3}
    text = re.sub(r"\b[XU]\b", lambda found: f"{found[0].lower()}{rng.randrange(counts[found[0]])}", template)
    return text.replace("@", "__builtin_amdgcn_")


def clang(source: str, target: str, *options: str) -> bytes:
    """Return the code object that clang makes of some OpenCL, or its assembly with `-S`."""
    if not (shutil.which("clang-22") and shutil.which("ld.lld-22")):
        pytest.skip("needs clang-22 and lld-22")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out")
        command = [
            "clang-22",
            "-x",
            "cl",
            "-cl-std=CL2.0",
            "-cl-no-stdinc",
            "-w",
            "-nogpulib",
            "--target=amdgcn-amd-amdhsa",
        ]
        source = "typedef unsigned char uchar; typedef unsigned short ushort;\n" + source
        done = subprocess.run(
            [*command, f"-mcpu={target}", *options, "-", "-o", output], input=source, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stderr[:2000]
        return output.read_bytes()
