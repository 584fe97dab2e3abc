"""Small code objects and containers, built by LLVM's tools."""

from __future__ import annotations

import functools
import struct
import tempfile
import zlib
from pathlib import Path

import msgpack
import zstandard

from tests.support.toolchain import compile_opencl, link, run

SOURCE = """\
global int counter = 5, zeros[300];
global int *global where[2] = {&counter, &zeros[7]};
constant int table[4] = {1, 2, 3, 4};
__attribute__((noinline)) int pick(int i) { return table[i & 3] + *where[i & 1]; }
kernel void NAME(global int *out, local float *shared, char scale, long wide) {
    local int fixed[33];
    fixed[out[0]] = scale;
    shared[out[1]] = wide;
    out[2] = pick(fixed[out[3]]);
}
"""


@functools.cache
def relocatable(arch: str, *options: str) -> bytes:
    return compile_opencl(SOURCE.replace("NAME", "sample"), arch, "-c", *options)


@functools.cache
def linked(arch: str, *options: str) -> bytes:
    return link(relocatable(arch, *options))


@functools.cache
def tiny(name: str, arch: str) -> bytes:
    """Return a relocatable object with one kernel and nothing else."""
    return compile_opencl(f"kernel void {name}(global int *out) {{ *out = 1; }}", arch, "-c")


def bundle(objects: dict[str, bytes], *options: str) -> bytes:
    """Return clang's bundle of code objects, by target id."""
    with tempfile.TemporaryDirectory() as folder:
        entries = {"host-x86_64-unknown-linux-gnu": b""}
        entries |= {f"hipv4-amdgcn-amd-amdhsa--{target}": data for target, data in objects.items()}
        for index, data in enumerate(entries.values()):
            Path(folder, str(index)).write_bytes(data)
        inputs = [f"-input={folder}/{index}" for index in range(len(entries))]
        targets = f"-targets={','.join(entries)}"
        run("clang-offload-bundler", "-type=o", targets, *inputs, f"-output={folder}/out", *options)
        return Path(folder, "out").read_bytes()


def compressed(plain: bytes, version: int, method: str) -> bytes:
    """Return a bundle compressed in any version that clang has written."""
    body = zlib.compress(plain) if method == "zlib" else zstandard.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(body), len(plain)),
        3: struct.pack("<QQ", 32 + len(body), len(plain)),
    }
    return b"CCOB" + struct.pack("<HH", version, method == "zstd") + sizes[version] + bytes(8) + body


def host_object(*bundles: bytes) -> bytes:
    """Return an x86-64 object that holds bundles as HIP's compiler leaves them."""
    text = '.section .hip_fatbin,"a"\n'
    text += "".join(f".p2align 12\n.byte {','.join(map(str, data))},0\n" for data in bundles)
    return run("llvm-mc", "-triple=x86_64-linux-gnu", "-filetype=obj", "-o", "-", stdin=text)


def host_sections(sections: dict[str, bytes]) -> bytes:
    """Return an x86-64 object with some sections."""
    text = "".join(f'.section "{name}","a"\n.byte {",".join(map(str, data))}\n' for name, data in sections.items())
    return run("llvm-mc", "-triple=x86_64-linux-gnu", "-filetype=obj", "-o", "-", stdin=text)


def offload_binary(*images: tuple[str, bytes]) -> bytes:
    """Return LLVM's offload binaries, one after another, for pairs of a target id and an image."""
    with tempfile.TemporaryDirectory() as folder:
        options = []
        for index, (target, data) in enumerate(images):
            Path(folder, f"{index}.o").write_bytes(data)
            arch = f",arch={target}" if target else ""
            options.append(f"--image=file={folder}/{index}.o,triple=amdgcn-amd-amdhsa{arch},kind=openmp")
        run("llvm-offload-binary", "-o", f"{folder}/out", *options)
        return Path(folder, "out").read_bytes()


def kpack(objects: dict[tuple[str, str], bytes], scheme: str = "zstd-per-kernel") -> bytes:
    """Return a kpack archive, laid out as ROCm's packer does it, of code objects by key and target id."""
    table = {"format_version": 1, "gfx_arches": sorted({target for _, target in objects}), "toc": {}}
    body, blobs = struct.pack("<I", len(objects)) * (scheme != "none"), []
    for ordinal, ((key, target), data) in enumerate(objects.items()):
        table["toc"].setdefault(key, {})[target] = {"type": "hsaco", "ordinal": ordinal, "original_size": len(data)}
        blobs.append({"offset": 64 + len(body), "size": len(data)})
        frame = zstandard.compress(data)
        body += data if scheme == "none" else struct.pack("<I", len(frame)) + frame
    table["compression_scheme"] = scheme
    table |= {"blobs": blobs} if scheme == "none" else {"zstd_offset": 64, "zstd_size": len(body)}
    return struct.pack("<4sIQ48x", b"KPAK", 1, 64 + len(body)) + body + msgpack.packb(table)


def split_library(name: str, *search_paths: str) -> bytes:
    """Return a host file whose GPU code is in kpack archives."""
    reference = msgpack.packb({"kpack_search_paths": search_paths, "kernel_name": name})
    return host_sections({".hip_fatbin": bytes(64), ".rocm_kpack_ref": reference})


def archive(style: str, *members: bytes) -> bytes:
    """Return a static archive in `gnu` or `bsd` style."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"a_member_with_a_long_name_{index}.o") for index in range(len(members))]
        for path, data in zip(paths, members, strict=True):
            path.write_bytes(data)
        run("llvm-ar", f"--format={style}", "qcS", f"{folder}/out", *paths)
        return Path(folder, "out").read_bytes()
