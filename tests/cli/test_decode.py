"""`roc decode`, `roc info` and `roc archs`, against LLVM's tools."""

import json
import random
import re
import shutil
import subprocess
from collections import Counter

import pytest
import yaml

import roc_isa
from tests.support import toolchain
from tests.support.command import KERNELS, output, refusal

OBJECTS = sorted(KERNELS.glob("*.hsaco"))
MANDELBROT = KERNELS / "mandelbrot.gfx942.hsaco"
each_object = pytest.mark.parametrize("path", OBJECTS, ids=lambda path: path.stem)


def objdump(path, *options):
    """Return the address, the text and the rest of the comment of each instruction."""
    true16 = ["--mattr=+real-true16"] * ("gfx11" in path.name)
    text = toolchain.run("llvm-objdump", "-dz", *true16, *options, path).decode()
    lines = re.findall(r"^\t(\S.*?) *// ([0-9A-F]+): (.*)$", text, re.MULTILINE)
    return [(int(address, 16), " ".join(instruction.split()), rest) for instruction, address, rest in lines]


@each_object
def test_plain_is_llvms_text_and_nothing_else(path):
    assert output("decode", path, "--plain").splitlines() == [text for _, text, _ in objdump(path)]


@each_object
def test_json_has_llvms_addresses_bytes_and_targets(path):
    records = json.loads(output("decode", path, "--json"))
    assert [(each["address"], each["text"]) for each in records] == [line[:2] for line in objdump(path)]
    assert "".join(each["bytes"] for each in records) == toolchain.section(path.read_bytes(), ".text").hex()
    offsets = [int(found[1], 16) for *_, rest in objdump(path) if (found := re.search(r"\+0x(\w+)>", rest))]
    assert [each["target"] - records[0]["address"] for each in records if "target" in each] == offsets


@each_object
def test_llvm_assembles_the_labelled_listing_to_the_same_code(path):
    arch = path.suffixes[0][1:]
    listing = output("decode", path)
    assert re.search(r"s_cbranch_\w+ \.L\d", listing)
    again = toolchain.llvm_object(listing, arch, *["-mattr=+real-true16"] * (arch == "gfx1100"))
    assert toolchain.section(again, ".text") == toolchain.section(path.read_bytes(), ".text")


def test_source_lines_are_those_of_llvm_symbolizer():
    records = [each for each in json.loads(output("decode", MANDELBROT, "--json")) if "source" in each]
    addresses = [hex(each["address"]) for each in records]
    found = toolchain.run("llvm-symbolizer", "--output-style=JSON", "-e", MANDELBROT, *addresses)
    assert [each["source"]["line"] for each in records] == [each["Symbol"][0]["Line"] for each in json.loads(found)]
    assert "// mandelbrot.cl:8\n" in output("decode", MANDELBROT)


def test_stats_count_llvms_mnemonics():
    expected = Counter(text.split()[0] for _, text, _ in objdump(MANDELBROT))
    counts = json.loads(output("decode", MANDELBROT, "--stats", "--json"))
    assert counts["mnemonics"] == expected
    assert counts["encodings"]["SMEM"] == sum(count for name, count in expected.items() if name.startswith("s_load"))
    assert output("decode", MANDELBROT, "--stats").startswith(f"{expected.total()} instructions")


TWO_KERNELS = """
kernel void first(global int *x) { if (x[__builtin_amdgcn_workitem_id_x()] > 3) x[0] = 1; }
kernel void second(global float *x) { x[0] *= 3; }
"""


def test_one_kernel_is_listed_in_its_own_wave_size(tmp_path):
    path = tmp_path / "gfx1100.hsaco"
    path.write_bytes(toolchain.compile_opencl(TWO_KERNELS, "gfx1100", "-mwavefrontsize64"))
    expected = objdump(path, "--disassemble-symbols=first", "--mattr=+wavefrontsize64")
    assert output("decode", path, "--kernel", "first", "--plain").splitlines() == [text for _, text, _ in expected]
    assert "did you mean 'second'" in refusal("decode", path, "--kernel", "secnod")


def test_a_kernel_is_found_by_its_cxx_name():
    path = KERNELS / "reduce.gfx942.hsaco"
    assert "// reduce(int const*, int*, unsigned int)\n_Z6reducePKiPij:" in output("decode", path, "-k", "reduce")


def test_odd_names_stay_text(tmp_path):
    name = 'a\\"b<c>&\x1b[31m'
    source = f'.text\n.type "{name}",@function\n"{name}":\ns_cbranch_scc1 1f\ns_nop 0\n1: s_endpgm\n'
    path = tmp_path / "odd.o"
    path.write_bytes(toolchain.llvm_object(source, "gfx942"))
    assert "\x1b" not in output("decode", path)
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    drawn = json.loads(subprocess.check_output(["dot", "-Tjson"], input=output("decode", path, "--cfg"), text=True))
    assert (len(drawn["objects"]), len(drawn["edges"])) == (1 + 3, 3)


@pytest.mark.parametrize("name", ["grüß", "two words", "a;b//c", "1st", 'a\\"b'])
def test_a_listing_with_odd_names_assembles_again(tmp_path, name):
    path = tmp_path / "odd.o"
    path.write_bytes(toolchain.llvm_object(f'.type "{name}",@function\n"{name}":\ns_nop 0\ns_branch -2', "gfx942"))
    assert roc_isa.assemble(output("decode", path), "gfx942") == bytes.fromhex("000080bf feff82bf")


def test_padding_is_not_counted_as_instructions(tmp_path):
    code = toolchain.llvm_object("f: s_endpgm\n.zero 12\ng: .zero 8\ns_nop 0\ns_endpgm", "gfx942")
    (tmp_path / "a.o").write_bytes(code)
    texts = [each["text"] for each in json.loads(output("decode", tmp_path / "a.o", "--json"))]
    assert texts == ["s_endpgm", ".zero 12", ".zero 8", "s_nop 0", "s_endpgm"]
    assert output("decode", tmp_path / "a.o", "--plain").splitlines() == [each for each in texts if each[0] != "."]
    assert output("decode", tmp_path / "a.o", "--stats").startswith("3 instructions and 20 bytes")
    again = toolchain.llvm_object(output("decode", tmp_path / "a.o"), "gfx942")
    assert toolchain.section(again, ".text") == toolchain.section(code, ".text")


def test_data_among_the_code_is_not_decoded(tmp_path):
    source = "f: s_endpgm\n.type table,@object\ntable: .long 0xbf800000\n.type g,@function\ng: s_nop 0"
    (tmp_path / "a.o").write_bytes(toolchain.llvm_object(source, "gfx942"))
    assert output("decode", tmp_path / "a.o", "--plain") == "s_endpgm\n.long 0xbf800000\ns_nop 0\n"


@pytest.mark.parametrize(
    "text",
    ["7E0202FF 12345678", "0x7e0202ff,0x12345678", "7E0202FF12345678", "[0xff,0x02,0x02,0x7e,0x78,0x56,0x34,0x12]"],
)
def test_hex_reads_words_and_bytes(text):
    assert output("decode", "--arch", "gfx942", "--hex", text, "--plain") == "v_mov_b32_e32 v1, 0x12345678\n"


@pytest.mark.parametrize("text", ["", "BF80", "0x7E0202FF12345678", "nop", "-1"])
def test_unclear_hex_is_refused(text):
    assert "--hex" in refusal("decode", "--arch", "gfx942", f"--hex={text}")


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1250", "rv32i"])
def test_every_form_accounts_for_every_byte_of_noise(arch, tmp_path):
    data = random.Random(arch).randbytes(2003)
    (tmp_path / "noise").write_bytes(data)
    command = "decode", tmp_path / "noise", "--raw", "--arch", arch
    records = json.loads(output(*command, "--json"))
    assert "".join(each["bytes"] for each in records) == data.hex()
    assert output(*command, "--plain").splitlines() == [each["text"] for each in records]
    assert output(*command).count(" // ") == len(records)
    counts = json.loads(output(*command, "--stats", "--json"))
    assert counts["instructions"] == sum(bool(each["opcode"]) for each in records)
    assert counts["data_bytes"] == sum(each["size"] for each in records if not each["opcode"])


def test_colour_changes_no_text(monkeypatch):
    plain = output("decode", MANDELBROT)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("FORCE_COLOR", "1")
    coloured = output("decode", MANDELBROT)
    assert coloured != plain == re.sub(r"\x1b\[\d+m", "", coloured)


@each_object
def test_info_has_the_metadata_that_llvm_reads(path):
    notes = toolchain.run("llvm-readelf", "--notes", path).decode()
    expected = yaml.safe_load(notes.partition("---")[2].partition("\n...")[0])["amdhsa.kernels"][0]
    [kernel] = json.loads(output("info", path, "--json"))["objects"][0]["kernels"]
    keys = {"name": ".name", "vgprs": ".vgpr_count", "lds_bytes": ".group_segment_fixed_size", "sgprs": ".sgpr_count"}
    assert {key: kernel[key] for key in keys} == {key: expected[theirs] for key, theirs in keys.items()}
    assert [each["offset"] for each in kernel["args"]] == [each[".offset"] for each in expected[".args"]]


def test_info_lists_the_targets_of_a_bundle(tmp_path):
    archs, bundle = ("gfx942", "gfx1100"), tmp_path / "bundle"
    targets = ",".join(f"hipv4-amdgcn-amd-amdhsa--{arch}" for arch in archs)
    inputs = [f"--input={KERNELS / f'saxpy.{arch}.hsaco'}" for arch in archs]
    toolchain.run("clang-offload-bundler", "--type=bc", f"--targets={targets}", *inputs, f"--output={bundle}")
    assert json.loads(output("info", bundle, "--json")) == {"targets": dict.fromkeys(archs, 1)}
    assert "wave32" in output("info", bundle, "--arch", "gfx1100")
    assert "gfx1100, gfx942" in refusal("decode", bundle)


def test_archs_lists_every_processor_and_accounts_for_every_opcode():
    assert {each.name for each in roc_isa.architectures()} <= set(output("archs").split())
    [report] = json.loads(output("archs", "--coverage", "--arch", "gfx1100", "--json"))
    left_out = [opcode for opcodes in report["excluded"].values() for opcode in opcodes] + report["missing"]
    assert report["executed"] + len(left_out) == len(roc_isa.Decoder("gfx1100").opcodes)
    assert "image_sample" in left_out
    assert set(left_out) <= set(output("archs", "--coverage", "--arch", "gfx1100").split())
