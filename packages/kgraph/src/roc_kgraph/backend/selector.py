"""Turns values into instructions, each once, in the outermost scope that pays."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from roc_kgraph.backend.expand import expand
from roc_kgraph.backend.operands import scalar_sources, vector_sources
from roc_kgraph.backend.program import AGPR, SGPR, VGPR, Kind, Line, Register, Source
from roc_kgraph.datatypes import DataType, boolean, f32, float_bits, index
from roc_kgraph.errors import GraphError
from roc_kgraph.patterns import Rule
from roc_kgraph.simplify import Simplifier
from roc_kgraph.target import Target
from roc_kgraph.values import INDEX_LIMIT, Value

_INLINE = {each % (1 << 32): str(each) for each in range(-16, 65)}
_INLINE |= {float_bits(sign * each, f32): str(sign * each) for each in (0.5, 1.0, 2.0, 4.0) for sign in (1, -1)}
_KEPT_MASKS = 8
_VECTOR, _SCALAR, _SCALAR_MASK, _SCALAR_CHOICE, _SAME = range(5)

Plan = tuple[int, Any, Sequence[Value]]
"""A way to compute a value, its rule, and the values that it needs."""


@dataclass(eq=False)
class Scope:
    """The body of the kernel, of a loop or of a conditional. What is computed in it is forgotten at its end."""

    hoist: bool = False
    """Whether what it doesn't change is computed before it."""
    lines: list[Line] = field(default_factory=list)
    known: list[tuple[dict[Value, Any], Value]] = field(default_factory=list)


class Selector:
    """Emits the instructions of one kernel.

    A frugal one hoists nothing, and computes again what it could have kept, to save registers.
    """

    def __init__(self, target: Target, frugal: bool) -> None:
        self.target = target
        self.frugal = frugal
        self.values = Simplifier()
        self.scopes = [Scope()]
        self.mask_size = target.wave_size // 32
        self._registers: dict[Value, Source] = {}
        self._copies: dict[str, dict[Value, Register]] = {VGPR: {}, SGPR: {}}
        self._pinned: dict[Value, bool] = {}
        self._recent: deque[Value] = deque()
        self._fresh: dict[Register, Scope] = {}
        self._inputs = 0

    @contextlib.contextmanager
    def scope(self, *, hoist: bool = False) -> Iterator[list[Line]]:
        """Collect lines apart. The caller emits them, after what was hoisted out of them."""
        scope = Scope(hoist)
        self.scopes.append(scope)
        yield scope.lines
        self.scopes.pop()
        for table, value in scope.known:
            table.pop(value, None)

    def emit(self, *lines: Line) -> None:
        self.scopes[-1].lines += lines

    def instruction(
        self, opcode: str, fields: str, operands: Sequence[Source], results: int = 0, **options: Any
    ) -> Line:
        """Return a line that has an opcode in this processor's spelling."""
        kind = options.pop("kind", Kind.PURE if results else Kind.EFFECT)
        return Line(f"{self.target.decoder.mnemonic(opcode)} {fields}", operands, results, kind, **options)

    def new(self, file: str, size: int = 1, scope: Scope | None = None) -> Register:
        """Return a register that is written once."""
        register = Register(file, size)
        if file is VGPR:
            self._fresh[register] = scope or self.scopes[-1]
        return register

    def input(
        self, register: Register, dtype: DataType, uniform: bool, high: int = INDEX_LIMIT, depth: int = -1
    ) -> Value:
        """Return a new value that stands for what is in a register."""
        self._inputs += 1
        depth %= len(self.scopes)
        value = self.values.leaf("input", dtype, self._inputs, uniform, depth, high)
        if value.op == "input":
            self._registers[value] = register
        return value

    def keep(self, value: Value) -> None:
        """Compute a value here, and hold it for as long as it is used."""
        if value.op != "constant":
            self.source(value)
            self._remember(self._pinned, value, True, self.scopes[-1])

    def release(self) -> None:
        """Forget values that are cheap to compute again. Lane masks would soon fill the SGPRs."""
        while len(self._recent) > (0 if self.frugal else _KEPT_MASKS):
            value = self._recent.popleft()
            if value not in self._pinned and value.op != "input":
                self._registers.pop(value, None)
            for copies in self._copies.values():
                copies.pop(value, None)

    def source(self, value: Value, into: Register | None = None) -> Source:
        """Return where a value is, after computing it if need be, if possible in the variable `into`."""
        registers = self._registers
        if value in registers:
            return registers[value]
        stack: list[tuple[Value, Plan | None, Register | None]] = [(value, None, into)]
        while stack:
            top, plan, into = stack.pop()
            if top in registers:
                continue
            if top.op == "constant":
                registers[top] = str(-top.detail) if top.dtype is boolean else _INLINE.get(top.detail, hex(top.detail))
            elif plan is None:
                plan = self._plan(top, top.uniform and (into is None or into.file is SGPR))
                stack.append((top, plan, into))
                stack += [
                    (each, None, into if plan[0] == _SAME else None)
                    for each in reversed(plan[2])
                    if each not in registers
                ]
            elif plan[0] not in (_VECTOR, _SAME) and not all(map(self.is_scalar, plan[2])):
                plan = self._plan(top, False)
                stack += [(top, plan, into), *((each, None, None) for each in plan[2])]
            elif into is not None:
                # A variable will change, so it is no place to find the value later.
                if plan[0] == _SAME:
                    return registers[plan[2][0]]
                return self._emit(top, plan, into, self.scopes[-1])
            else:
                scope = self._scope_for(top)
                found = registers[plan[2][0]] if plan[0] == _SAME else self._emit(top, plan, None, scope)
                self._remember(registers, top, found, scope)
        return registers[value]

    def vgpr(self, value: Value) -> Register:
        return self._in_file(value, VGPR)

    def sgpr(self, value: Value) -> Register:
        """Return an SGPR that holds a uniform value, or the first active lane's."""
        return self._in_file(value, SGPR)

    def assign(self, register: Register, value: Value) -> None:
        """Put a value in a variable."""
        direct = register.file is not AGPR and (self.frugal or self._scope_for(value) is self.scopes[-1])
        source = self.source(value, register if direct else None)
        if source is not register:
            if register.file is AGPR and source not in _INLINE.values():
                source = self.vgpr(value)
            self.emit(self.move(register, source))

    def gather(self, words: Sequence[Value]) -> Register:
        """Return a range of VGPRs that holds some values. Where it can, it makes their registers parts of it."""
        if len(words) == 1:
            return self.vgpr(words[0])
        sources, alignment = [self.source(word) for word in words], self.target.machine.tuple_alignment
        if (there := _range_of(sources)) and there.file is VGPR and there.offset % alignment == 0:
            if there.parent:
                self._fresh.pop(there.parent, None)
            return there
        whole, number = Register(VGPR, len(words)), 0
        while number < len(words):
            source = sources[number]
            root = (source.parent or source) if isinstance(source, Register) else None
            parts = sources[number : number + root.size] if root else []
            if (
                root
                and self._fresh.get(root) is self.scopes[-1]
                and _range_of(parts) is root
                and number % min(root.size, alignment) == 0
            ):
                del self._fresh[root]
                for part in dict.fromkeys([root, *parts]):
                    assert isinstance(part, Register)
                    part.parent, part.offset = whole, number + part.offset
                number += root.size
            else:
                self.emit(self.move(whole.part(number), source))
                number += 1
        return whole

    def move(self, register: Register, source: Source, kind: Kind = Kind.PURE) -> Line:
        source_file = source.file if isinstance(source, Register) else SGPR
        if register.file is SGPR:
            opcode = f"s_mov_b{32 * register.size}" if source_file is SGPR else "v_readfirstlane_b32"
        elif register.file is AGPR:
            opcode = "v_accvgpr_write_b32"
        else:
            opcode = "v_accvgpr_read_b32" if source_file is AGPR else "v_mov_b32"
        return self.instruction(opcode, "{0}, {1}", (register, source), 1, kind=kind)

    def test(self, condition: Value) -> Register:
        """Set SCC to whether a condition holds in any active lane."""
        scc = Register.special("scc")
        found = self.target.conditions.match(condition) if condition.uniform else None
        rule, operands = found if found and all(map(self.is_scalar, found[1])) else (None, [condition])
        self.emit(self._compare(rule, operands, scc))
        return scc

    @property
    def exec(self) -> str:
        return "exec" if self.mask_size == 2 else "exec_lo"

    def is_scalar(self, value: Value) -> bool:
        """Compute a value, and tell whether it is a constant or in an SGPR. A uniform one may be in a VGPR too."""
        source = self.source(value)
        return isinstance(source, str) or source.file is SGPR

    def _scope_for(self, value: Value) -> Scope:
        """Return the scope around the outermost loop that doesn't change a value, or else the current one."""
        scopes = self.scopes
        if not self.frugal:
            for depth in range(value.depth + 1, len(scopes)):
                if scopes[depth].hoist:
                    return scopes[depth - 1]
        return scopes[-1]

    def _remember(self, table: dict[Value, Any], value: Value, found: Any, scope: Scope) -> None:
        table[value] = found
        scope.known.append((table, value))
        if self.frugal or value.dtype is boolean:
            self._recent.append(value)

    def _in_file(self, value: Value, file: str) -> Register:
        source = self.source(value)
        if isinstance(source, Register) and source.file is file:
            return source
        copies = self._copies[file]
        if value not in copies:
            scope = self._scope_for(value)
            copy = self.new(file, self.mask_size if value.dtype is boolean else 1, scope)
            scope.lines.append(self.move(copy, source))
            self._remember(copies, value, copy, scope)
        return copies[value]

    def _plan(self, value: Value, scalar: bool) -> Plan:
        target = self.target
        if value.op in ("bitcast", "opaque"):
            return _SAME, None, value.args
        if scalar:
            if value.op == "where" and value.dtype is not boolean:
                rule, operands = target.conditions.match(value.args[0]) or (None, [value.args[0]])
                return _SCALAR_CHOICE, rule, (*operands, *value.args[1:])
            if found := (target.conditions if value.dtype is boolean else target.scalar).match(value, self._registers):
                return _SCALAR_MASK if value.dtype is boolean else _SCALAR, *found
        if found := target.vector.match(value, self._registers):
            return _VECTOR, *found
        simpler = expand(self.values, value)
        if simpler is None:
            what = (
                f"convert {value.args[0].dtype} to {value.dtype}"
                if value.op == "convert"
                else f"do `{value.op}` on {value.dtype}"
            )
            raise GraphError(f"the compiler can't {what} on {target.arch.name}")
        return _SAME, None, (simpler,)

    def _emit(self, value: Value, plan: Plan, into: Register | None, scope: Scope) -> Register:
        way, rule, operands = plan
        mask = value.dtype is boolean
        file = VGPR if way == _VECTOR and not mask else SGPR
        result = into if into and into.file is file else self.new(file, self.mask_size if mask else 1, scope)
        if way == _VECTOR:
            scratch = [Register(VGPR) for _ in range(rule.scratch)]
            sources = vector_sources(self, rule, operands)
            scope.lines.append(Line(rule.text, [result, *scratch, *sources], 1 + len(scratch), apart="\n" in rule.text))
        elif way == _SCALAR:
            scope.lines.append(Line(rule.text, [result, *scalar_sources(self, operands)], 1))
        else:
            scc, count = Register.special("scc"), len(rule.operands) if rule else 1
            choices = scalar_sources(self, operands[count:]) or ["-1", "0"]
            scope.lines.append(self._compare(rule, operands[:count], scc))
            scope.lines.append(
                self.instruction(f"s_cselect_b{32 * result.size}", "{0}, {1}, {2}", [result, *choices, scc], 1)
            )
        return result

    def _compare(self, rule: Rule | None, operands: Sequence[Value], scc: Register) -> Line:
        """Set SCC by a scalar comparison, or without one by whether a mask has an active lane."""
        if rule is None:
            registers = (Register(SGPR, self.mask_size), scc, self.source(operands[0]))
            return self.instruction(f"s_and_b{self.target.wave_size}", f"{{0}}, {self.exec}, {{2}}", registers, 2)
        fields = [f"{{{number + 1}}}" for number in range(len(operands))]
        return Line(rule.text.format(*fields), [scc, *scalar_sources(self, operands)], 1)

    def opaque(self, value: Value) -> Value:
        """Return an index that the simplifier treats as one term."""
        if value.op != "sum":
            return value
        return self.values.node("opaque", index, (value,), None, value.high)


def _range_of(sources: Sequence[Source]) -> Register | None:
    """Return the range that some registers make up, if they are neighbours in one."""
    first = sources[0]
    if not isinstance(first, Register):
        return None
    root = first.parent or first
    places = [(each.parent or each, each.offset) for each in sources if isinstance(each, Register)]
    in_line = places == [(root, first.offset + number) for number in range(len(sources))]
    return root.part(first.offset, len(sources)) if in_line else None
