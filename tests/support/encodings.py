"""Random instances of every form, and llvm-mc's opinion of them."""

from __future__ import annotations

import os
import random
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import roc_isa
from roc_isa.amdgpu.encoding.form import Form, pair
from roc_isa.amdgpu.encoding.processor import AGPR, VGPR
from roc_isa.amdgpu.encoding.registers import Register
from roc_isa.assembly.expressions import Scope
from roc_isa.assembly.lexer import Tokens

LLVM_MC = "llvm-mc-22"
FAMILIES = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1010", "gfx1030", "gfx1100", "gfx1150", "gfx1200", "gfx1250")

_LITERALS = (0, 5, 64, 65, 0xFFFF, 0xFFF0, 0x3C00, 0x3F80, 0x3F800000, 0x3FF00000, 0x3C003C00, 0xFFFFFFFF, 0x80000000)
_QUIET = {**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"}
_SEPARATOR = "s_nop 0x7abc"
_SEPARATOR_BYTES = bytes.fromhex("bc7a80bf")


def words(*values: int) -> bytes:
    """Return the bytes of some 32-bit words."""
    return b"".join(value.to_bytes(4, "little") for value in values)


def all_forms(decoder: roc_isa.Decoder, rng: random.Random) -> Iterator[Form]:
    """Yield every form. Each half of a dual-issue instruction gets a random partner."""
    table = decoder._codec.table
    forms = [form for rows in table.rows.values() for row in rows for form in table.forms_of(row)]
    halves = [form for form in forms if form.encoding == "VOPD"]
    yield from (form for form in forms if form.encoding != "VOPD")
    for half in halves:
        other = half.format.translate(str.maketrans("xy", "yx"))
        partner = rng.choice([form for form in halves if form.format == other])
        yield pair(half, partner) if ".x" in half.format else pair(partner, half)


def random_instance(form: Form, rng: random.Random) -> bytes:
    """Return a form with random operands and modifiers. Most are legal one by one; a few are any bits at all."""
    word = form.value
    for slot in form.slots:
        bits = rng.getrandbits(8 * form.size) & slot.mask
        if slot.is_modifier:
            is_often_illegal = slot.role in ("nv", "scale_offset")
            if rng.random() < (0.75 if is_often_illegal else 0.5) and not slot.required:
                bits = slot.default
            elif slot.settings.get("names") in ("select", "unused"):  # LLVM crashes on the reserved value
                bits = slot.field.put(rng.randrange(slot.field.values))
            elif slot.role == "th" and rng.random() < 0.8:  # Mostly a hint that every kind of access has.
                bits = slot.field.put(rng.choice((0, 1, 2, 3, 4, 6)))
            elif slot.role == "dpp_ctrl":
                bits = slot.field.put(rng.choice((rng.randrange(256), rng.randrange(256, 0x170), 0x153)))
            word = word & ~slot.field.mask | bits & slot.field.mask
        elif isinstance(slot, Register) and not slot.hidden:
            signs = bits & ~slot.field.mask if rng.random() < 0.4 and "by" not in slot.settings else 0
            code = _random_code(slot, rng) ^ int(slot.settings.get("flip", 0))
            word |= signs | (slot.field.put(code) if rng.random() < 0.93 else bits & slot.field.mask)
        elif not slot.hidden:
            word |= (
                bits if rng.random() < 0.6 else bits & rng.getrandbits(8 * form.size) & rng.getrandbits(8 * form.size)
            )
    word = word & ~form.mask | form.match
    literal = rng.choice((rng.choice(_LITERALS), rng.getrandbits(16), rng.getrandbits(32), rng.getrandbits(64)))
    size = max([form.least_size, *(size for mask, value, size in form.literals if word & mask == value)])
    return (word | literal << 8 * form.size).to_bytes(32, "little")[:size]


def _random_code(slot: Register, rng: random.Random) -> int:
    file = rng.choice(slot.accepts.replace("v", "vvvvv").replace("d", ""))
    if file in "va":
        return (VGPR if file == "v" else AGPR) + rng.randrange(0, 224, 2 if slot.width > 1 else 1)
    if file == "s":
        return rng.randrange(0, 88, min(slot.width + 1 & ~1, 4)) if rng.random() < 0.7 else rng.randrange(100, 128)
    if file == "l":
        return rng.choice((255, 255, 254))
    return rng.choice((rng.randrange(128, 209), rng.randrange(240, 249), rng.randrange(228, 255)))


@dataclass(frozen=True)
class LlvmMc:
    """llvm-mc for one processor and wave size."""

    processor: str
    wave_size: int
    true16: bool = True

    def _run(self, option: str, text: str) -> tuple[str, set[int]]:
        major = roc_isa.get_architecture(self.processor).version[0]
        features = [f"+wavefrontsize{self.wave_size}", *["-+"[self.true16] + "real-true16"] * (major >= 11)]
        command = [
            LLVM_MC,
            "-triple=amdgcn-amd-amdhsa",
            f"-mcpu={self.processor}",
            f"-mattr={','.join(features)}",
            option,
        ]
        result = subprocess.run(
            command, input=text, capture_output=True, text=True, errors="replace", env=_QUIET, timeout=300
        )
        refused = re.findall(r"^<stdin>:(\d+):\d+: (?:error|warning: invalid)", result.stderr, re.MULTILINE)
        return result.stdout if result.returncode in (0, 1) else "", {int(line) // 2 for line in refused}

    def _each(self, option: str, lines: Sequence[str], separator: str) -> list[list[str]]:
        """Return the output lines for each input line. One that crashes LLVM has none."""
        output, refused = self._run(option, "".join(f"{line}\n{separator}\n" for line in lines))
        blocks = re.split(rf"^\t{_SEPARATOR}\b.*\n", output, flags=re.MULTILINE)[:-1]
        if len(blocks) == len(lines):
            blocks = ["" if number in refused else block for number, block in enumerate(blocks)]
            return [[line for line in block.splitlines() if line.strip()[:1] not in ("", ".")] for block in blocks]
        if len(lines) == 1:
            return [[]]
        step = -(-len(lines) // 8)
        return [
            out for at in range(0, len(lines), step) for out in self._each(option, lines[at : at + step], separator)
        ]

    def disassemble(self, encodings: Sequence[bytes]) -> list[str | None]:
        """Return the text of each encoding that LLVM takes for exactly one instruction, without its comments."""

        def spell(data: bytes) -> str:
            return "[" + " ".join(map(hex, data)) + "]"

        blocks = self._each("--disassemble", [spell(data) for data in encodings], spell(_SEPARATOR_BYTES))
        return [re.sub(r"/\*.*?\*/|;.*", "", block[0]).strip() if len(block) == 1 else None for block in blocks]

    def assemble(self, lines: Sequence[str]) -> list[bytes | None]:
        """Return the bytes of each line that LLVM takes."""
        blocks = self._each("--show-encoding", lines, _SEPARATOR)
        found = [re.search(r"encoding: \[([0-9a-fx,]+)\]", "".join(block)) for block in blocks]
        return [match and bytes(int(byte, 16) for byte in match[1].split(",")) for match in found]


def squeeze(text: str | None) -> str | None:
    """Drop white space."""
    return text and "".join(text.split())


def try_disassemble(decoder: roc_isa.Decoder, data: bytes) -> str | None:
    """Return roc's text for some bytes that it takes for exactly one instruction."""
    try:
        instruction = decoder.decode(data)
    except roc_isa.InvalidInstruction:
        return None
    return instruction.disassemble() if instruction.size == len(data) else None


def try_assemble(decoder: roc_isa.Decoder, line: str) -> bytes | str:
    """Return roc's bytes for a line, or its error."""
    try:
        data, fixups = decoder.encode(Tokens(line), Scope())
    except roc_isa.AssemblyError as error:
        return str(error)
    return "it names a symbol" if fixups else data
