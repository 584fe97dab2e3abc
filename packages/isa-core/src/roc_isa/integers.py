"""Python integers read as fixed-width ones."""


def signed(value: int, width: int) -> int:
    """Return the low bits of a value as a two's complement number."""
    sign = 1 << width - 1
    return (value & sign - 1) - (value & sign)
