"""Machine code that comes without a code object."""

import re
from pathlib import Path

from roc_cli.options import UsageError

MAX_RAW_SIZE = 1 << 28
_NUMBER = re.compile(r"(0x)?([0-9a-f]+)", re.IGNORECASE)


def parse_hex(text: str) -> bytes:
    """Return the bytes of words as llvm-objdump prints them, or of bytes as llvm-mc does."""
    data = b"".join(map(_parse_number, re.findall(r"[^\s,\[\]]+", text)))
    if not data:
        raise UsageError('--hex is empty: give words such as "BF800000"')
    return data


def _parse_number(token: str) -> bytes:
    if match := _NUMBER.fullmatch(token):
        prefix, digits = match.groups()
        if len(digits) <= 2:
            return bytes([int(digits, 16)])
        # With 0x, more than a word could be one wide number, whose words come in the opposite order.
        if len(digits) == 8 or (len(digits) % 8 == 0 and not prefix):
            return b"".join(bytes.fromhex(digits[start : start + 8])[::-1] for start in range(0, len(digits), 8))
    raise UsageError(f"--hex: {token[:40]!r} is neither a word of 8 hexadecimal digits nor a byte of 2")


def read_raw(path: Path) -> bytes:
    """Return a file of bare machine code."""
    with path.open("rb") as file:
        data = file.read(MAX_RAW_SIZE + 1)
    if len(data) > MAX_RAW_SIZE:
        raise UsageError(f"{path}: longer than the limit of {MAX_RAW_SIZE >> 20} MiB for --raw")
    return data
