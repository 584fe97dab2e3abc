"""C's printf, over the arguments as a kernel lays them out in memory. Nothing that the kernel wrote is trusted."""

from __future__ import annotations

import contextlib
import math
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence

from roc_vm.errors import KernelFault

MAX_FIELD_WIDTH = 1 << 16

_CONVERSION = re.compile(
    rb"%(?P<flags>[-+ #0']*)(?P<width>\*|\d*)(?:\.(?P<precision>\*|\d*))?"
    rb"(?:v(?P<count>2|3|4|8|16))?(?P<length>hh|hl|ll|[hlLjzt]|)(?P<kind>[diouxXfFeEgGaAcspn%])"
)
_INTEGER_BITS = {b"hh": 8, b"h": 16, b"hl": 32, b"": 32}
_FLOAT_CODES = {2: "<e", 4: "<f", 8: "<d"}

Take = Callable[[bool], bytes]
"""Returns the next argument, given whether it is a string. It raises StopIteration after the last."""


def expand(template: bytes, take: Take) -> bytes:
    """Return a format's output, up to the first conversion that has no argument left."""
    parts, position = [], 0
    with contextlib.suppress(StopIteration):
        for conversion in _CONVERSION.finditer(template):
            parts.append(template[position : conversion.start()])
            parts.append(b"%" if conversion["kind"] == b"%" else _convert(conversion, take))
            position = conversion.end()
        parts.append(template[position:])
    return b"".join(parts)


def _amount(text: bytes, take: Take) -> int:
    amount = int.from_bytes(take(False)[:4], "little", signed=True) if text == b"*" else int(text.lstrip(b"0")[:9] or 0)
    if abs(amount) > MAX_FIELD_WIDTH:
        raise KernelFault(f"printf: a width or precision is above {MAX_FIELD_WIDTH}")
    return amount


def _convert(conversion: re.Match[bytes], take: Take) -> bytes:
    kind, width = conversion["kind"].decode(), _amount(conversion["width"], take)
    flags = conversion["flags"].decode() + "-" * (width < 0)
    precision = -1 if conversion["precision"] is None else _amount(conversion["precision"], take)
    data, count = take(kind == "s"), int(conversion["count"] or 1)
    size = len(data) // (4 if count == 3 else count)  # OpenCL prints vectors too, and pads one of three to four.

    def field(element: bytes) -> bytes:
        prefix, body, may_fill = _parts(element, kind, conversion["length"], flags, precision)
        if "-" in flags:
            return (prefix + body).ljust(abs(width))
        if "0" in flags and may_fill:
            return prefix + body.rjust(width - len(prefix), b"0")
        return (prefix + body).rjust(width)

    return b"" if kind == "n" else b",".join(field(data[index * size :][:size]) for index in range(count))


def _parts(data: bytes, kind: str, length: bytes, flags: str, precision: int) -> tuple[bytes, bytes, bool]:
    """Return a field's sign and base, its digits or text, and whether zeros may pad it."""
    if kind in "sc":
        text = data[:1] if kind == "c" else data.partition(b"\0")[0][: precision if precision >= 0 else None]
        return b"", text, False
    plus = "+" if "+" in flags else " " if " " in flags else ""
    if kind in "fFeEgGaA":
        if len(data) not in _FLOAT_CODES:
            raise KernelFault(f"printf: %{kind} is given {len(data)} bytes")
        (number,) = struct.unpack(_FLOAT_CODES[len(data)], data)
        prefix = ("-" if math.copysign(1, number) < 0 else plus) + "0x" * (kind in "aA" and math.isfinite(number))
        body, may_fill = _float_digits(abs(number), kind.lower(), "#" in flags, precision), math.isfinite(number)
    else:
        bits = 64 if kind == "p" else _INTEGER_BITS.get(length, 64)
        value = int.from_bytes(data[: bits // 8], "little", signed=kind in "di")
        if kind == "p" and not value:
            return b"", b"(nil)", False
        body = format(abs(value), {"o": "o", "x": "x", "X": "x", "p": "x"}.get(kind, "d")).lstrip("0")
        body = body.rjust(max(1 if precision < 0 else precision, (len(body) + 1) * (kind == "o" and "#" in flags)), "0")
        has_base = kind == "p" or (kind in "xX" and "#" in flags and value != 0)
        prefix, may_fill = ("-" if value < 0 else plus * (kind in "di")) + "0x" * has_base, precision < 0
    case = str.upper if kind.isupper() else str.lower
    return case(prefix).encode(), case(body).encode(), may_fill


def _float_digits(number: float, kind: str, keeps_point: bool, precision: int) -> str:
    if kind != "a" or not math.isfinite(number):
        return format(number, f"{'#' * keeps_point}.{6 if precision < 0 else precision}{kind.replace('a', 'f')}")
    mantissa, exponent = number.hex()[2:].split("p")
    whole, _, fraction = mantissa.partition(".")
    if 0 <= precision < len(fraction):
        rounded = round(int(whole + fraction, 16) / 16 ** (len(fraction) - precision))
        digits = f"{rounded:0{precision + 1}x}"
        whole, fraction = digits[0], digits[1:]
    fraction = fraction.rstrip("0").ljust(precision, "0")
    return f"{whole}{'.' * bool(fraction or keeps_point)}{fraction}p{exponent}"


def padded_arguments(data: bytes) -> Take:
    """Read HIP's layout, in which each argument takes a multiple of eight bytes."""
    position = 0

    def take(is_string: bool) -> bytes:
        nonlocal position
        if position >= len(data):
            raise StopIteration
        start, end = position, data.find(b"\0", position) if is_string else position
        position = len(data) if end < 0 else (end | 7) + 1
        return data[start:position]

    return take


def expand_message(data: bytes) -> bytes:
    """Return the output of a format that is followed by its arguments."""
    take = padded_arguments(data or b"\0")
    return expand(take(True).partition(b"\0")[0], take)


def expand_buffer(data: bytes, formats: Sequence[str]) -> Iterator[bytes]:
    """Yield the output of each record in a printf buffer, given the code object's `amdhsa.printf` metadata."""
    try:
        yield from (_hip_records if any(entry.startswith("0:0:") for entry in formats) else _opencl_records)(
            data, formats
        )
    except (LookupError, ValueError, struct.error):
        raise KernelFault("printf: the buffer holds a record that the code object's formats don't describe") from None


def _hip_records(data: bytes, formats: Iterable[str]) -> Iterator[bytes]:
    """A record has its size, then its format or the hash of that, and then the arguments."""
    templates = {int(key, 16): text.encode() for key, _, text in (entry[4:].partition(",") for entry in formats)}
    position = 0
    while position < len(data):
        (control,) = struct.unpack_from("<I", data, position)
        if control >> 2 < 12:
            raise ValueError("the record is too short")
        record = data[position + 4 : position + (control >> 2)]
        position += control >> 2
        if control & 2:
            yield expand(templates[int.from_bytes(record[:8], "little")], padded_arguments(record[8:]))
        else:
            yield expand_message(record)


_ESCAPES = {"\\a": "\a", "\\b": "\b", "\\f": "\f", "\\n": "\n", "\\r": "\r", "\\v": "\v", "\\72": ":"}


def _opencl_records(data: bytes, formats: Iterable[str]) -> Iterator[bytes]:
    """A record has the number of its format, which gives the sizes of the arguments that follow."""
    layouts = {}
    for entry in formats:
        number, _, *sizes, text = entry.split(":")
        template = re.sub(r"\\([abfnrv]|72)", lambda escape: _ESCAPES[escape[0]], text)
        layouts[int(number)] = template.encode(), struct.Struct("4x" + "".join(f"{int(size)}s" for size in sizes))
    position = 0
    while position < len(data):
        template_bytes, layout = layouts[int.from_bytes(data[position : position + 4], "little")]
        yield expand(template_bytes, _each_of(layout.unpack_from(data, position)))
        position += layout.size


def _each_of(arguments: Iterable[bytes]) -> Take:
    remaining = iter(arguments)
    return lambda _: next(remaining)
