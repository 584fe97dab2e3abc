"""Bundles, host files and archives."""

import os
import re
import struct
import threading
from pathlib import Path

import pytest

from roc_isa import InvalidCodeObject
from roc_isa.amdgpu.objects import list_targets, read_code_object, read_code_objects
from tests.support.object_samples import bundle, compressed, host_object, linked, tiny
from tests.support.toolchain import link, run

TARGETS = ["gfx90a:xnack+", "gfx90a:xnack-", "gfx1101", "gfx11-generic"]
ROCRAND = next(Path("/usr/lib").glob("*/librocrand.so.1"), None)


@pytest.fixture(scope="module")
def objects():
    return {target: link(tiny("first", target)) for target in TARGETS}


@pytest.mark.parametrize("options", [(), ("-compress",), ("-bundle-align=4096",)], ids=str)
def test_a_bundle_gives_the_best_object_for_a_target(objects, options):
    data = bundle(objects, *options)
    assert list_targets(data) == dict.fromkeys(TARGETS, 1)
    choices = {"gfx90a:xnack+": TARGETS[0], "gfx90a": TARGETS[1], "CDNA2": TARGETS[1], "gfx1101": "gfx1101"}
    for wanted, target in {**choices, "rdna3": "gfx1101", "gfx1151": "gfx11-generic"}.items():
        assert read_code_object(data, wanted).data == objects[target]
    with pytest.raises(InvalidCodeObject, match="has code for gfx11-generic, gfx1101, gfx90a: name the"):
        read_code_object(data)
    with pytest.raises(InvalidCodeObject, match="has no code for gfx942, only for gfx11-generic"):
        read_code_object(data, "gfx942")


def test_a_plain_object_must_suit_the_target(objects):
    assert read_code_object(objects["gfx1101"], "rdna3").arch.name == "gfx1101"
    for target, wanted in [("gfx1101", "gfx1100"), ("gfx90a:xnack-", "gfx90a:xnack+"), ("gfx11-generic", "gfx1200")]:
        with pytest.raises(InvalidCodeObject, match=re.escape(f"has no code for {wanted}")):
            read_code_object(objects[target], wanted)


@pytest.mark.parametrize("kind", ["object", "library", "archive"])
def test_a_host_file_holds_many_bundles_of_every_kind(kind, tmp_path):
    names = ["plain", "zlib1", "zstd1", "zlib2", "zstd2", "zstd3"]
    plain = [bundle({"gfx942": link(tiny(name, "gfx942"))}) for name in names]
    bundles = [
        plain[0],
        *(compressed(data, int(name[4]), name[:4]) for name, data in zip(names[1:], plain[1:], strict=True)),
    ]
    path = tmp_path / "host"
    if kind == "archive":
        for member, part in (("a.o", bundles[:2]), ("b.o", bundles[2:])):
            (tmp_path / member).write_bytes(host_object(*part))
            run("llvm-ar", "q", path, tmp_path / member)
    else:
        path.write_bytes(host_object(*bundles) if kind == "object" else link(host_object(*bundles)))
    assert [name for each in read_code_objects(path) for name in each.kernels] == names
    assert list(read_code_object(path, kernel="zstd2").kernels) == ["zstd2"]
    with pytest.raises(InvalidCodeObject, match="several code objects for gfx942: name a kernel"):
        read_code_object(path)
    with pytest.raises(InvalidCodeObject, match="no kernel is named 'other'"):
        read_code_object(path, kernel="other")


def test_only_the_entry_that_is_asked_for_is_expanded(objects):
    noise = os.urandom(1 << 20)
    data = bytearray(compressed(bundle({"gfx1101": objects["gfx1101"], "gfx942": noise}), 3, "zstd"))
    data[8:16] = struct.pack("<Q", len(data) // 2)
    data = bytes(data[: len(data) // 2])
    assert read_code_object(data, "gfx1101").data == objects["gfx1101"]
    with pytest.raises(InvalidCodeObject, match="ends early"):
        read_code_object(data, "gfx942")


def test_a_pipe_is_read_whole(objects, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[objects["gfx1101"]])
    writer.start()
    assert read_code_object(tmp_path / "pipe").data == objects["gfx1101"]
    writer.join()


@pytest.mark.skipif(ROCRAND is None, reason="needs librocrand1")
def test_a_real_library():
    assert list_targets(ROCRAND)["gfx1030"] == 1
    code_object = read_code_object(ROCRAND, "gfx1030")
    entries = {kernel.entry for kernel in code_object.kernels.values()}
    assert entries == {code_object.symbols[name].address for name in code_object.kernels}
    assert len(entries) == len(code_object.metadata["amdhsa.kernels"]) > 50


def test_bad_files_are_named(tmp_path):
    contents = {
        "the file is empty": b"",
        "not a code object, an offload bundle": b"s_endpgm\n",
        "LLVM bitcode": b"BC\xc0\xde",
        "truncated": linked("gfx942")[:2000],
        "holds no AMD GPU machine code": host_object(),
        "no installed plugin provides its processor, gfx906": tiny("old", "gfx906"),
    }
    for message, data in contents.items():
        (tmp_path / "input").write_bytes(data)
        with pytest.raises(InvalidCodeObject, match=f"input: .*{message}"):
            read_code_object(tmp_path / "input").kernels  # noqa: B018
    for path, message in [(tmp_path / "absent", "No such file"), (tmp_path, "Is a directory"), ("/dev/zero", "not a")]:
        with pytest.raises(InvalidCodeObject, match=message):
            read_code_object(path)
