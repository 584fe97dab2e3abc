"""Whole files against what clang, Triton and lld make of them."""

import re
import subprocess
import sys

import pytest

import roc_isa
from roc_isa.amdgpu.assembler import assemble_code_object
from roc_isa.amdgpu.objects import read_code_object
from tests.support.object_samples import SOURCE
from tests.support.toolchain import compile_opencl, inspect, link, llvm_object, run, section

PRELUDE = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define ID __builtin_amdgcn_workitem_id_x()
"""
KERNELS = """
kernel void saxpy(float a, global const float *x, global float *y, int n) { if (ID < n) y[ID] += a * x[ID]; }
kernel void divide(global double *x, global long *n) { x[ID] /= x[ID + 1]; n[ID] %= n[ID + 1]; }
kernel void halves(global half *x) { x[ID] = x[ID + 1] * x[ID + 2] + (half)3; }
kernel void atomics(global int *x) {
    __scoped_atomic_fetch_max(x + x[ID], 1, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE);
}
kernel void stack(global int *x) { int a[99]; for (int i = 0; i < 99; i++) a[i] = x[i]; x[ID] = a[x[ID]]; }
kernel void loop(global float *x) { float z = 0; int i = 0; while (z < 4 && i++ < 99) z = z * z + x[ID]; x[ID] = i; }
__attribute__((noinline)) int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
kernel void recursive(global int *x) { x[ID] = fib(x[ID]); }
kernel void reduce(global int *x) {
    local int t[64];
    t[ID] = x[ID];
    for (int s = 32; s; s /= 2) { __builtin_amdgcn_s_barrier(); if (ID < s) t[ID] += t[ID + s]; }
    x[0] = t[0];
}
kernel void y(global char *no, constant short *on) { no[ID] = on[ID] >> 3; }
"""
TEN_KERNELS = PRELUDE + KERNELS + SOURCE.replace("NAME", "sample")
BUILDS = [
    "gfx908 -mcode-object-version=4",
    "gfx90a:xnack- -O0",
    "gfx942 -mllvm -amdgpu-kernarg-preload-count=4",
    "gfx950 -g",
    "gfx1010",
    "gfx1030 -mwavefrontsize64 -gdwarf-4",
    "gfx1100 -ffunction-sections -fdata-sections",
    "gfx1151 -mwavefrontsize64 -mcumode",
    "gfx1200 -Os",
    "gfx12-generic",
    "gfx1250",
]
MINIMAL = """
first: v_cmp_eq_u32 {mask}, v0, v9
       s_endpgm
.rodata
.amdhsa_kernel first
  .amdhsa_next_free_vgpr .amdgcn.next_free_vgpr
  .amdhsa_next_free_sgpr .amdgcn.next_free_sgpr
  {setting}
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.kernels:
\t- .name: first  # a comment of YAML's
\t  .symbol: first.kd  ; and one of the assembler's
\t  .args: [{{.name: 12, .offset: 0, .size: 0x8, .value_kind: global_buffer, .is_const: True}}]
\t  {key}
amdhsa.printf: ['1:0:a; b // c']
.end_amdgpu_metadata
"""


def lines_of(data, addresses, path):
    path.write_bytes(data)
    return run("llvm-symbolizer", "-e", path, stdin="\n".join(map(hex, addresses)), quiet=True).decode()


@pytest.mark.parametrize("build", BUILDS)
def test_clangs_assembly_gives_clangs_object(build, tmp_path):
    text = compile_opencl(TEN_KERNELS, *build.split(), "-S").decode()
    expected = link(compile_opencl(TEN_KERNELS, *build.split(), "-c"))
    data = assemble_code_object(text)
    for name in (".text", ".rodata", ".data", ".note", ".gnu.hash"):
        assert section(data, name) == section(expected, name), name
    assert (data[:20], data[48:52]) == (expected[:20], expected[48:52])
    assert roc_isa.assemble(text, build.split()[0]) == section(expected, ".text")
    ours, theirs = read_code_object(data), read_code_object(expected)
    assert ours.symbols == {name: symbol for name, symbol in theirs.symbols.items() if name != "_DYNAMIC"}
    assert len(ours.kernels) == 10
    images = [bytearray(each.image_size) for each in (ours, theirs)]
    for code_object, image in zip((ours, theirs), images, strict=True):
        code_object.load_into(memoryview(image), 1 << 40)
    where = ours.symbols["where"].address
    assert images[0][where:] == images[1][where:]
    assert "Invalid" not in inspect("llvm-readelf", data, "--all")
    assert "<saxpy>:" in inspect("llvm-objdump", data, "-d")
    if "-g" in build:
        assert "No errors" in inspect("llvm-dwarfdump", data, "--verify")
        code = ours.code_sections[0]
        addresses = range(code.address, code.address + len(code.data), 4)
        assert lines_of(data, addresses, tmp_path / "ours") == lines_of(expected, addresses, tmp_path / "theirs")


@pytest.mark.parametrize("arch", ["gfx908", "gfx90a", "gfx942", "gfx1010", "gfx1100", "gfx1200", "gfx1250"])
def test_descriptor_defaults_and_register_counts_are_llvms(arch):
    has = roc_isa.get_architecture(arch).has
    text = ""
    for count in (0, 1, 4, 8, 9, 17, 42, 96, 102):
        text += f".text\n.p2align 8\nk{count}: s_endpgm\n.rodata\n.p2align 6\n.amdhsa_kernel k{count}\n"
        text += f".amdhsa_next_free_vgpr {2 * count}\n.amdhsa_next_free_sgpr {count}\n"
        text += f".amdhsa_reserve_vcc {count % 2}\n.amdhsa_user_sgpr_dispatch_id {count % 2}\n"
        text += ".amdhsa_accum_offset 4\n" * has("gfx90a-insts")
        text += f".amdhsa_reserve_flat_scratch {int(count > 40)}\n" * (not has("architected-flat-scratch"))
        text += ".end_amdhsa_kernel\n"
    assert section(assemble_code_object(text, arch), ".rodata") == section(link(llvm_object(text, arch)), ".rodata")


@pytest.mark.parametrize(
    ("size", "setting", "key"),
    [(32, "", ""), (64, ".amdhsa_wavefront_size32 1 - 1", ""), (64, "", ".wavefront_size: 64")],
)
def test_a_minimal_kernel_is_completed(size, setting, key):
    text = MINIMAL.format(mask="s4" if size == 32 else "s[4:5]", setting=setting, key=key)
    data = assemble_code_object(text, "gfx1100")
    notes = inspect("llvm-readelf", data, "--notes")
    assert "Invalid" not in notes
    for line in (
        rf"\.wavefront_size: {size}",
        r"\.vgpr_count: +10",
        r"\.kernarg_segment_size: 8",
        r"\.is_const: +true",
    ):
        assert re.search(line, notes)
    code_object = read_code_object(data)
    assert code_object.metadata["amdhsa.printf"] == ["1:0:a; b // c"]
    assert (code_object.kernels["first"].wave_size, code_object.kernels["first"].args[0].name) == (size, "12")


def test_kernels_of_both_wave_sizes_share_a_file():
    first = MINIMAL.format(mask="s4", setting="", key="")
    second = MINIMAL.format(mask="s[4:5]", setting=".amdhsa_wavefront_size32 0", key="").replace("first", "second")
    kernels = read_code_object(assemble_code_object(f"{first}.text\n.p2align 8\n{second}", "gfx1100")).kernels
    assert {name: kernel.wave_size for name, kernel in kernels.items()} == {"first": 32, "second": 64}


def test_hand_written_code_can_name_its_own_lines(tmp_path):
    text = ".macro twice\ns_nop 0\ns_nop 0\n.endm\n\ntwice\ns_endpgm\n"
    data = assemble_code_object(text, "gfx942", "mine.s", source_lines=True)
    start = read_code_object(data).code_sections[0].address
    addresses = range(start, start + 12, 4)
    assert re.findall(r"mine\.s:(\d+)", lines_of(data, addresses, tmp_path / "object")) == ["2", "3", "7"]
    assert [read_code_object(data).source_line(address).line for address in addresses] == [2, 3, 7]


def test_a_compilers_shortcuts_change_nothing():
    text = MINIMAL.format(mask="s4", setting="", key="")
    data = assemble_code_object(text, "gfx1100")
    shortcuts = {"metadata": read_code_object(data).metadata, "encoded": {"s_endpgm": bytes.fromhex("0000b0bf")}}
    assert assemble_code_object(text, "gfx1100", **shortcuts) == data


def test_output_is_the_same_in_every_process():
    text = compile_opencl(TEN_KERNELS, "gfx942", "-S", "-g")
    program = "import sys; from roc_isa.amdgpu.assembler import *; "
    program += "sys.stdout.buffer.write(assemble_code_object(sys.stdin.read()))"
    other = subprocess.run([sys.executable, "-c", program], input=text, capture_output=True, check=True)
    assert other.stdout == assemble_code_object(text.decode())
