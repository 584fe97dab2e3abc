"""Slots for immediates that have a syntax of their own: wait counts, hardware registers and messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from roc_isa.amdgpu.encoding import names
from roc_isa.amdgpu.encoding.field import Field, field
from roc_isa.amdgpu.encoding.immediates import Immediate
from roc_isa.amdgpu.encoding.statement import Mismatch, Statement
from roc_isa.amdgpu.generation import Pieces
from roc_isa.assembly.lexer import quote
from roc_isa.errors import InvalidInstruction

_DEPENDENCIES = (
    "NO_DEP VALU_DEP_1 VALU_DEP_2 VALU_DEP_3 VALU_DEP_4 TRANS32_DEP_1 TRANS32_DEP_2 TRANS32_DEP_3 "
    "FMA_ACCUM_CYCLE_1 SALU_CYCLE_1 SALU_CYCLE_2 SALU_CYCLE_3"
)
_DELAYS = {
    "instid0": (field("0:4"), _DEPENDENCIES.split()),
    "instskip": (field("4:3"), ["SAME", "NEXT", "SKIP_1", "SKIP_2", "SKIP_3", "SKIP_4"]),
    "instid1": (field("7:4"), _DEPENDENCIES.split()),
}
_INDEXED = ("SRC0", "SRC1", "SRC2", "DST")
_VERSIONS = {0: "UC_VERSION_GFX7", 4: "UC_VERSION_GFX10", 6: "UC_VERSION_GFX11", 9: "UC_VERSION_GFX12"}
_VERSION_BITS = {0x2000: "UC_VERSION_W64_BIT", 0x4000: "UC_VERSION_W32_BIT", 0x8000: "UC_VERSION_MDP_BIT"}


def _calls(statement: Statement, known: list[str]) -> Iterator[str]:
    """Yield each name of `a(...) b(...) & c(...)`, with the cursor at its argument."""
    tokens, seen = statement.tokens, set()
    while tokens.peek():
        name = tokens.peek().lower()
        if name in seen and not name.endswith("cnt"):
            raise Mismatch(f"{name} is given twice", tokens.position, certain=True)
        seen.add(name)
        if name not in known:
            raise Mismatch(f"unknown counter {quote(name)}", tokens.position, certain=True, known=known)
        tokens.take()
        tokens.expect("(")
        yield name
        tokens.expect(")")
        if tokens.peek() in ("&", ",", "|") and tokens.peek(1):
            tokens.take()


def _is_call(statement: Statement) -> bool:
    tokens = statement.tokens
    return tokens.peek()[:1].isalpha() and tokens.peek(1) == "(" and tokens.peek() not in statement.scope.functions


def opens(statement: Statement, function: str) -> bool:
    """Take `function(`, if that comes next."""
    tokens = statement.tokens
    if tokens.peek().lower() != function or tokens.peek(1) != "(":
        return False
    tokens.position += 2
    return True


def _fields(counts: Mapping[str, Pieces], prefix: str = "") -> dict[str, Field]:
    spelt = {name: ",".join(f"{first}:{width}" for first, width in pieces) for name, pieces in counts.items()}
    return {prefix + name: field(text) for name, text in spelt.items()}


class _Counters(Immediate):
    """Several counts to wait for. One with all its bits set waits for nothing, and is left out."""

    counters: dict[str, Field]

    def text(self, word: int) -> str:
        counts = {name: counter.get(word) for name, counter in self.counters.items()}
        waited = {name: count for name, count in counts.items() if count != self.counters[name].values}
        return " ".join(f"{name}({count})" for name, count in (waited or counts).items())

    def read(self, statement: Statement) -> int:
        if not _is_call(statement):
            return self.number(statement)
        value = sum(counter.mask for counter in self.counters.values())
        for name in _calls(statement, [*self.counters, *(f"{name}_sat" for name in self.counters)]):
            counter = self.counters[name.removesuffix("_sat")]
            count = statement.integer(0, 1 << 63 if name.endswith("_sat") else counter.values, name)
            value = value & ~counter.mask | counter.put(min(count, counter.values))
        return value


class WaitCount(_Counters, kind="waitcnt"):
    """The operand of `s_waitcnt`."""

    def prepare(self) -> None:
        self.counters = _fields(self.processor.generation.wait_counts)


class DependencyCount(_Counters, kind="depctr"):
    """The operand of `s_waitcnt_depctr` and `s_wait_alu`."""

    def prepare(self) -> None:
        self.counters = _fields(self.processor.generation.dependency_counts, prefix="depctr_")

    def text(self, word: int) -> str:
        is_symbolic = not word & ~sum(counter.mask for counter in self.counters.values())
        return super().text(word) if is_symbolic else hex(word)


class Delay(Immediate, kind="delay"):
    """The operand of `s_delay_alu`."""

    def text(self, word: int) -> str:
        values = [(name, part.get(word), known) for name, (part, known) in _DELAYS.items() if part.get(word)]
        if any(value >= len(known) for _, value, known in values):
            return hex(word)
        return " | ".join(f"{name}({known[value]})" for name, value, known in values) or "0"

    def read(self, statement: Statement) -> int:
        if not _is_call(statement):
            return self.number(statement)
        value = 0
        for name in _calls(statement, list(_DELAYS)):
            part, known = _DELAYS[name]
            value |= part.put(statement.named(names.numbered(known), name))
        return value


class HardwareRegister(Immediate, kind="hwreg"):
    """Some bits of a hardware register: `hwreg(HW_REG_MODE, 0, 4)`."""

    def prepare(self) -> None:
        rows = [(f"HW_REG_{name}", number) for name, number in self.processor.generation.hardware_registers.items()]
        self._names = {number: name for name, number in reversed(rows)}
        self._numbers = {spelling: number for name, number in rows for spelling in (name, name.replace("WAVE_", ""))}

    def text(self, word: int) -> str:
        number, offset, size = word & 63, word >> 6 & 31, (word >> 11) + 1
        part = "" if (offset, size) == (0, 32) else f", {offset}, {size}"
        return f"hwreg({self._names.get(number, number)}{part})"

    def read(self, statement: Statement) -> int:
        tokens = statement.tokens
        parts = {"id": 0, "offset": 0, "size": 32}
        if opens(statement, "hwreg"):
            parts["id"] = self._part(statement, "id")
            for name in ("offset", "size") if tokens.peek() == "," else ():
                tokens.expect(",")
                parts[name] = self._part(statement, name)
            tokens.expect(")")
        elif tokens.peek() == "{":
            while tokens.take() != "}":
                name = list(parts)[statement.named(names.numbered(parts), "field")]
                tokens.expect(":")
                parts[name] = self._part(statement, name)
                if tokens.peek() not in (",", "}"):
                    raise tokens.unexpected("',' or '}'")
        else:
            return self.number(statement)
        return parts["id"] | parts["offset"] << 6 | parts["size"] - 1 << 11

    def _part(self, statement: Statement, name: str) -> int:
        if name == "id":
            return statement.named(self._numbers, "hardware register", 63)
        return statement.integer(0, 31, name) if name == "offset" else statement.integer(1, 32, name)


class Message(Immediate, kind="sendmsg"):
    """A message, with its operation and stream: `sendmsg(MSG_GS, GS_OP_EMIT, 0)`."""

    def prepare(self) -> None:
        generation = self.processor.generation
        self._names = {number: f"MSG_{name}" for name, number in generation.messages.items()}
        self._has_operations = generation.message_bits == 4

    def _operations(self, message: int) -> dict[int, str]:
        return names.MESSAGE_OPERATIONS.get(message, {}) if self._has_operations or message == 15 else {}

    def _symbolic(self, message: int, operation: int, stream: int) -> str | None:
        operations = self._operations(message)
        has_stream = operations.get(operation, "").startswith("GS") and operation != 0
        if message not in self._names or operation not in (operations or (0,)) or (stream and not has_stream):
            return None
        return ", ".join(
            [self._names[message], *[operations.get(operation, "")] * bool(operations), *[str(stream)] * has_stream]
        )

    def text(self, word: int) -> str:
        value = self.field.get(word)
        parts = (value & 15, value >> 4 & 7, value >> 8 & 3) if self._has_operations else (value & 255, 0, 0)
        if symbolic := self._symbolic(*parts):
            return f"sendmsg({symbolic})"
        return f"sendmsg{parts}" if parts[0] | parts[1] << 4 | parts[2] << 8 == value else str(value)

    def read(self, statement: Statement) -> int:
        if not opens(statement, "sendmsg"):
            return self.number(statement)
        tokens = statement.tokens
        position = tokens.position
        is_symbolic = tokens.peek().upper() in self._names.values()
        message = statement.named(names.inverse(self._names), "message", 15 if self._has_operations else 255)
        operations = names.inverse(names.MESSAGE_OPERATIONS.get(15 if message == 15 else 3, {}))
        operation = statement.named(operations, "operation", 7) if tokens.accept(",") else 0
        stream = statement.integer(0, 3, "stream") if tokens.accept(",") else 0
        tokens.expect(")")
        if is_symbolic and not self._symbolic(message, operation, stream):
            raise Mismatch("the message doesn't take this operation or stream", position, certain=True)
        return message | operation << 4 | stream << 8


class IndexMode(Immediate, kind="gpr_index"):
    """The operands that GPR indexing applies to: `gpr_idx(SRC0,DST)`."""

    def text(self, word: int) -> str:
        value = self.field.get(word)
        if value > 15:
            raise InvalidInstruction(f"the mode {value:#x} is reserved")
        return f"gpr_idx({','.join(name for bit, name in enumerate(_INDEXED) if value >> bit & 1)})"

    def read(self, statement: Statement) -> int:
        if not opens(statement, "gpr_idx"):
            return statement.integer(0, 15, "the mode")
        value = 0
        while not statement.tokens.accept(")"):
            if value:
                statement.tokens.expect(",")
            value |= 1 << statement.named(names.numbered(_INDEXED), "operand")
        return value


class Version(Immediate, kind="version"):
    """The operand of `s_version`."""

    def text(self, word: int) -> str:
        if word & 0x1F00:
            return hex(word)
        parts = [
            _VERSIONS.get(word & 255, str(word & 255)),
            *(name for bit, name in _VERSION_BITS.items() if word & bit),
        ]
        text = "|".join(parts[:2])
        for part in parts[2:]:
            text = f"({text})|{part}"
        return text

    def read(self, statement: Statement) -> int:
        items, values = statement.tokens.items, names.inverse(_VERSIONS | _VERSION_BITS)
        items[:] = [str(values.get(token, token)) for token in items]
        return self.number(statement)
