"""Offload binaries, kpack archives, every kind of static archive, and files that hold no machine code."""

import os
import random
import shutil
import struct
import subprocess

import msgpack
import numpy as np
import pytest

import roc_vm
from roc_isa import InvalidCodeObject
from roc_isa.amdgpu.objects import list_targets, read_code_object, read_code_objects
from tests.support.object_samples import bundle, host_object, host_sections, kpack, offload_binary, split_library, tiny
from tests.support.toolchain import compile_opencl, link, run

SPIRV = b"\x03\x02\x23\x07" + bytes(16)


@pytest.fixture(scope="module")
def code():
    targets = ("gfx942", "gfx90a:xnack+", "gfx90a:xnack-")
    return {(name, target): link(tiny(name, target)) for name in ("one", "two") for target in targets}


@pytest.fixture(scope="module")
def bitcode():
    return compile_opencl("kernel void k() {}", "gfx942", "-c", "-emit-llvm")


def contents(source, arch=None):
    return [each.data for each in read_code_objects(source, arch)]


@pytest.mark.parametrize("kind", ["bare", "object", "library"])
def test_offload_binaries_give_each_unit_for_its_best_target(code, kind, tmp_path):
    data = offload_binary(*((target, image) for (_, target), image in code.items()))
    if kind == "object":
        data = host_sections({".llvm.offloading": data})
    elif kind == "library":
        parts = [tmp_path / str(number) for number in range(len(code))]
        for path, ((_, target), image) in zip(parts, code.items(), strict=True):
            path.write_bytes(offload_binary((target, image)))
        run("llvm-offload-wrapper", "--kind=openmp", "--triple=x86_64-linux-gnu", "-o", tmp_path / "w.bc", *parts)
        data = link(run("clang", "--target=x86_64-linux-gnu", "-fPIC", "-c", tmp_path / "w.bc", "-o", "-"))
    assert list_targets(data) == {"gfx942": 2, "gfx90a:xnack+": 2, "gfx90a:xnack-": 2}
    for wanted, target in (("gfx942", "gfx942"), ("gfx90a", "gfx90a:xnack-"), ("gfx90a:xnack+", "gfx90a:xnack+")):
        assert contents(data, wanted) == [code["one", target], code["two", target]]


def test_an_offload_binary_may_name_no_processor_or_hold_a_bundle(code):
    image = code["one", "gfx942"]
    assert contents(offload_binary(("", image))) == [image]
    assert contents(offload_binary(("gfx942", bundle({"gfx942": image})))) == [image]


def test_version_2_of_an_offload_binary_has_several_images(code):
    images = [code["one", "gfx942"], code["two", "gfx942"]]
    strings, start = b"arch\0gfx942\0", 32 + 2 * 40 + 2 * 24
    places = [start + len(strings), start + len(strings) + len(images[0])]
    body = b"".join(struct.pack("<HHIQQQQ", 1, 1, 0, 112 + 24 * n, 1, places[n], len(images[n])) for n in range(2))
    body += struct.pack("<QQQ", start, start + 5, 6) * 2 + strings + b"".join(images)
    assert contents(b"\x10\xff\x10\xad" + struct.pack("<IQQQ", 2, 32 + len(body), 32, 2) + body) == images


@pytest.mark.parametrize("style", ["--format=gnu", "--format=bsd", "--format=darwin", "--thin"])
def test_every_style_of_archive_holds_every_kind_of_member(code, style, tmp_path):
    one, two = code["one", "gfx942"], code["two", "gfx942"]
    members = {
        "a host object with a long name.o": host_object(bundle({"gfx942": one})),
        "odd.txt": b"odd",
        "offload.o": host_sections({".llvm.offloading": offload_binary(("gfx942", two))}),
        "device.o": tiny("three", "gfx942"),
        "bundle.o": bundle({"gfx942": tiny("four", "gfx942")}),
    }
    for name, data in members.items():
        (tmp_path / name).write_bytes(data)
    run("llvm-ar", style, "qc", tmp_path / "lib.a", *(tmp_path / name for name in members))
    found = list(read_code_objects(tmp_path / "lib.a"))
    assert [name for each in found for name in each.kernels] == ["one", "two", "three", "four"]
    assert "a host object with a long name.o" in found[0].label


@pytest.mark.skipif(not shutil.which("ar"), reason="needs GNU ar")
def test_a_thin_archive_may_point_into_another_archive(tmp_path):
    for name in ("one", "two"):
        (tmp_path / f"{name}.o").write_bytes(tiny(name, "gfx942"))
    subprocess.run("ar qcS inner.a one.o two.o && ar qcST outer.a inner.a", shell=True, cwd=tmp_path, check=True)
    assert contents(tmp_path / "outer.a") == [tiny("one", "gfx942"), tiny("two", "gfx942")]


def test_a_thin_archive_needs_its_members(tmp_path):
    (tmp_path / "a.o").write_bytes(tiny("one", "gfx942"))
    run("llvm-ar", "--thin", "qc", tmp_path / "lib.a", tmp_path / "a.o")
    with pytest.raises(InvalidCodeObject, match="must be opened by its path"):
        read_code_object((tmp_path / "lib.a").read_bytes())
    (tmp_path / "a.o").unlink()
    os.mkfifo(tmp_path / "a.o")
    with pytest.raises(InvalidCodeObject, match=r"a\.o' is missing, or is not a regular file"):
        read_code_object(tmp_path / "lib.a")


@pytest.mark.parametrize("scheme", ["none", "zstd-per-kernel"])
def test_a_kpack_archive_gives_the_code_of_all_its_libraries(code, scheme):
    data = kpack({(f"lib{name}.so#0", target): image for (name, target), image in code.items()}, scheme)
    assert list_targets(data) == {"gfx942": 2, "gfx90a:xnack+": 2, "gfx90a:xnack-": 2}
    assert contents(data, "gfx90a") == [code["one", "gfx90a:xnack-"], code["two", "gfx90a:xnack-"]]
    assert "libtwo.so#0" in read_code_object(data, "gfx942", kernel="two").label


@pytest.fixture
def installed(code, tmp_path, monkeypatch):
    """A split library, with an archive for each target that it shares with another library."""
    for name in ("ROCM_KPACK_PATH", "ROCM_KPACK_PATH_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    root = tmp_path / "rocm [7]"
    (root / "lib").mkdir(parents=True)
    (root / ".kpack").mkdir()
    for target in ("gfx942", "gfx90a:xnack-"):
        keys = {"lib/a.so#10": "two", "lib/a.so#9": "one", "lib/a.so.1#0": "one"}
        archive = kpack({(key, target): code[name, target] for key, name in keys.items()})
        (root / f".kpack/blas_{target}.kpack").write_bytes(archive)
    (root / "lib/a.so").write_bytes(split_library("lib/a.so", "../.kpack/blas_@GFXARCH@.kpack"))
    return root / "lib/a.so"


def test_a_split_library_runs_its_own_code_from_its_archives(code, installed, tmp_path):
    (tmp_path / "link.so").symlink_to(installed)
    assert list_targets(tmp_path / "link.so") == {"gfx942": 2, "gfx90a:xnack-": 2}
    assert contents(installed, "gfx942") == [code["one", "gfx942"], code["two", "gfx942"]]
    out = np.zeros(1, np.int32)
    roc_vm.load(installed, "gfx90a")["two"].launch(1, 1, [out])
    assert out[0] == 1


def test_the_environment_redirects_a_split_library(code, installed, tmp_path, monkeypatch):
    other = tiny("other", "gfx942")
    (tmp_path / "other.kpack").write_bytes(kpack({("lib/a.so#9", "gfx942"): other}))
    monkeypatch.setenv("ROCM_KPACK_PATH_PREFIX", str(tmp_path / "other.kpack"))
    assert contents(installed, "gfx942") == [other, code["two", "gfx942"]]
    monkeypatch.setenv("ROCM_KPACK_PATH", str(tmp_path / "other.kpack"))
    assert contents(installed.read_bytes()) == [other]


def test_a_library_that_kept_its_bundle_needs_no_archive(code):
    image, reference = code["one", "gfx942"], msgpack.packb({"kernel_name": "a", "kpack_search_paths": ["a.kpack"]})
    assert contents(host_sections({".hip_fatbin": bundle({"gfx942": image}), ".rocm_kpack_ref": reference})) == [image]


def test_a_split_library_says_what_it_lacks(installed):
    with pytest.raises(InvalidCodeObject, match=r"kpack archives .* opened by its path"):
        list_targets(installed.read_bytes())
    cases = {
        r"kpack archives \(absent.kpack\), and none was found": split_library("lib/a.so", "absent.kpack"),
        "none has an entry for 'b.so'": split_library("b.so", "../.kpack/blas_gfx942.kpack"),
        "not a kpack archive": split_library("lib/a.so", "a.so"),
        "kpack archives that hold its GPU code, is damaged": host_sections({".rocm_kpack_ref": b"a.kpack\0"}),
    }
    for message, data in cases.items():
        installed.write_bytes(data)
        with pytest.raises(InvalidCodeObject, match=message):
            list_targets(installed)


def test_a_file_with_no_machine_code_says_what_it_has(bitcode):
    both = {"gfx942": bitcode, "gfx90a": bitcode}
    cases = [
        ("SPIR-V", SPIRV),
        ("SPIR-V", host_object(bundle({"gfx942": SPIRV}))),
        ("SPIR-V", kpack({("a#0", "amdgcnspirv"): SPIRV})),
        ("SPIR-V", offload_binary(("amdgcnspirv", bitcode))),
        ("LLVM bitcode", bitcode),
        ("LLVM bitcode for gfx90a, LLVM bitcode for gfx942", bundle(both)),
        ("LLVM bitcode for gfx90a, LLVM bitcode for gfx942", bundle(both, "-compress")),
        ("LLVM bitcode for gfx942", host_sections({".llvm.offloading": offload_binary(("gfx942", bitcode))})),
        ("LLVM bitcode for gfx942", host_sections({"__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa--gfx942": bitcode})),
        ("an empty .hip_fatbin section", host_sections({".hip_fatbin": bytes(64)})),
    ]
    for what, data in cases:
        with pytest.raises(InvalidCodeObject, match=f"holds no AMD GPU machine code, only {what}"):
            list_targets(data)


def test_machine_code_is_found_beside_bitcode(code, bitcode):
    data = offload_binary(("gfx942", bitcode), ("gfx1100", bitcode), ("gfx942", code["one", "gfx942"]))
    assert contents(data) == [code["one", "gfx942"]]
    with pytest.raises(InvalidCodeObject, match="only for gfx942, and LLVM bitcode for gfx1100"):
        read_code_object(data, "gfx1100")


def test_any_value_anywhere_in_a_kpack_table_is_read_or_refused(code):
    image, rng = code["one", "gfx942"], random.Random(0)
    values = [None, -1, 1, 2**63, 1.5, "a\nb", b"b", [], [[]], {}, {b"k": {}}, {"gfx942": 0}]
    errors = []
    for scheme in ["none", "zstd-per-kernel"] * 300:
        data = kpack({("a#0", "gfx942"): image}, scheme)
        (offset,) = struct.unpack_from("<Q", data, 8)
        node = table = msgpack.unpackb(data[offset:])
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not isinstance(node[key], dict | list) or rng.random() < 0.2:
                break
            node = node[key]
        node[key] = rng.choice(values)
        try:
            assert contents(data[:offset] + msgpack.packb(table)) == [image]
        except InvalidCodeObject as error:
            errors.append(str(error))
    assert len(errors) > 200 and all(message.isprintable() for message in errors)
