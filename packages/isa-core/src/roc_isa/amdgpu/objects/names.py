"""C++ names as people read them."""

from __future__ import annotations


def demangle(name: str) -> str:
    """Return the C++ declaration that a symbol stands for, or the symbol itself if it isn't mangled."""
    if not name.startswith("_Z"):
        return name
    import pycxxfilt

    try:
        return pycxxfilt.demangle(name) or name
    except ValueError:
        return name
