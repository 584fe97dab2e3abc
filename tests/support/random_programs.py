"""Seeded C programs whose results C defines exactly, so that a host and a GPU must agree on every bit.

A program has a variable or two of each type. Those whose names start with `u` are the same in all work-items, which
gives the scalar unit work. Every top-level statement records a value, so the first wrong record locates a fault.
"""

from __future__ import annotations

import ctypes
import random
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from roc_isa import get_architecture
from tests.support import toolchain

ITEMS, INPUTS, RECORDS = 64, 32, 12

_SIGNED, _UNSIGNED = ["i8", "i16", "i32", "i64"], ["u8", "u16", "u32", "u64"]
_INTEGERS, _FLOATS = _SIGNED + _UNSIGNED, ["f16", "bf16", "f32", "f64"]
_VECTORS = {"f16x2": "f16", "bf16x2": "bf16", "f32x2": "f32", "i16x2": "i16", "u16x2": "u16"}
_TYPES = [*_INTEGERS, *_FLOATS, *_VECTORS, "u8x4"]
_COMMON_TYPES = [*_TYPES, *["u32", "i32", "f32"] * 2, "u64", "f16", "f64"]

_PRELUDE = """
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef _Float16 f16; typedef __bf16 bf16; typedef float f32; typedef double f64;
#define VECTOR(T, n) typedef T T##x##n __attribute__((ext_vector_type(n)));
VECTOR(f16, 2) VECTOR(bf16, 2) VECTOR(f32, 2) VECTOR(i16, 2) VECTOR(u16, 2) VECTOR(u8, 4)
#define INLINE static inline __attribute__((always_inline))
#define CAST(To, From, x) (((union { From from; To to; }){(x)}).to)
#define MIN __builtin_elementwise_min
#define MAX __builtin_elementwise_max

/* Which NaN an operation gives is not defined, so none may show its bits. */
#define FLOAT(T, U) \\
    static inline U bits_##T(T x) { return x != x ? 1 : CAST(U, T, x); } \\
    static inline T from_bits_##T(U u) { T x = CAST(T, U, u); return x != x ? (T)__builtin_nanf("") : x; } \\
    static inline T number_##T(T x) { return x != x ? (T)1.0f : x; }
FLOAT(f16, u16) FLOAT(bf16, u16) FLOAT(f32, u32) FLOAT(f64, u64)
#define INTEGER(T, U, lowest, highest) \\
    static inline U bits_##T(T x) { return x; } \\
    static inline T divisor_##T(T x) { return x == 0 || x == (T)-1 ? 7 : x; } \\
    static inline T T##_of_f32(f32 x) { return x > lowest && x < highest ? (T)x : 3; } \\
    static inline T T##_of_f64(f64 x) { return x > lowest && x < highest ? (T)x : 3; } \\
    static inline T T##_of_f16(f16 x) { return x > lowest && x < highest ? (T)x : 3; }
INTEGER(i8, u8, -128.f, 128.f) INTEGER(i16, u16, -0x1p15f, 0x1p15f)
INTEGER(i32, u32, -0x1p31f, 0x1p31f) INTEGER(i64, u64, -0x1p63f, 0x1p63f)
INTEGER(u8, u8, -1.f, 256.f) INTEGER(u16, u16, -1.f, 0x1p16f)
INTEGER(u32, u32, -1.f, 0x1p32f) INTEGER(u64, u64, -1.f, 0x1p64f)
#define PAIR(T) static inline u64 bits_##T##x2(T##x2 v) { return bits_##T(v.x) | (u64)bits_##T(v.y) << 32; }
PAIR(f16) PAIR(bf16) PAIR(f32) PAIR(i16) PAIR(u16)
static inline u32 bits_u8x4(u8x4 v) { return CAST(u32, u8x4, v); }

#ifdef NOTHING_UNIFORM
#define LAST_ROW ({ u32 row = ITEMS; __asm("" : "+v"(row)); row; })
#else
#define LAST_ROW ITEMS
#endif

#ifdef __AMDGCN__
#define SHARED __attribute__((address_space(3)))
#define FMA16 __builtin_fmaf16
#define ZERO ({ f32 zero = 0; __asm("" : "+v"(zero)); zero; }) /* In bf16, LLVM 22 takes -x + 0 for -x. */
#define PROGRAM(n) \\
    static SHARED u32 shared##n[ITEMS] __attribute__((loader_uninitialized)); \\
    __attribute__((amdgpu_kernel, visibility("default"), amdgpu_flat_work_group_size(ITEMS, ITEMS))) \\
    void program##n(const u64 *restrict in, u64 *restrict out) { \\
        struct State s; \\
        u32 id = __builtin_amdgcn_workitem_id_x(); \\
        first##n(&s, id, in, out + id * RECORDS, shared##n); \\
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); \\
        __builtin_amdgcn_s_barrier(); \\
        __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"); \\
        second##n(&s, id, out + id * RECORDS, shared##n); \\
    }
#else
#define SHARED
#define ZERO 0.0f
#define FMA16(a, b, c) (f16)__builtin_fmal(a, b, c)
__attribute__((noinline)) bf16 __truncsfbf2(f32 x) {
    u32 u = CAST(u32, f32, x);
    return CAST(bf16, u16, x != x ? 0x7FC0 : (u + 0x7FFF + (u >> 16 & 1)) >> 16);
}
#define PROGRAM(n) \\
    void program##n(const u64 *in, u64 *out) { \\
        struct State s[ITEMS]; \\
        u32 shared[ITEMS]; \\
        for (u32 id = 0; id < ITEMS; id++) first##n(s + id, id, in, out + id * RECORDS, shared); \\
        for (u32 id = 0; id < ITEMS; id++) second##n(s + id, id, out + id * RECORDS, shared); \\
    }
#endif
"""

# In a template, <type> is an expression. T is the template's own type, I any integer and B a condition.
_ANY_INTEGER = [
    *(f"<T> {operator} <T>" for operator in "++--**&|^"),
    *("~<T>", "-<T>", "<T> * <T> + <T>", "<T> + <T> + <T>", "(<T> & <T>) | <T>", "(<T> ^ <T>) + <T>", "~(<T> ^ <T>)"),
    *("<T> & ~<T>", "<T> | ~<T>", "(<T> | <T>) ^ (<T> & <T>)", "<T> + <B>", "<T> - <B>"),
    *("<T> << (<u32> & (WIDTH - 1))", "<T> >> (<u32> & (WIDTH - 1))", "<T> << SHIFT", "<T> >> SHIFT"),
    *("(<T> << SHIFT) + <T>", "(<T> << SHIFT) | <T>", "(<T> >> SHIFT) & ((1ull << SHIFT) - 1)"),
    *("<T> / divisor_TYPE(<T>)", "<T> % divisor_TYPE(<T>)", "<T> / (SHIFT + 3)", "<T> % (SHIFT + 3)"),
    *("MIN(<T>, <T>)", "MAX(<T>, <T>)", "MIN(MAX(<T>, <T>), <T>)", "MAX(MAX(<T>, <T>), <T>)"),
    *("MIN(MAX(<T>, (TYPE)3), (TYPE)100)", "__builtin_elementwise_add_sat(<T>, <T>)"),
    *("__builtin_elementwise_sub_sat(<T>, <T>)", "__builtin_elementwise_bitreverse(<T>)"),
    *("<I>", "<I>", "TYPE_of_f32(<f32>)", "TYPE_of_f64(<f64>)", "TYPE_of_f16(<f16>)"),
    *("__builtin_popcountg(<u64>)", "__builtin_popcountg(<u32>) + <T>"),
    *(f"__builtin_c{end}zg(<{kind}>, -1)" for end in "lt" for kind in ("u32", "u64")),  # LLVM 22 miscounts a u16's.
]
_ANY_FLOAT = [
    *(f"<T> {operator} <T>" for operator in "++--**/"),
    *("-<T>", "__builtin_elementwise_abs(<T>)", "<T> * <T> + <T>"),
    *("__builtin_elementwise_minnum(<T>, <T>) + (TYPE)0", "__builtin_elementwise_maxnum(<T>, <T>) + (TYPE)0"),
    *("__builtin_elementwise_minnum(__builtin_elementwise_maxnum(<T>, (TYPE)0), (TYPE)1) + (TYPE)0",),
    *("__builtin_elementwise_minnum(__builtin_elementwise_maxnum(<T>, (TYPE)-2), (TYPE)4) + (TYPE)0",),
]
_IEEE = [
    *_ANY_FLOAT,
    *(f"__builtin_elementwise_{name}(<T>)" for name in ("floor", "ceil", "trunc", "rint", "round", "sqrt")),
    *("__builtin_elementwise_minimum(<T>, <T>)", "__builtin_elementwise_maximum(<T>, <T>)"),
    *("__builtin_elementwise_copysign(<T>, number_TYPE(<T>))", "<f16>", "<f64>", "<i16>", "<u8>"),
]
# Adding zero hides the sign of a zero, which LLVM 22 loses when it fuses a product with its narrowing.
_NARROWED = ["(TYPE)<f32> + (TYPE)ZERO", "(TYPE)(<f32> * <f32>) + (TYPE)ZERO"]
_LANEWISE = [*(f"<T> {operator} <T>" for operator in "+-*"), "-<T>", "<T>.yx", "<T>.xx", "<T>.yy", "(TYPE){<E>, <E>}"]
_SHORT_PAIR = [
    *_LANEWISE,
    *("<T> * <T> + <T>", "<T> << (<T> & 15)", "<T> >> (<T> & 15)", "MIN(<T>, <T>)", "MAX(<T>, <T>)"),
    *("__builtin_elementwise_add_sat(<T>, <T>)", "__builtin_elementwise_sub_sat(<T>, <T>)", "CAST(TYPE, u32, <u32>)"),
]
_TEMPLATES = {
    **dict.fromkeys(("i8", "u8"), _ANY_INTEGER + ["<u8x4>.y", "<u8x4>.w"] * 2),
    "i16": [*_ANY_INTEGER, "<i16x2>.x", "<i16x2>.y", "__builtin_bswap16(<u16>)"],
    "u16": [*_ANY_INTEGER, "<u16x2>.x", "<u16x2>.y", "bits_f16(<f16>)", "bits_bf16(<bf16>)"],
    "i32": [
        *_ANY_INTEGER,
        *("(i64)<T> * <T> >> 32", "(<T> << 8 >> 8) * (<T> << 8 >> 8) + <T>", "<i16> * <i16> + <T>"),
        *("<T> << SHIFT >> SHIFT", "__builtin_elementwise_abs(<T> | 1)", "__builtin_clrsb(<T>)"),
    ],
    "u32": [
        *_ANY_INTEGER,
        *("(u64)<T> * <T> >> 32", "(<T> & 0xFFFFFF) * (<T> >> 8) + <T>", "bits_f32(<f32>)", "bits_u8x4(<u8x4>)"),
        *("__builtin_rotateleft32(<T>, <T>)", "__builtin_rotateright32(<T>, SHIFT)", "__builtin_bswap32(<T>)"),
        *("<u64> >> 32", "(<T> & 0xFF00FF) | (<T> & 0xFF00FF00)", "(<T> >> (<T> & 31)) & ((1u << (<T> & 31)) - 1)"),
    ],
    "i64": [*_ANY_INTEGER, "(i64)<i32> * <i32> + <T>", "(i64)<i32> * <i32>"],
    "u64": [
        *_ANY_INTEGER,
        *("(u64)<u32> * <u32> + <T>", "bits_f64(<f64>)", "__builtin_rotateleft64(<T>, <T>)", "__builtin_bswap64(<T>)"),
        *("(unsigned __int128)<T> * <T> >> 64", "(<T> << 3) + <T>"),
    ],
    "f16": [*_IEEE, "FMA16(<T>, <T>, <T>)", "<f16x2>.x", "<f16x2>.y", "from_bits_f16(<u16>)", *_NARROWED],
    "bf16": [
        *(f"(TYPE)(<T> {operator} <T>) + (TYPE)ZERO" for operator in "+-*/"),
        "-<T>",
        *_NARROWED,
        "<bf16x2>.x",
        "<bf16x2>.y",
        "from_bits_bf16(<u16>)",
    ],
    "f32": [
        *_IEEE,
        *("__builtin_fmaf(<T>, <T>, <T>)", "__builtin_fmaf(<f16>, <f16>, <T>)", "__builtin_fmaf(-<T>, <f16>, <f16>)"),
        *("__builtin_ldexpf(<T>, <i8>)", "from_bits_f32(<u32>)", "<I>", "<bf16>", "<f32x2>.x", "<f32x2>.y"),
        "({ int e; f32 m = __builtin_frexpf(<T>, &e); m + (m - m == 0 ? e : 0); })",
    ],
    "f64": [
        *_IEEE,
        *("__builtin_fma(<T>, <T>, <T>)", "__builtin_ldexp(<T>, <i16> >> 4)", "from_bits_f64(<u64>)", "<I>", "<f32>"),
        "({ int e; f64 m = __builtin_frexp(<T>, &e); m + (m - m == 0 ? e : 0); })",
    ],
    "f16x2": [*_LANEWISE, *_ANY_FLOAT[6:12], "__builtin_convertvector(<f32x2>, f16x2) + (f16)0"],
    "bf16x2": [*_LANEWISE, "__builtin_convertvector(<f32x2>, bf16x2) + (bf16)ZERO"],
    "f32x2": [*_LANEWISE, "__builtin_elementwise_fma(<T>, <T>, <T>)", "__builtin_convertvector(<f16x2>, f32x2)"],
    "i16x2": _SHORT_PAIR,
    "u16x2": _SHORT_PAIR,
    "u8x4": [
        *("<T> + <T>", "<T> * <T>", "MAX(<T>, <T>)", "<T>.wzyx", "<T>.yywx", "CAST(u8x4, u32, <u32>)"),
        *("__builtin_shufflevector(<T>, <T>, 1, 6, 4, 3)", "(u8x4){<u8>, <u8>, <u8>, <u8>}"),
    ],
}
_CONDITIONS = [
    *(f"<T> {relation} <T>" for relation in ("<", "<=", ">", ">=", "==", "!=")),
    *("!(<T> < <T>)", "<B> && <B>", "<B> || <B>", "<B> != <B>", "<I> >> 3 & 1"),
    *(
        "__builtin_isfpclass(<f16>, CLASSES)",
        "__builtin_isfpclass(<f32>, CLASSES)",
        "__builtin_isfpclass(<f64>, CLASSES)",
    ),
    *(
        "({ i32 r; __builtin_add_overflow(<i32>, <i32>, &r); })",
        "({ u32 r; __builtin_mul_overflow(<u32>, <u32>, &r); })",
    ),
]
_FLOAT_CONSTANTS = 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 0.0, 3.0, 0.15915494, -7.25, 100.5, 0.001
_INTEGER_CONSTANTS = (
    0,
    1,
    2,
    -1,
    -16,
    -17,
    64,
    65,
    255,
    0x3C00,
    0x7FFF,
    0x3F80_0000,
    0x8000_0000,
    0xFFFF_FFFF,
    2**32 + 5,
)
_VARIABLES = {kind: [f"a_{kind}", f"b_{kind}", f"u_{kind}"] for kind in _TYPES}


class _Writer:
    """Writes one program."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.seed = seed
        self.records = 0
        self.is_uniform = self.has_shared = self.may_call = False

    def constant(self, kind: str) -> str:
        if kind in _VECTORS:
            first = self.constant(_VECTORS[kind])
            return f"({kind}){{{first}, {self.random.choice([first, first, self.constant(_VECTORS[kind])])}}}"
        if kind in _FLOATS:
            return f"{self.random.choice(_FLOAT_CONSTANTS)}f"
        number = self.random.choice([*_INTEGER_CONSTANTS, self.random.getrandbits(64), self.random.getrandbits(31)])
        return f"{number % 2**64:#x}ull" if kind in _INTEGERS else f"(u8){number % 256}"

    def leaf(self, kind: str) -> str:
        chance = self.random.random()
        if chance < 0.15:
            return self.constant(kind)
        if self.is_uniform:
            return f"s->u_{kind}"
        if kind == "u32" and chance < 0.35:
            shared = f"shared[s->a_u32 % {ITEMS}]" if self.has_shared else "id"
            return self.random.choice(["small[s->a_u8 % 16]", "small[s->u_u32 % 16]", "large[s->b_u16 % 24]", shared])
        return f"s->{self.random.choice(_VARIABLES[kind])}"

    def expression(self, kind: str, depth: int) -> str:
        if kind == "B":
            template = self.random.choice(_CONDITIONS if depth > 0 else _CONDITIONS[:6])
            return f"(!!({self.fill(template, self.random.choice(_INTEGERS + _FLOATS), depth)}))"
        if depth <= 0:
            return f"(({kind}){self.leaf(kind)})"
        extra = ["<B> ? <T> : <T>"] * 2 + [f"callee{self.seed}(<u32>, <f32>, <u64>)"] * (
            kind == "u64" and self.may_call
        )
        return f"(({kind})({self.fill(self.random.choice(_TEMPLATES[kind] + extra), kind, depth)}))"

    def fill(self, template: str, kind: str, depth: int) -> str:
        width = int(re.findall(r"\d+", kind)[0])

        def replace(match: re.Match[str]) -> str:
            if match[1]:
                named = {"T": kind, "E": _VECTORS.get(kind), "I": self.random.choice(_INTEGERS)}
                return self.expression(named.get(match[1], match[1]), depth - self.random.randint(1, 2))
            classes = self.random.getrandbits(8) << 2 | self.random.choice((0, 3))
            words = {"TYPE": kind, "WIDTH": width, "SHIFT": self.random.randrange(width), "CLASSES": classes}
            return str(words[match[0]])

        return re.sub(r"<(\w+)>|TYPE|WIDTH|SHIFT|CLASSES", replace, template)

    def assignment(self, *, may_be_uniform: bool = False) -> tuple[str, str]:
        kind = self.random.choice(_COMMON_TYPES)
        self.is_uniform = may_be_uniform and self.random.random() < 0.3
        target = f"s->{'u' if self.is_uniform else self.random.choice('ab')}_{kind}"
        text = f"{target} = {self.expression(kind, 3)};"
        self.is_uniform = False
        return text, f"bits_{kind}({target})"

    def statement(self, depth: int, *, is_top: bool = False) -> tuple[str, str]:
        """Return a statement, and an expression for something that it may change."""
        chance = self.random.random()
        if depth == 0 or chance < 0.7:
            return self.assignment(may_be_uniform=is_top)
        (one, changed), (other, also) = self.statement(depth - 1), self.statement(depth - 1)
        self.is_uniform = self.random.random() < 0.25
        condition, number = self.expression("B", 2), self.expression("u32", 1)
        self.is_uniform = False
        leave = self.random.choice(["break", "continue"])
        text = self.random.choice(
            [
                f"if {condition} {{ {one} }} else {{ {other} }}",
                f"if {condition} {{ {one} {other} }}",
                f"for (u32 n = {number} % 5; n--;) {{ {one} if {condition} {leave}; {other} }}",
                f"switch ({number} % 4) {{ case 0: {{ {one} }} case 2: {{ {other} }} break; case 3: s->a_u32++; }}",
                f"{one} {self.random.choice([f'small[{number} % 16]', f'large[{number} % 24]'])} = {changed}; {other}",
            ]
        )
        return text, f"{changed} * 31ull + {also}"

    def body(self, count: int) -> str:
        lines = ["u32 __attribute__((ext_vector_type(16))) small = s->a_u32 * STEPS;", "u32 large[24];"]
        lines.append("for (u32 n = 0; n < 24; n++) large[n] = s->b_u32 + n;")
        for _ in range(count):
            text, changed = self.statement(2, is_top=True)
            lines.append(f"{text} out[{self.records}] = {changed};")
            self.records += 1
        return "\n".join(lines)

    def program(self) -> str:
        self.is_uniform = True
        callee = self.expression("u64", 3)
        start = [f"s->u_{kind} = {_from_input(kind, 'c * 77 + a')};" for kind in _TYPES if f"u_{kind}" in callee]
        self.is_uniform, self.may_call = False, True
        first = self.body(7)
        self.has_shared = True
        common = "u64 *restrict out, SHARED u32 *shared"
        return f"""
            __attribute__((noinline)) static u64 callee{self.seed}(u32 a, f32 b, u64 c) {{
                struct State state, *s = &state;
                {" ".join(start)}
                return {callee} + bits_f32(b);
            }}
            INLINE void first{self.seed}(struct State *s, u32 id, const u64 *restrict in, {common}) {{
                start(s, id, in);
                {first}
                shared[id] = s->a_u32 ^ s->b_u16;
            }}
            INLINE void second{self.seed}(struct State *s, u32 id, {common}) {{
                {self.body(4)}
            }}
            PROGRAM({self.seed})
        """


def _from_input(kind: str, word: str) -> str:
    """An input word holds floats of each width: an f64, or an f32 below two f16s."""
    if kind in _VECTORS:
        other = f"({word}) ^ ({word}) >> 7 & 0x7F7F007F0000"
        return f"({kind}){{{_from_input(_VECTORS[kind], word)}, {_from_input(_VECTORS[kind], other)}}}"
    if kind in _FLOATS:
        return f"from_bits_{kind}(({word}) >> { {'f16': 32, 'bf16': 16}.get(kind, 0) })"
    return f"CAST(u8x4, u32, {word})" if kind == "u8x4" else f"({kind})({word})"


def _start() -> str:
    """Integers come from the first half of a row of inputs, and floats from the second. The last row is uniform."""
    lines = []
    variables = [(kind, name) for kind in _TYPES for name in _VARIABLES[kind]]
    for number, (kind, name) in enumerate(variables):
        column = number % (INPUTS // 2) + INPUTS // 2 * ("f" in kind)
        row = "LAST_ROW" if name.startswith("u_") else "id"
        lines.append(f"s->{name} = {_from_input(kind, f'in[{row} * {INPUTS} + {column}]')};")
    return " ".join(lines)


def source(seeds: Sequence[int]) -> str:
    """Return a file with a function `program<seed>` for each seed."""
    fields = " ".join(f"{kind} {', '.join(names)};" for kind, names in _VARIABLES.items())
    steps = ", ".join(map(str, range(1, 17)))
    return "\n".join(
        [
            f"#define ITEMS {ITEMS}\n#define RECORDS {RECORDS}",
            f"#define STEPS (u32 __attribute__((ext_vector_type(16)))){{{steps}}}",
            _PRELUDE,
            f"struct State {{ {fields} }};",
            f"INLINE void start(struct State *s, u32 id, const u64 *restrict in) {{ {_start()} }}",
            *(_Writer(seed).program() for seed in seeds),
        ]
    )


def inputs(seed: int) -> np.ndarray:
    """Return a row of words for each work-item, and one for them all."""
    rng = np.random.default_rng(seed)
    shape = ITEMS + 1, INPUTS // 2

    def floats(dtype: type) -> np.ndarray:
        info = np.finfo(dtype)
        edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, 2.5, info.max, info.tiny, -info.smallest_subnormal]
        usual = rng.normal(size=shape) * 2.0 ** rng.integers(-4, 8, shape)
        extreme = np.ldexp(rng.uniform(-1, 1, shape), rng.integers(info.minexp - info.nmant, info.maxexp, shape))
        chosen = np.choose(rng.choice(3, shape, p=[0.8, 0.1, 0.1]), [usual, extreme, rng.choice(edges, shape)])
        return chosen.astype(dtype).view(f"u{info.bits // 8}").astype(np.uint64)

    words = rng.integers(0, 2**64, shape, np.uint64)
    near_powers = (np.uint64(1) << words % 64) - (words >> 63)
    integers = np.choose(
        rng.choice(4, shape, p=[0.55, 0.15, 0.15, 0.15]), [words, words >> 58, ~(words >> 58), near_powers]
    )
    return np.hstack([integers, floats(np.float64) >> 48 << 48 | floats(np.float16) << 32 | floats(np.float32)])


_EXACT = "-w", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-x", "c"
_NO_EXCESS = "-Xclang", "-ffloat16-excess-precision=none", "-Xclang", "-fbfloat16-excess-precision=none"


def run_on_host(seeds: Sequence[int]) -> dict[int, np.ndarray]:
    """Compile the programs for this machine, and return each one's records."""
    results = {seed: np.zeros((ITEMS, RECORDS), np.uint64) for seed in seeds}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "programs.so")
        toolchain.run(
            "clang", "-O0", "-shared", "-fPIC", *_NO_EXCESS, *_EXACT, "-", "-lm", "-o", path, stdin=source(seeds)
        )
        library = ctypes.CDLL(str(path))
    for seed, records in results.items():
        library[f"program{seed}"](inputs(seed).ctypes, records.ctypes)
    return results


def compile_for_gpu(seeds: Sequence[int], arch: str, *options: str) -> bytes:
    """Return a code object with a kernel for each program."""
    target = "--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-nogpulib", "-fno-builtin-memset"
    if get_architecture(arch).has("real-true16"):
        # With halves as registers, LLVM 22 drops work on uniform f16s, and at -O0 copies halves in place of dwords.
        without_halves = "-Xclang", "-target-feature", "-Xclang", "-real-true16"
        options += ("-DNOTHING_UNIFORM",) if seeds[0] % 2 and "-O0" not in options else without_halves
    return toolchain.run("clang", *target, *options, *_NO_EXCESS, *_EXACT, "-", "-o", "-", stdin=source(seeds))
