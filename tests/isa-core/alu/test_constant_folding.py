"""What LLVM folds an operation to, against what its unfolded code computes here."""

import functools
import re

import numpy as np
import pytest

import roc_vm
from tests.support import toolchain
from tests.support.alu import bits, floats, integers

COUNT = 64
WIDTHS = {"half": 16, "float": 32, "double": 64, "<2 x half>": 32, "<2 x i16>": 32}
WIDTHS |= {f"i{width}": width for width in (1, 16, 32, 64)}
FLOATS = {"half": np.float16, "float": np.float32, "double": np.float64}

# Each is a function's result type, name and parameter types.
OPERATIONS = [
    *(("float", f"amdgcn.cube{name}", ["float"] * 3) for name in ("id", "ma", "sc", "tc")),
    ("float", "amdgcn.fmul.legacy", ["float"] * 2),
    ("i32", "amdgcn.perm", ["i32"] * 3),
    ("<2 x half>", "amdgcn.cvt.pkrtz", ["float"] * 2),
    ("float", "amdgcn.cvt.off.f32.i4", ["i32"]),
    ("double", "amdgcn.trig.preop", ["double", "i32"]),
    ("double", "amdgcn.rcp", ["double"]),
    *(("i32", f"amdgcn.{name}", ["i32"] * 3) for name in ("ubfe", "sbfe")),
    *((kind, f"amdgcn.s.{name}", [kind]) for name in ("wqm", "quadmask") for kind in ("i32", "i64")),
    ("i64", "amdgcn.s.bitreplicate", ["i32"]),
    *((kind, "amdgcn.fmed3", [kind] * 3) for kind in ("half", "float")),
    *((kind, f"amdgcn.{name}", [kind]) for name in ("fract", "frexp.mant") for kind in FLOATS),
    *(("i16" if kind == "half" else "i32", "amdgcn.frexp.exp", [kind]) for kind in FLOATS),
    *(("i1", "amdgcn.class", [kind, "i32"]) for kind in FLOATS),
    *((kind, "ldexp", [kind, "i32"]) for kind in FLOATS),
    *((kind, "fma", [kind] * 3) for kind in FLOATS),
    *((kind, name, [kind] * 2) for name in ("minimumnum", "maximum") for kind in FLOATS),
    *((kind, name, [kind]) for name in ("round", "roundeven", "floor") for kind in FLOATS),
    *((result, f"fpto{sign}i.sat", [kind]) for sign in "su" for result in ("i32", "i64") for kind in FLOATS),
    *((kind, f"{name}.sat", [kind] * 2) for name in ("sadd", "usub") for kind in ("i16", "i32", "i64", "<2 x i16>")),
    *((kind, name, [kind] * 3) for name in ("fshl", "fshr") for kind in ("i16", "i32", "i64")),
]


@functools.cache
def arguments(number):
    rng, (_, name, kinds) = np.random.default_rng(number), OPERATIONS[number]
    columns = [
        bits(floats(rng, FLOATS[kind], COUNT)).tolist() if kind in FLOATS else integers(rng, WIDTHS[kind], COUNT)
        for kind in kinds
    ]
    if name == "amdgcn.trig.preop":  # LLVM leaves a NaN as it is, and has a shorter table than the hardware.
        columns = [[value % 0x7FF0 << 48 for value in columns[0]], [value % 3 for value in columns[1]]]
    if name == "amdgcn.perm":
        columns[2] = [value & 0x0F0F_1F0F for value in columns[2]]
    if name.startswith("amdgcn.s."):  # These are scalar instructions.
        columns = [[column[0]] * COUNT for column in columns]
    return np.array(columns, np.uint64)


def words(count):
    return ", ".join(f"i64 %w{index}" for index in range(count))


def function(number):
    """Return IR for an operation that takes and returns bit patterns in 64 bits."""
    result, name, kinds = OPERATIONS[number]

    def resize(op, value, source, target):
        return f"{'bitcast' if source == target else op} i{source} {value} to i{target}"

    casts = [
        f"%n{index} = {resize('trunc', f'%w{index}', 64, WIDTHS[kind])}\n"
        f"%a{index} = bitcast i{WIDTHS[kind]} %n{index} to {kind}"
        for index, kind in enumerate(kinds)
    ]
    return "\n".join(
        [
            f"define internal i64 @f{number}({words(len(kinds))}) alwaysinline {{",
            *casts,
            f"%r = call {result} @llvm.{name}({', '.join(f'{kind} %a{index}' for index, kind in enumerate(kinds))})",
            f"%b = bitcast {result} %r to i{WIDTHS[result]}",
            f"%z = {resize('zext', '%b', WIDTHS[result], 64)}",
            "ret i64 %z }",
        ]
    )


def kernel(number):
    count = len(OPERATIONS[number][2])
    loads = [
        f"%p{index} = getelementptr [{COUNT} x i64], ptr addrspace(1) %in, i32 {index}, i32 %id\n"
        f"%w{index} = load i64, ptr addrspace(1) %p{index}"
        for index in range(count)
    ]
    return "\n".join(
        [
            f"define protected amdgpu_kernel void @k{number}(ptr addrspace(1) %in, ptr addrspace(1) %out) {{",
            "%id = call i32 @llvm.amdgcn.workitem.id.x()",
            *loads,
            f"%r = call i64 @f{number}({words(count)})",
            "%q = getelementptr i64, ptr addrspace(1) %out, i32 %id",
            "store i64 %r, ptr addrspace(1) %q\nret void }",
        ]
    )


def compile_ir(parts, arch, *options):
    target = "--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-nogpulib", "-w", "-O2"
    source = "\n".join([*map(function, range(len(OPERATIONS))), *parts])
    return toolchain.run("clang", *target, *options, "-x", "ir", "-", "-o", "-", stdin=source)


@functools.cache
def folded():
    """Return the constants that LLVM finds, by operation and lane."""
    calls = [
        f"define i64 @c{number}.{lane}() {{ %r = call i64 @f{number}(i64 {', i64 '.join(map(str, row))}) ret i64 %r }}"
        for number in range(len(OPERATIONS))
        for lane, row in enumerate(arguments(number).T.view(np.int64).tolist())
    ]
    text = compile_ir(calls, "gfx942", "-S", "-emit-llvm").decode()
    found = re.findall(r"@c(\d+)\.(\d+)\(\).*\{\s+ret i64 (-?\d+)", text)
    return {(int(number), int(lane)): int(value) % 2**64 for number, lane, value in found}


def canonical(patterns, kind):
    """Make all NaNs one."""
    element = FLOATS.get(kind.removeprefix("<2 x ").removesuffix(">"))
    if element is None:
        return patterns.tolist()
    values = patterns.astype(f"u{WIDTHS[kind] // 8}").view(element)
    return bits(np.where(np.isnan(values), element(np.nan), values)).tolist()


@pytest.mark.parametrize("arch", ["gfx908", "gfx950", "gfx1030", "gfx1150", "gfx1250"])
def test_execution_matches_folding(arch):
    module, wrong = roc_vm.load(compile_ir(map(kernel, range(len(OPERATIONS))), arch)), []
    for number, operation in enumerate(OPERATIONS):
        lanes = [lane for lane in range(COUNT) if (number, lane) in folded()]
        assert len(lanes) >= COUNT // 2, f"LLVM doesn't fold {operation}"
        results = np.zeros(COUNT, np.uint64)
        module[f"k{number}"].launch(grid=1, block=COUNT, args=[arguments(number), results], engine="numpy")
        expected = np.array([folded()[number, lane] for lane in lanes], np.uint64)
        if canonical(results[lanes], operation[0]) != canonical(expected, operation[0]):
            at = np.flatnonzero(results[lanes] != expected)
            wrong.append(
                (
                    operation,
                    [list(map(hex, [*arguments(number)[:, lanes[i]], results[lanes[i]], expected[i]])) for i in at[:4]],
                )
            )
    assert not wrong, "\n".join(map(str, wrong))
