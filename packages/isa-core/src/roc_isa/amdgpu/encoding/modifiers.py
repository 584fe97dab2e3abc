"""Slots for the modifiers that follow an instruction's operands."""

from __future__ import annotations

from roc_isa.amdgpu.encoding import names
from roc_isa.amdgpu.encoding.slot import Slot
from roc_isa.amdgpu.encoding.statement import Mismatch, Statement
from roc_isa.amdgpu.generation import DATA_FORMATS, NUMBER_FORMATS, Quirk
from roc_isa.errors import InvalidInstruction

_CHOICES = {
    "select": ("BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3", "WORD_0", "WORD_1", "DWORD"),
    "unused": ("UNUSED_PAD", "UNUSED_SEXT", "UNUSED_PRESERVE"),
    "scope": ("SCOPE_CU", "SCOPE_SE", "SCOPE_DEV", "SCOPE_SYS"),
    "matrix_format": ("MATRIX_FMT_FP8", "MATRIX_FMT_BF8", "MATRIX_FMT_FP6", "MATRIX_FMT_BF6", "MATRIX_FMT_FP4"),
    "matrix_scale": ("MATRIX_SCALE_ROW0", "MATRIX_SCALE_ROW1"),
    "matrix_scale_format": ("MATRIX_SCALE_FMT_E8", "MATRIX_SCALE_FMT_E5M3", "MATRIX_SCALE_FMT_E4M3"),
}
_DIMENSIONS = ("1D", "2D", "3D", "CUBE", "1D_ARRAY", "2D_ARRAY", "2D_MSAA", "2D_MSAA_ARRAY")
_HINTS = {
    "LOAD": ("RT", "NT", "HT", "LU", "NT_RT", "RT_NT", "NT_HT", ""),
    "STORE": ("RT", "NT", "HT", "WB", "NT_RT", "RT_NT", "NT_HT", "NT_WB"),
    "ATOMIC": ("RT", "RETURN", "NT", "NT_RETURN", "CASCADE_RT", "", "CASCADE_NT", ""),
}


class Modifier(Slot):
    """A keyword, and for most a colon and a value."""

    is_modifier = True

    def modifiers(self, word: int) -> dict[str, int]:
        return {self.role: self.field.get(word)}

    def parse(self, statement: Statement) -> None:
        position = statement.tokens.position
        self.put(statement, self.read(statement, statement.tokens.take().lower()), position)

    def read(self, statement: Statement, keyword: str) -> int:
        """Parse what follows the keyword, and return the field's value."""
        statement.tokens.expect(":")
        return self.read_value(statement)

    def read_value(self, statement: Statement) -> int:
        """Parse what follows the colon."""
        return statement.integer(0, self.field.values, self.role)


class Flag(Modifier, kind="flag"):
    """One bit. `noglc` clears what `glc` sets."""

    def prepare(self) -> None:
        self.keywords = (self.role, f"no{self.role}")

    def text(self, word: int) -> str:
        return f" {self.role}" if word else ""

    def read(self, statement: Statement, keyword: str) -> int:
        return keyword == self.role


class Word(Modifier, kind="word"):
    """A flag that is always set in this form."""

    required = True

    def text(self, word: int) -> str:
        return f" {self.role}"

    def modifiers(self, word: int) -> dict[str, int]:
        return {self.role: 1}

    def read(self, statement: Statement, keyword: str) -> int:
        return 0


class Integer(Modifier, kind="integer"):
    """A number."""

    def prepare(self) -> None:
        self.default = self.field.put(int(self.settings.get("default", 0)))
        self.keywords += ("inst_offset",) if self.role == "offset" else ()

    def _value(self, word: int) -> int:
        return self.field.get_signed(word) if "signed" in self.settings else self.field.get(word)

    def text(self, word: int) -> str:
        value = self._value(word)
        if "top_bit_clear" in self.settings and value >> self.field.width - 1:
            raise InvalidInstruction("a negative offset is reserved")
        if not value and "always" not in self.settings:
            return ""
        return f" {self.role}:{hex(value) if 'hexadecimal' in self.settings else value}"

    def modifiers(self, word: int) -> dict[str, int]:
        return {self.role: self._value(word)}

    def read_value(self, statement: Statement) -> int:
        is_signed, top_bit_clear = "signed" in self.settings, "top_bit_clear" in self.settings
        high = self.field.values >> (is_signed or top_bit_clear)
        return statement.integer(~high if is_signed and not top_bit_clear else 0, high, self.role)


class TruthTable(Modifier, kind="truth_table"):
    """The function that `v_bitop3` computes."""

    def text(self, word: int) -> str:
        value = self.field.get(word)
        return f" bitop3:{hex(value) if value > 10 else value}" if value else ""


class Choice(Modifier, kind="choice"):
    """One of some names. Those of SDWA are always shown, and default to the last."""

    def prepare(self) -> None:
        self._names = _CHOICES[self.settings["names"]]
        self._is_sdwa = self.settings["names"] in ("select", "unused")
        self.default = self.field.put(len(self._names) - 1) if self._is_sdwa else 0

    def text(self, word: int) -> str:
        value = self.field.get(word)
        if value >= len(self._names):
            raise InvalidInstruction(f"{self.role} {value} is reserved")
        return f" {self.role}:{self._names[value]}" if value or self._is_sdwa else ""

    def read_value(self, statement: Statement) -> int:
        return statement.named(names.numbered(self._names), self.role, len(self._names) - 1)


class BitList(Modifier, kind="bit_list"):
    """A bit for each source, and perhaps for the destination: `op_sel:[0,1,0]`."""

    def prepare(self) -> None:
        self._shown = [int(place) for place in self.settings["shows"]]
        self._usual = sum(1 << place for place in self._shown) if "ones" in self.settings else 0
        self.default = 0 if "unset" in self.settings else self.field.put(self._usual)

    def text(self, word: int) -> str:
        value = self.field.get(word)
        if value == self._usual:
            return ""
        return f" {self.keywords[0]}:[{','.join(str(value >> place & 1) for place in self._shown)}]"

    def read_value(self, statement: Statement) -> int:
        position = statement.tokens.position
        given = statement.integers(1, f"an entry of {self.keywords[0]}")
        value = sum(bit << place for bit, place in zip(given, self._shown, strict=False))
        surplus = any(given[len(self._shown) :]) and self.role != "op_sel_hi"
        if len(given) > 4 or surplus or (value & ~self.field.values and not self._usual):
            raise Mismatch(f"this instruction has no such {self.keywords[0]} bit", position, certain=True)
        return value

    def put(self, statement: Statement, value: int, position: int) -> None:
        # A 0 in op_sel leaves room for a `.h` to say otherwise.
        bits = self.field.put(value)
        statement.set(bits, self.mask if self.default else bits, position, "op_sel contradicts an operand's .l")


class OutputScale(Modifier, kind="omod"):
    """The factor of a floating-point result."""

    _TEXTS = ("", " mul:2", " mul:4", " div:2")

    def prepare(self) -> None:
        self.keywords = ("mul", "div")

    def text(self, word: int) -> str:
        return self._TEXTS[self.field.get(word)]

    def read(self, statement: Statement, keyword: str) -> int:
        statement.tokens.expect(":")
        position = statement.tokens.position
        factor = statement.integer(1, 4, keyword)
        if factor > 1 and f" {keyword}:{factor}" not in self._TEXTS:
            raise Mismatch("use mul:2, mul:4 or div:2", position, certain=True)
        return self._TEXTS.index(f" {keyword}:{factor}") if factor > 1 else 0


class Dimension(Modifier, kind="dimension"):
    """The shape of an image."""

    required = True

    def text(self, word: int) -> str:
        return f" dim:SQ_RSRC_IMG_{_DIMENSIONS[self.field.get(word)]}"

    def read_value(self, statement: Statement) -> int:
        long_names = names.numbered(f"SQ_RSRC_IMG_{name}" for name in _DIMENSIONS)
        return statement.named(long_names | names.numbered(_DIMENSIONS), "dim")


class TemporalHint(Modifier, kind="temporal_hint"):
    """How long data should stay in the caches. Some names depend on the scope."""

    def prepare(self) -> None:
        self._scope = self.add_field(self.settings["scope"])
        self._access = self.settings["access"]
        hints = list(enumerate(_HINTS[self._access]))
        hints += [(1, "RT_RETURN")] if self._access == "ATOMIC" else [(3, "BYPASS")]
        self._numbers = {f"TH_{self._access}_{name}": number for number, name in reversed(hints) if name}
        self._numbers |= {"TH_ATOMIC_0X4": 4, "TH_ATOMIC_0X6": 6} if self._access == "ATOMIC" else {}
        self._numbers |= {"TH_DEFAULT": 0, "TH_LOAD_RT": 0, "TH_STORE_RT": 0, "TH_ATOMIC_RT": 0}

    def _name(self, word: int) -> str:
        hint, scope = self.field.get(word), self._scope.get(word)
        name = _HINTS[self._access][hint]
        if self._access != "ATOMIC" and (hint, scope) == (3, 3):
            name = "BYPASS"
        if self._access == "ATOMIC" and hint >= 4 and scope < 2:
            name = hex(hint)
        return f"TH_{self._access}_{name}"

    def text(self, word: int) -> str:
        hint = self.field.get(word)
        if not _HINTS[self._access][hint]:
            raise InvalidInstruction(f"the temporal hint {hint} is reserved")
        return f" th:{self._name(word)}" if hint else ""

    def read_value(self, statement: Statement) -> int:
        position, written = statement.tokens.position, statement.tokens.peek().upper()
        hint = statement.named(self._numbers, f"{self._access.lower()} hint")
        if hint > self.field.values:
            raise Mismatch("a scalar load has no such temporal hint", position, certain=True)

        def check_scope(word: int) -> None:
            if written.endswith("BYPASS") != self._name(word).endswith("BYPASS"):
                raise Mismatch("with scope:SCOPE_SYS this hint is BYPASS, and only then", position, certain=True)

        statement.checks.append(check_scope)
        return hint


class BufferFormat(Modifier, kind="buffer_format"):
    """The format of a typed buffer access: a data format and a number format, or one code for both."""

    def prepare(self) -> None:
        is_split = Quirk.SPLIT_BUFFER_FORMATS in self.processor.quirks
        self._unified = [] if is_split else [(0, 0), *self.processor.generation.format_codes().values()]
        self.default = self.field.put(1)
        self._data = names.numbered(f"BUF_DATA_FORMAT_{name}" for name in DATA_FORMATS)
        self._numbers = names.numbered(f"BUF_NUM_FORMAT_{name}" for name in NUMBER_FORMATS)
        both = (f"BUF_FMT_{DATA_FORMATS[data]}_{NUMBER_FORMATS[number]}" for data, number in self._unified[1:])
        self._unified_names = ["BUF_FMT_INVALID", *both] if self._unified else []

    def text(self, word: int) -> str:
        value = self.field.get(word)
        if value == 1:
            return ""
        if self._unified:
            return f" format:[{self._unified_names[value]}]" if value < len(self._unified) else f" format:{value}"
        parts = [list(self._data)[value & 15]] * (value & 15 != 1) + [list(self._numbers)[value >> 4]] * (value > 15)
        return f" format:[{','.join(parts)}]"

    def read_value(self, statement: Statement) -> int:
        tokens = statement.tokens
        position = tokens.position
        if not tokens.accept("["):
            return super().read_value(statement)
        if tokens.peek().upper().startswith("BUF_FMT"):
            value = statement.named(names.numbered(self._unified_names), "format")
            tokens.expect("]")
            return value
        data, number = 1, 0
        for _ in range(2):
            if tokens.peek().upper().startswith("BUF_NUM"):
                number = statement.named(self._numbers, "format")
            else:
                data = statement.named(self._data, "format")
            if not tokens.accept(","):
                break
        tokens.expect("]")
        return self.combine(data, number, position)

    def combine(self, data: int, number: int, position: int) -> int:
        """Return the field's value for a data format and a number format."""
        if not self._unified:
            return data | number << 4
        if (data, number) not in self._unified:
            raise Mismatch("this processor has no such buffer format", position, certain=True)
        return self._unified.index((data, number))
