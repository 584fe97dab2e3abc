"""Reading and loading code objects, against what LLVM's tools say of the same files."""

import re
import struct
import subprocess
import sys

import pytest
import yaml

from roc_isa import InvalidCodeObject
from roc_isa.amdgpu.objects import KernelDescriptor, demangle, read_code_object
from tests.support.object_samples import SOURCE, linked, relocatable, tiny
from tests.support.toolchain import compile_opencl, inspect, link, llvm_object, run

BASE = 0x7F12_3456_7000


def loaded(code_object):
    image = bytearray(code_object.image_size)
    code_object.load_into(memoryview(image), BASE)
    return image


@pytest.mark.parametrize("version", [4, 5, 6])
def test_metadata_and_symbols_are_what_readelf_shows(version):
    data = linked("gfx90a:xnack+", f"-mcode-object-version={version}")
    code_object = read_code_object(data)
    assert (code_object.version, code_object.target, code_object.linked) == (version, "gfx90a:xnack+", True)
    notes = inspect("llvm-readelf", data, "--notes")
    expected = yaml.safe_load(notes[notes.index("---") : notes.index("\n...")])
    assert code_object.metadata == expected
    kernel = code_object.kernels["sample"]
    arguments = expected["amdhsa.kernels"][0][".args"]
    assert [(each.offset, each.size, each.value_kind, each.pointee_align) for each in kernel.args] == [
        (each[".offset"], each[".size"], each[".value_kind"], each.get(".pointee_align")) for each in arguments
    ]
    rows = re.findall(r"^(\w{16}) (\w{16}) [^aA] (.*)$", inspect("llvm-nm", data, "-S"), re.MULTILINE)
    assert {name: symbol[:2] for name, symbol in code_object.symbols.items()} == {
        name: (int(address, 16), int(size, 16)) for address, size, name in rows
    }
    assert kernel.entry == code_object.symbols["sample"].address


@pytest.mark.parametrize("target", ["gfx908", "gfx90a", "gfx942", "gfx1010", "gfx1100 w64", "gfx1200", "gfx1250"])
def test_descriptor_is_what_objdump_decodes(target):
    arch, *wide = target.split()
    data = linked(arch, *["-mwavefrontsize64"] * len(wide))
    kernel = read_code_object(data).kernels["sample"]
    text = inspect("llvm-objdump", data, "-D", "--disassemble-symbols=sample.kd")
    expected = {name: int(value) for name, value in re.findall(r"^\s*\.amdhsa_(\w+) (\d+)$", text, re.MULTILINE)}
    common = expected.keys() & kernel.descriptor.directives.keys()
    assert expected.keys() - common <= {"reserve_vcc", "reserve_flat_scratch", "reserve_xnack_mask", "next_free_sgpr"}
    assert {name: getattr(kernel.descriptor, name) for name in common} == {name: expected[name] for name in common}
    assert all(hasattr(KernelDescriptor, name) for name in kernel.descriptor.directives)
    assert kernel.wave_size == kernel.metadata[".wavefront_size"]


@pytest.mark.parametrize("build", [linked, relocatable])
def test_pointers_in_data_are_relocated(build):
    code_object = read_code_object(build("gfx942"))
    image, address = loaded(code_object), {name: symbol.address for name, symbol in code_object.symbols.items()}
    assert struct.unpack_from("<QQ", image, address["where"]) == (
        BASE + address["counter"],
        BASE + address["zeros"] + 28,
    )
    assert struct.unpack_from("<i", image, address["counter"]) == (5,)
    assert code_object.segment_at(address["zeros"] + 1199).writable
    assert not code_object.segment_at(address["table"]).writable
    assert code_object.kernels["sample"].entry == address["sample"]


REFERENCES = """
.globl value
start: s_add_u32 s0, s0, value@rel32@lo+4
       s_addc_u32 s1, s1, value@rel32@hi+12
       s_add_u32 s0, s0, value@gotpcrel32@lo+4
       s_branch other
.section .text.other,"ax"
       s_nop 0
other: s_endpgm
.data
value: .quad start - ., missing
.weak missing
"""


def test_a_relocatable_object_is_linked_in_memory():
    code_object = read_code_object(llvm_object(REFERENCES, "gfx942"))
    image, address = loaded(code_object), {name: symbol.address for name, symbol in code_object.symbols.items()}
    low, high, entry, branch = struct.unpack_from("<4xI4xi4xih", image)
    assert (low, high) == (address["value"], 0)
    assert struct.unpack_from("<Q", image, 16 + entry) == (BASE + address["value"],)
    assert 28 + 4 * branch == address["other"]
    assert struct.unpack_from("<qq", image, address["value"]) == (-address["value"], 0)
    assert bytes(code_object.code_sections[0].data[4:8]) == bytes(4)


@pytest.mark.parametrize("finish", [bytes, link])
def test_an_undefined_symbol_stops_loading_but_not_reading(finish):
    source = "extern global int missing; kernel void k(global int *p) { *p = missing; }"
    data = finish(compile_opencl(source, "gfx942", "-c", "-fvisibility=default"))
    code_object = read_code_object(data)
    assert code_object.kernels["k"].wave_size == 64
    with pytest.raises(InvalidCodeObject, match="symbol 'missing' is undefined"):
        loaded(code_object)


def test_the_notes_of_several_inputs_are_joined():
    code_object = read_code_object(link(tiny("first", "gfx1100"), tiny("second", "gfx1100")))
    assert {name: kernel.args[0].size for name, kernel in code_object.kernels.items()} == {"first": 8, "second": 8}


def test_a_kernel_without_metadata_or_a_symbol_table():
    text = ".globl k\nk: s_endpgm\n.rodata\n.amdhsa_kernel k\n.amdhsa_kernarg_size 24\n"
    text += ".amdhsa_next_free_vgpr 1\n.amdhsa_next_free_sgpr 1\n.end_amdhsa_kernel\n"
    kernel = read_code_object(link(llvm_object(text, "gfx1030"), options=("-shared", "-s"))).kernels["k"]
    assert (kernel.metadata, kernel.args, kernel.descriptor.kernarg_size, kernel.wave_size) == ({}, (), 24, 32)


@pytest.mark.parametrize("build", [linked, relocatable])
@pytest.mark.parametrize("options", [("-gdwarf-4",), ("-gdwarf-5",), ("-g", "-gz=zlib")], ids=" ".join)
def test_source_lines_are_the_symbolizers(build, options, tmp_path):
    data = build("gfx1100", *options)
    (tmp_path / "object").write_bytes(data)
    code_object = read_code_object(data)
    functions = [symbol for symbol in code_object.symbols.values() if symbol.kind == "function"]
    addresses = [at for symbol in functions for at in range(symbol.address, symbol.address + symbol.size, 4)]
    queries = "\n".join(map(hex, addresses))
    answers = run("llvm-symbolizer", "--functions=none", "--no-inlines", "-e", tmp_path / "object", stdin=queries)
    expected = [None if ":0:" in answer else answer for answer in answers.decode().split()]
    lines = [code_object.source_line(address) for address in addresses]
    assert [line and f"{line}:{line.column}" for line in lines] == expected
    assert SOURCE.splitlines()[max(line.line for line in lines if line) - 1] == "}"
    assert read_code_object(build("gfx1100")).source_line(addresses[0]) is None


def test_names_are_demangled_as_llvm_does():
    long_name = "_Z1fI" + "N6thrust6detail5tupleIifEE" * 60 + "EvPDF16_DF16b"
    names = ["_Z3addIfEvPT_S1_", "_Z1fP1A" + "S0_" * 99, long_name, "saxpy", "_Znot_mangled", "i"]
    assert [demangle(name) for name in names] == run("llvm-cxxfilt", *names).decode().splitlines()


@pytest.mark.parametrize(
    "name",
    [
        "_Z1f1AIiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
        "_Z1f" + "P" * 10**5 + "i",
    ],
    ids=["doubling", "deep"],
)
def test_a_name_that_would_exhaust_the_demangler_stays_mangled(name):
    program = "from roc_isa.amdgpu.objects import demangle; name = input(); print(demangle(name), demangle(name))"
    result = subprocess.run([sys.executable, "-c", program], input=name, capture_output=True, text=True, timeout=30)
    assert (result.stdout.split(), result.stderr) == ([name, name], "")
