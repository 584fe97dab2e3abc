"""The assembler in Triton's wheel, which is newer than LLVM 22."""

import contextlib
import re

from triton.backends.amd.compiler import assemble_amdgcn

_SEPARATOR = "s_nop 0x7abc"
_SEPARATOR_BYTES = bytes.fromhex("bc7a80bf")


def errors_in(lines, decoder, capfd):
    """Return the error of each line that has one, by its index. LLVM prints them, and `capfd` catches them."""
    with contextlib.suppress(RuntimeError):
        _assemble("".join(f"{line}\n" for line in lines), decoder)
    return {int(line) - 1: text for line, text in re.findall(r":(\d+):\d+: error: (.*)", capfd.readouterr().err)}


def assemble_each(lines, decoder, capfd):
    """Return the bytes of each line that LLVM takes, for a decoder's processor and wave size."""
    errors = errors_in(lines, decoder, capfd)
    accepted = "".join(f"{line}\n{_SEPARATOR}\n" for index, line in enumerate(lines) if index not in errors)
    code = iter(_assemble(f"{_SEPARATOR}\n{accepted}", decoder).split(_SEPARATOR_BYTES)[1:])
    return [None if index in errors else next(code) for index in range(len(lines))]


def _assemble(text, decoder):
    return assemble_amdgcn(text, decoder.arch.name, f"+wavefrontsize{decoder.wave_size},+real-true16")
