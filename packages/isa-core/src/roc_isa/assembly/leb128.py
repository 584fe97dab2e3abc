"""The variable-length integers of DWARF."""


def leb128(value: int, signed: bool = False, size: int = 1) -> bytes:
    """Encode a 64-bit value in `size` bytes at least."""
    if not signed:
        value %= 2**64
    bits = (value if value >= 0 else ~value).bit_length() + signed
    last = max((bits + 6) // 7, size) - 1
    return bytes(value >> 7 * index & 0x7F | (index < last) << 7 for index in range(last + 1))
