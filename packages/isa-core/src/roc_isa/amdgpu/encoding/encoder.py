"""Turns a line of assembly into bytes, by trying each form of its mnemonic in turn."""

from __future__ import annotations

import re
from typing import NamedTuple

from roc_isa.amdgpu.encoding.form import Form
from roc_isa.amdgpu.encoding.memo import Memo
from roc_isa.amdgpu.encoding.modifiers import BufferFormat
from roc_isa.amdgpu.encoding.rules import Rule, check_pair, rules_for
from roc_isa.amdgpu.encoding.slot import Slot
from roc_isa.amdgpu.encoding.statement import Mismatch, Names, Statement
from roc_isa.amdgpu.encoding.table import Table
from roc_isa.assembly.expressions import Scope
from roc_isa.assembly.fixups import Encoded
from roc_isa.assembly.lexer import StatementError, Tokens, quote, suggest

_SUFFIX = re.compile(r"(.*?)(_e32|_e64|_dpp|_sdwa|_e64_dpp|)")


class _Plan(NamedTuple):
    """How to read one form."""

    form: Form
    operands: list[Slot]
    keywords: dict[str, Slot]
    required: list[Slot]
    base: int
    """Its bits when no modifier is written."""
    rules: list[Rule]


def _plan(form: Form, operands: list[Slot]) -> _Plan:
    base = form.value
    for slot in form.modifiers:
        base = base & ~slot.field.mask | slot.default
    keywords = {keyword: slot for slot in form.modifiers for keyword in slot.keywords}
    return _Plan(form, operands, keywords, [slot for slot in form.modifiers if slot.required], base, rules_for(form))


def _has_suffix(form: Form, suffix: str) -> bool:
    """A suffix names an encoding, even where an opcode has only one and so is printed without it."""
    is_wide = form.encoding in ("VOP3", "VOP3P", "VINTERP")
    if "DPP" in form.flags or "SDWA" in form.flags:
        return suffix in (("_sdwa",) if "SDWA" in form.flags else ("_dpp", "_e64_dpp") if is_wide else ("_dpp",))
    return suffix == ("_e64" if is_wide else "_e32")


class Encoder:
    """Assembles the instructions of a table."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._names = Names(table.processor)
        self._plans = Memo(self._plans_for)

    def _plans_for(self, written: str) -> list[_Plan]:
        table = self._table
        name, suffix = _SUFFIX.fullmatch(written.lower()).groups()  # type: ignore[union-attr]
        rows = table.rows.get(table.aliases.get(name, name), ())
        forms = [form for row in rows for form in table.forms_of(row) if not suffix or _has_suffix(form, suffix)]
        plans = [_plan(form, form.operands) for form in forms]
        terse = [(form, [slot for slot in form.operands if "optional" not in slot.settings]) for form in forms]
        return plans + [_plan(form, operands) for form, operands in terse if operands != form.operands]

    def encode(self, tokens: Tokens, scope: Scope) -> Encoded:
        """Encode a whole statement."""
        start = tokens.position
        plans = self._lookup(tokens)
        statement = Statement(tokens, scope, self._names)
        if plans[0].form.encoding == "VOPD":
            return self._encode_pair(statement, plans)
        failures = []
        for plan in plans:
            statement.restart(start + 1, plan.form.least_size == plan.form.size + 8)
            try:
                word = self._read(statement, plan, "")
                return word.to_bytes(plan.form.size + statement.literal_size, "little"), statement.fixups
            except Mismatch as mismatch:
                failures.append((_detached(mismatch), tokens.position))
        raise _best_error(tokens, failures)

    def _lookup(self, tokens: Tokens) -> list[_Plan]:
        written = tokens.peek()
        if plans := self._plans[written]:
            return plans
        table = self._table
        name, suffix = _SUFFIX.fullmatch(written.lower()).groups()  # type: ignore[union-attr]
        processor = table.processor.arch.name
        if name in table.rows or name in table.aliases:
            raise tokens.error(f"on {processor}, {name} has no {suffix} encoding")
        renamed = [row.mnemonic for rows in table.rows.values() for row in rows if row.opcode == name]
        hint = f" (did you mean {renamed[0]}?)" if renamed else suggest(name, table.rows)
        raise tokens.error(f"{processor} has no instruction {quote(written)}{hint}")

    def _encode_pair(self, statement: Statement, firsts: list[_Plan]) -> Encoded:
        tokens = statement.tokens
        start = tokens.position
        if "::" not in tokens.items[start:]:
            raise tokens.error("a dual-issue instruction needs '::' and a second one", len(tokens.items))
        tokens.position = middle = tokens.items.index("::", start) + 1
        seconds = {plan.form.format: plan for plan in self._lookup(tokens)}
        failures = [(Mismatch("these two can't be issued together, in this order", middle), start)]
        for first in firsts:
            if ".x" not in first.form.format or not (second := seconds.get(first.form.format.replace(".x", ".y"))):
                continue
            statement.restart(start + 1)
            try:
                word = self._read(statement, first, "::")
                values, statement.values, tokens.position = statement.values, {}, middle + 1
                word |= self._read(statement, second, "")
                check_pair(statement, first.form, values, second.form)
                return word.to_bytes(first.form.size + statement.literal_size, "little"), statement.fixups
            except Mismatch as mismatch:
                failures.append((_detached(mismatch), tokens.position))
        raise _best_error(tokens, failures)

    def _read(self, statement: Statement, plan: _Plan, end: str) -> int:
        """Parse the operands and modifiers up to the token `end`, check them, and return the instruction's bits."""
        tokens, positions, form = statement.tokens, statement.positions, plan.form
        items = tokens.items
        is_first = True
        for slot in plan.operands:
            if items[tokens.position] == "," and not is_first:
                tokens.position += 1
            if slot.role == "soffset" and "format" in plan.keywords:
                _read_old_format(statement, plan.keywords["format"])
            positions[slot.role] = tokens.position
            slot.parse(statement)
            is_first = False
        if items[tokens.position] != end:
            self._read_modifiers(statement, plan, end)
        for slot in plan.required:
            if slot.role not in positions:
                raise Mismatch(f"expected {slot.keywords[0]}", tokens.position)
        for check in statement.checks:
            check(plan.base & ~statement.defined | statement.word)
        word = plan.base & ~statement.defined | statement.word
        if word & form.mask != form.match:
            raise Mismatch(_RETURNS if "atomic" in form.flags else "these operands have no encoding", tokens.position)
        for rule in plan.rules:
            rule(statement, form, word)
        return word

    def _read_modifiers(self, statement: Statement, plan: _Plan, end: str) -> None:
        tokens = statement.tokens
        while tokens.peek() != end:
            tokens.accept(",")
            keyword = tokens.peek().lower()
            slot = plan.keywords.get(keyword)
            if slot is None:
                if not keyword[:1].isalpha() or keyword in self._names.known or tokens.peek(1) == "[":
                    raise statement.mismatch("a modifier or the end of the instruction")
                message = f"this instruction has no modifier {quote(keyword)}"
                raise Mismatch(message, tokens.position, known=plan.keywords)
            if slot.role in statement.positions:
                raise Mismatch(f"{slot.role} is given twice", tokens.position, certain=True)
            statement.positions[slot.role] = tokens.position
            slot.parse(statement)


_RETURNS = "an atomic has a result exactly when it has glc, sc0 or th:TH_ATOMIC_RETURN"


def _read_old_format(statement: Statement, slot: Slot) -> None:
    """Older code has a typed buffer's format before the offset register: `dfmt:4, nfmt:2,` or `format:22,`."""
    assert isinstance(slot, BufferFormat)
    tokens, given = statement.tokens, {}
    position = tokens.position
    while (keyword := tokens.peek()) in ("dfmt", "nfmt", "format") and tokens.peek(1) == ":":
        tokens.position += 2
        given[keyword] = statement.integer(0, {"dfmt": 15, "nfmt": 7, "format": 127}[keyword], keyword)
        tokens.accept(",")
    if given:
        statement.positions["format"] = position
        value = (
            given["format"] if "format" in given else slot.combine(given.get("dfmt", 1), given.get("nfmt", 0), position)
        )
        slot.put(statement, value, position)


def _detached(mismatch: Mismatch) -> Mismatch:
    """Kept with its traceback, an exception would tie all the callers' frames into a cycle."""
    mismatch.__context__ = None
    return mismatch.with_traceback(None)


def _best_error(tokens: Tokens, failures: list[tuple[Mismatch, int]]) -> StatementError:
    """The form that understood the most knows best what is wrong. Of those, the longer encodings allow more."""
    import difflib

    mismatch, _ = max(failures, key=lambda failure: (failure[0].certain, failure[1], failure[0].position))
    spellings = {name.lower(): name for name in mismatch.known}
    near = difflib.get_close_matches(tokens.items[mismatch.position][:80].lower(), spellings, n=1) if spellings else []
    return tokens.error(
        mismatch.message + (f" (did you mean {spellings[near[0]]}?)" if near else ""), mismatch.position
    )
