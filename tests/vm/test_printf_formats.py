"""The formatter behind device printf, against the C library's."""

import ctypes
import math
import platform
import random
import struct

import pytest

from roc_vm import KernelFault
from roc_vm.device.printf import expand_buffer, expand_message


def padded(text: bytes) -> bytes:
    return text + bytes(8 - len(text) % 8)


def random_case(rng: random.Random) -> tuple[bytes, list[int | float | bytes]]:
    kind = rng.choice("diouxXfFeEgGaAcsp")
    flags = "".join(flag for flag in ("-" if kind in "csp" else "-+ #0") if rng.random() < 0.25)
    width, precision = rng.choice(["", "", "1", "7", "24", "*"]), rng.choice(["", "", ".", ".0", ".3", ".15", ".*"])
    if width == "*":  # Some versions of glibc put zeros after the number when the width is negative.
        flags = flags.replace("0", "")
    length = rng.choice(["", "hh", "h", "l", "ll", "z"]) if kind in "diouxX" else ""
    spec = f"<%{flags}{width}{precision * (kind not in 'cp')}{length}{kind}%%>"
    value: int | float | bytes
    if kind == "s":
        value = b"eight by eight by eight"[: rng.randrange(24)]
    elif kind in "fFeEgGaA":
        value = rng.choice(
            [0.0, -0.0, 1.5, 2.5, -math.inf, math.nan, 5e-324, rng.gauss(0, 1) * 10 ** rng.randint(-9, 20)]
        )
    else:
        value = (
            rng.randint(33, 126) if kind == "c" else rng.choice([0, 1, 2**64 - 1, rng.getrandbits(rng.randint(1, 64))])
        )
    return spec.encode(), [*(rng.randint(-12, 12) % 2**64 for _ in range(spec.count("*"))), value]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="compares with glibc")
def test_random_conversions_print_as_glibc_does():
    snprintf, rng, output = ctypes.CDLL(None).snprintf, random.Random(7), ctypes.create_string_buffer(512)
    c_types = {int: ctypes.c_uint64, float: ctypes.c_double, bytes: ctypes.c_char_p}
    layouts = {int: struct.Struct("<Q").pack, float: struct.Struct("<d").pack, bytes: padded}
    for _ in range(6000):
        spec, args = random_case(rng)
        snprintf(output, ctypes.c_size_t(512), spec, *[c_types[type(arg)](arg) for arg in args])
        assert expand_message(padded(spec) + b"".join(layouts[type(arg)](arg) for arg in args)) == output.value, (
            spec,
            args,
        )


def test_output_stops_where_the_arguments_do():
    assert expand_message(padded(b"%d and %s!") + struct.pack("<q", -4)) == b"-4 and "


def test_an_enormous_width_is_refused():
    with pytest.raises(KernelFault, match="width"):
        expand_message(padded(b"%" + b"9" * 5000 + b"d") + bytes(8))


@pytest.mark.parametrize("formats", [["0:0:1,%d %s %f"], ["1:2:4:3:%v4hlf %*s", "2:1:6:%e"], ["nonsense"], []])
def test_noise_in_the_buffer_is_printed_or_refused(formats):
    rng, refused = random.Random(1), 0
    for _ in range(500):
        words = [rng.choice([0, 1, 2, 50, 64, 0x73256425, rng.getrandbits(32)]) for _ in range(rng.randrange(1, 12))]
        try:
            assert sum(map(len, expand_buffer(struct.pack(f"<{len(words)}I", *words), formats))) < 1 << 20
        except KernelFault:
            refused += 1
    assert refused
