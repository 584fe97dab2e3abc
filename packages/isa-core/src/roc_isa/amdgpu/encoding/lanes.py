"""Slots for the modifiers that move data between lanes: DPP and `ds_swizzle_b32`."""

from __future__ import annotations

from roc_isa.amdgpu.encoding import names
from roc_isa.amdgpu.encoding.modifiers import Modifier
from roc_isa.amdgpu.encoding.statement import Mismatch, Statement
from roc_isa.amdgpu.encoding.symbolic import opens
from roc_isa.amdgpu.generation import Quirk
from roc_isa.errors import InvalidInstruction

_SWIZZLES = ("QUAD_PERM", "BITMASK_PERM", "SWAP", "REVERSE", "BROADCAST", "FFT", "ROTATE")
# The DPP controls that only some generations have, for naming one in an error.
_OPTIONAL_CONTROLS = {0x130: "wave_shl", 0x134: "wave_rol", 0x138: "wave_shr", 0x13C: "wave_ror"}
_OPTIONAL_CONTROLS |= dict.fromkeys((0x142, 0x143), "row_bcast") | dict.fromkeys(range(0x160, 0x170), "row_xmask")
_OPTIONAL_CONTROLS |= dict.fromkeys(range(0x150, 0x160), "row_share or row_newbcast")


def _spell(value: int, count: int, bits: int) -> str:
    return ",".join(str(value >> bits * lane & (1 << bits) - 1) for lane in range(count))


def _read_lanes(statement: Statement, count: int, bits: int) -> int:
    position = statement.tokens.position
    lanes = statement.integers(count - 1, "lane")
    if len(lanes) != count:
        raise Mismatch(f"expected {count} lanes", position, certain=True)
    return sum(lane << bits * place for place, lane in enumerate(lanes))


class DppControl(Modifier, kind="dpp_control"):
    """Which lane each lane of a DPP16 instruction reads."""

    required = True

    def prepare(self) -> None:
        processor = self.processor
        rows = {"row_shl": 0x100, "row_shr": 0x110, "row_ror": 0x120}
        self._texts = {base + count: f"{name}:{count}" for name, base in rows.items() for count in range(1, 16)}
        self._texts |= {0x140: "row_mirror", 0x141: "row_half_mirror"}
        self._texts |= processor.generation.dpp_controls
        self._only_shares = "double" in self.settings and processor.has("dpp-64bit")
        self._numbers = names.inverse(self._texts)
        self.keywords = ("quad_perm", *{text.partition(":")[0] for text in self._texts.values()})

    def text(self, word: int) -> str:
        value = self.field.get(word)
        if (self._only_shares and value >> 4 != 0x15) or (value >= 0x100 and value not in self._texts):
            lacking = value not in self._texts and _OPTIONAL_CONTROLS.get(value)
            reason = f": {self.processor.arch.name} has no {lacking}" if lacking else ""
            raise InvalidInstruction(f"dpp_ctrl {value:#x} is reserved{reason}")
        return f" quad_perm:[{_spell(value, 4, 2)}]" if value < 0x100 else f" {self._texts[value]}"

    def read(self, statement: Statement, keyword: str) -> int:
        position = statement.tokens.position - 1
        if keyword not in self._numbers:
            statement.tokens.expect(":")
            keyword += "" if keyword == "quad_perm" else f":{statement.integer(0, 31, keyword)}"
        value = _read_lanes(statement, 4, 2) if keyword == "quad_perm" else self._numbers.get(keyword)
        if value is None:
            raise Mismatch(f"there is no {keyword}", position, certain=True)
        if self._only_shares and value >> 4 != 0x15:
            raise Mismatch(f"a 64-bit operation takes only {self._texts[0x150][:-2]}", position, certain=True)
        return value


class BoundControl(Modifier, kind="bound_control"):
    """Whether a lane with no source reads 0."""

    def text(self, word: int) -> str:
        return " bound_ctrl:1" if word else ""

    def read_value(self, statement: Statement) -> int:
        return statement.integer(0, 1, self.role) or Quirk.OLD_BOUND_CONTROL in self.processor.quirks


class Dpp8(Modifier, kind="dpp8"):
    """The lane, of its group of eight, that each lane reads."""

    required = True

    def text(self, word: int) -> str:
        return f" dpp8:[{_spell(self.field.get(word), 8, 3)}]"

    def read_value(self, statement: Statement) -> int:
        return _read_lanes(statement, 8, 3)


class Dpp8Fetch(Modifier, kind="dpp8_fetch"):
    """Whether inactive lanes are read. Of the two source codes that announce DPP8, the second says so."""

    is_tentative = True

    def prepare(self) -> None:
        self.default = self.field.put(1)

    def text(self, word: int) -> str:
        if self.field.get(word) not in (1, 2):
            raise InvalidInstruction("the source code is reserved")
        return " fi:1" if self.field.get(word) == 2 else ""

    def modifiers(self, word: int) -> dict[str, int]:
        return {"fi": self.field.get(word) - 1}

    def read_value(self, statement: Statement) -> int:
        return statement.integer(0, 1, "fi") + 1


class Swizzle(Modifier, kind="swizzle"):
    """The offset of `ds_swizzle_b32`, which holds its pattern."""

    def text(self, word: int) -> str:
        value = self.field.get(word)
        if value >= 0xE000:
            pattern = f"FFT,{value & 31}"
        elif value >= 0xC000:
            pattern = f"ROTATE,{value >> 10 & 1},{value >> 5 & 31}"
        elif value >= 0x8100:
            return f" offset:{value}"
        elif value >= 0x8000:
            pattern = f"QUAD_PERM,{_spell(value, 4, 2)}"
        else:
            pattern = _masks_text(value & 31, value >> 5 & 31, value >> 10)
        return f" offset:swizzle({pattern})" if value else ""

    def read_value(self, statement: Statement) -> int:
        if not opens(statement, "swizzle"):
            return super().read_value(statement)
        value = _read_pattern(statement, _SWIZZLES[statement.named(names.numbered(_SWIZZLES), "swizzle")])
        statement.tokens.expect(")")
        return value


def _masks_text(keep: int, set_: int, invert: int) -> str:
    """A lane reads lane `(lane & keep | set_) ^ invert`."""
    if (keep, set_) == (31, 0) and invert.bit_count() == 1:
        return f"SWAP,{invert}"
    if (keep, set_) == (31, 0) and invert and (invert + 1).bit_count() == 1:
        return f"REVERSE,{invert + 1}"
    group = 32 - keep
    if group > 1 and group.bit_count() == 1 and set_ < group and not invert:
        return f"BROADCAST,{group},{set_}"
    for_zero, for_one = set_ ^ invert, (keep | set_) ^ invert
    letters = ("0pi1"[2 * (for_zero >> bit & 1) + (for_one >> bit & 1)] for bit in reversed(range(5)))
    return f'BITMASK_PERM,"{"".join(letters)}"'


def _read_pattern(statement: Statement, mode: str) -> int:
    tokens = statement.tokens

    def argument(low: int, high: int, power_of_two: bool = False) -> int:
        tokens.expect(",")
        position = tokens.position
        value = statement.integer(low, high, "the argument")
        if power_of_two and value.bit_count() != 1:
            raise Mismatch("the size of a group is a power of two", position, certain=True)
        return value

    if mode == "QUAD_PERM":
        return 0x8000 | sum(argument(0, 3) << 2 * lane for lane in range(4))
    if mode == "FFT":
        return 0xE000 | argument(0, 31)
    if mode == "ROTATE":
        return 0xC000 | argument(0, 1) << 10 | argument(0, 31) << 5
    if mode == "SWAP":
        return 31 | argument(1, 16, power_of_two=True) << 10
    if mode == "REVERSE":
        return 31 | argument(2, 32, power_of_two=True) - 1 << 10
    if mode == "BROADCAST":
        group = argument(2, 32, power_of_two=True)
        return 32 - group | argument(0, group - 1) << 5
    tokens.expect(",")
    position, letters = tokens.position, tokens.string()
    meanings = {ord("0"): 0, ord("1"): 1 << 5, ord("p"): 1, ord("i"): 1 | 1 << 10}
    if len(letters) != 5 or not meanings.keys() >= set(letters):
        raise Mismatch("a mask is five of the letters 0, 1, p and i", position, certain=True)
    return sum(meanings[letter] << bit for bit, letter in enumerate(reversed(letters)))
