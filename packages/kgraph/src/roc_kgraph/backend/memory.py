"""Instructions for loads, stores and exchanges."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roc_kgraph.backend.entry import Entry
from roc_kgraph.backend.program import File, Kind, Line, Register, Source
from roc_kgraph.backend.selector import Selector
from roc_kgraph.errors import ResourceError
from roc_kgraph.expressions.datatypes import DataType, boolean, index, u32
from roc_kgraph.expressions.values import Value, linear
from roc_kgraph.graph.control import Runs
from roc_kgraph.graph.signature import MAX_TENSOR_BYTES

_LOADS = {1: "ubyte", 2: "ushort", 4: "dword", 8: "dwordx2", 16: "dwordx4"}
_STORES = {**_LOADS, 1: "byte", 2: "short"}
_LDS_OFFSET_LIMIT = 0xFFFF


@dataclass
class Place:
    """An Access, evaluated but for the element number."""

    offset: Value
    """In bytes."""
    bounds: list[Value]
    dtype: DataType

    @property
    def uniform(self) -> bool:
        """Whether it is the same in every lane, and so is what is loaded from it."""
        return self.offset.uniform and all(bound.uniform for bound in self.bounds)


class _BufferAddress(NamedTuple):
    """Where a run of elements is in a buffer: the sum of a VGPR, an SGPR and the instruction's own offset."""

    run: tuple[int, ...]
    lane: Value
    wave: Value
    constant: int


class _LDSAddress(NamedTuple):
    """Where a run of elements is in LDS: the sum of a VGPR and the instruction's own offset."""

    run: tuple[int, ...]
    base: Value
    constant: int
    in_bounds: Value


class Memory:
    """Global memory is reached through buffer resources: a lane that is out of bounds gets an offset past the end.

    A single element that is known to be in bounds needs only its pointer.
    """

    def __init__(self, selector: Selector, entry: Entry) -> None:
        self._selector = selector
        self._entry = entry
        self._values = selector.values
        self._conventions = selector.target.conventions
        self._allocations: dict[object, int] = {}
        self.lds_bytes = 0
        self.facts: list[Value] = []
        """Conditions that hold in every active lane."""

    def allocate(self, key: object, size: int) -> int:
        """Return the address of an allocation in LDS."""
        if key not in self._allocations:
            self._allocations[key] = self.lds_bytes + -self.lds_bytes % 16
            self.lds_bytes = self._allocations[key] + size
            target = self._selector.target
            if self.lds_bytes > target.abi.lds_bytes:
                raise ResourceError(
                    f"it needs {self.lds_bytes} bytes of LDS, and {target.arch.name} has {target.abi.lds_bytes}"
                )
        return self._allocations[key]

    def load(self, pointer: str, place: Place, runs: Runs) -> dict[int, Value]:
        """Return the elements of some runs, by number."""
        if self._is_plain(place, runs):
            register = self._selector.new(File.VGPR)
            self._global(f"global_load_{_LOADS[place.dtype.bytes]}", register, 1, pointer, place)
            return {0: self._selector.input(register, place.dtype, place.uniform)}
        loaded: dict[int, Value] = {}
        seen: dict[tuple[Value, Value, int, int], list[Value]] = {}
        for address in self._buffer_addresses(place, runs):
            size = len(address.run) * place.dtype.bytes
            key = address.lane, address.wave, address.constant, size
            if key not in seen:
                register = self._selector.new(File.VGPR, -(-size // 4))
                self._buffer(f"buffer_load_{_LOADS[size]}", [register], 1, pointer, address)
                seen[key] = self._unpack(register, place, len(address.run))
            loaded.update(zip(address.run, seen[key], strict=True))
        return loaded

    def store(self, pointer: str, place: Place, runs: Runs, elements: Sequence[Value]) -> None:
        if self._is_plain(place, runs):
            self._global(f"global_store_{_STORES[place.dtype.bytes]}", self.pack(elements), 0, pointer, place)
            return
        nowhere = self._values.constant(MAX_TENSOR_BYTES, u32)
        for address in self._buffer_addresses(place, runs):
            if address.lane is not nowhere:
                data = self.pack([elements[number] for number in address.run])
                opcode = f"buffer_store_{_STORES[len(address.run) * place.dtype.bytes]}"
                self._buffer(opcode, [data], 0, pointer, address)

    def load_lds(self, place: Place, runs: Runs) -> dict[int, Value]:
        selector, values = self._selector, self._values
        loaded: dict[int, Value] = {}
        for run, base, constant, inside in self._lds_addresses(place, runs):
            bits = len(run) * place.dtype.bits
            register = selector.new(File.VGPR, -(-bits // 32))
            address = selector.vgpr(values.make("where", index, inside, base, values.constant(0)))
            opcode = f"ds_read_{'b' if bits >= 32 else 'u'}{bits}"
            selector.emit(selector.instruction(opcode, "{0}, {1}" + _offset(constant), (register, address), 1))
            zero = values.constant(0, place.dtype)
            for number, element in zip(run, self._unpack(register, place, len(run)), strict=True):
                loaded[number] = values.make("where", place.dtype, inside, element, zero)
            selector.release()
        return loaded

    def store_lds(self, place: Place, runs: Runs, elements: Sequence[Value]) -> None:
        selector = self._selector
        for run, base, constant, inside in self._lds_addresses(place, runs):
            operands = selector.vgpr(base), self.pack([elements[number] for number in run])
            with self._only_where(inside):
                opcode = f"ds_write_b{len(run) * place.dtype.bits}"
                selector.emit(selector.instruction(opcode, "{0}, {1}" + _offset(constant), operands))
            selector.release()

    def copy_to_lds(self, pointer: str, source: Place, destination: Place, runs: Runs, workitem: Value) -> bool:
        """Load straight into LDS, and tell whether that is possible: the lanes must write one after the other."""
        selector, values = self._selector, self._values
        size = len(runs[0]) * source.dtype.bytes
        starts = dict(zip(runs, values.offsets(destination.offset, [run[0] for run in runs]), strict=True))
        in_line = all(values.combine([(base, 1), (workitem, -size)]).uniform for base, _ in starts.values())
        same = all(len(run) == len(runs[0]) for run in runs)
        if not (in_line and same and size in self._conventions.direct_to_lds_bytes) or destination.bounds:
            return False
        for address in self._buffer_addresses(source, runs, limit=0):
            base, constant = starts[address.run]
            move = selector.instruction("s_add_u32", f"m0, {{0}}, {constant}", [selector.sgpr(base)])
            self._buffer(f"buffer_load_{_LOADS[size]}", [], 0, pointer, address, move)
        return True

    def exchange(self, value: Value, partner: Value) -> Value:
        """Return the value that another lane of the wave has."""
        selector = self._selector
        register = selector.new(File.VGPR)
        operands = register, selector.vgpr(self._values.combine([(partner, 4)])), selector.vgpr(value)
        selector.emit(selector.instruction("ds_bpermute_b32", "{0}, {1}, {2}", operands, 1))
        return selector.input(register, value.dtype, False)

    def barrier(self, fence: bool = False) -> None:
        self._selector.emit(Line(self._conventions.barrier, kind=Kind.FENCE if fence else Kind.EFFECT))

    def pack(self, elements: Sequence[Value]) -> Register:
        """Return consecutive VGPRs that hold some elements."""
        each = 32 // elements[0].dtype.bits
        if each == 1 or len(elements) == 1:
            return self._selector.gather(elements)
        groups = (elements[start : start + each] for start in range(0, len(elements), each))
        return self._selector.gather([self._values.make("pack", u32, *group) for group in groups])

    def _unpack(self, register: Register, place: Place, count: int) -> list[Value]:
        selector, dtype = self._selector, place.dtype
        if dtype.bits == 32 or count == 1:
            return [selector.input(register.part(word), dtype, place.uniform) for word in range(count)]
        words = [selector.input(register.part(word), u32, place.uniform) for word in range(register.size)]
        return [
            self._values.node("extract", dtype, (word,), bit) for word in words for bit in range(0, 32, dtype.bits)
        ][:count]

    def _is_plain(self, place: Place, runs: Runs) -> bool:
        """Tell whether an access is one element that is surely in bounds, and so needs no buffer resource."""
        certain = all(bound is self._values.constant(1, boolean) for (bound,) in self._conditions(place, [0]))
        return certain and list(runs) == [(0,)] and not place.offset.per_element

    def _global(self, opcode: str, data: Register, results: int, pointer: str, place: Place) -> None:
        selector, offset = self._selector, place.offset
        scaled = self._conventions.scales_offsets and place.dtype.bytes > 1
        if scaled:
            terms, constant = linear(offset)
            offset = self._values.combine(
                [(atom, each // place.dtype.bytes) for atom, each in terms], constant // place.dtype.bytes
            )
        operands = [data, selector.vgpr(offset)] if results else [selector.vgpr(offset), data]
        fields = "{0}, {1}, {2}" + " scale_offset" * scaled
        selector.emit(selector.instruction(opcode, fields, [*operands, self._entry.register(pointer)], results))

    def _conditions(self, place: Place, elements: list[int]) -> list[list[Value]]:
        """Return each bound for some elements, first those that the elements share most."""
        bounds = [
            self._values.for_elements(bound, elements)
            for bound in place.bounds
            if not any(bound is fact for fact in self.facts)
        ]
        return sorted(bounds, key=lambda conditions: (max(each.depth for each in conditions), len(set(conditions))))

    def _buffer_addresses(self, place: Place, runs: Runs, limit: int | None = None) -> list[_BufferAddress]:
        """Split each offset into the parts for a VGPR, an SGPR and the instruction. None of them may be negative."""
        values, firsts = self._values, [run[0] for run in runs]
        bounds = self._conditions(place, firsts)
        terms, constant = linear(place.offset)
        scalar = (
            self._scalar_terms(terms, bounds, firsts) if all(each > 0 for _, each in terms) and constant >= 0 else None
        )
        wave = values.combine(scalar or [])
        lanes = values.offsets(values.combine([(place.offset, 1), (wave, -1)]), firsts)
        limit = self._conventions.buffer_offset_limit if limit is None else limit
        nowhere = values.constant(MAX_TENSOR_BYTES, u32)
        groups: dict[Value, list[_BufferAddress]] = {}
        for number, (shared, (lane, constant)) in enumerate(zip(values.for_elements(wave, firsts), lanes, strict=True)):
            held = constant % (limit + 1) if scalar is not None else 0
            lane = values.make(
                "bitcast", u32, values.combine([(lane, 1)], constant - held) if constant != held else lane
            )
            for conditions in bounds:
                lane = values.make("where", u32, conditions[number], lane, nowhere)
            groups.setdefault(shared, []).append(_BufferAddress(runs[number], lane, shared, held))
        return [address for group in groups.values() for address in group]

    def _scalar_terms(
        self, terms: list[tuple[Value, int]], bounds: list[list[Value]], elements: list[int]
    ) -> list[tuple[Value, int]]:
        """Choose the terms for the SGPR: those that a loop moves if the VGPR can then stay, or else the busiest."""
        depth = max(
            (each.depth for each in (*(atom for atom, _ in terms if not atom.uniform), *(each[0] for each in bounds))),
            default=0,
        )
        moving = [term for term in terms if term[0].uniform and term[0].depth > depth]
        stepping = [term for term in terms if term[0].uniform and term[0].per_element and term[0].op == "mul"]
        if moving or not stepping:
            return moving
        return [max(stepping, key=lambda term: len(set(self._values.for_elements(term[0], elements))))]

    def _buffer(
        self,
        opcode: str,
        data: list[Source],
        results: int,
        pointer: str,
        address: _BufferAddress,
        lds: Line | None = None,
    ) -> None:
        selector = self._selector
        wave = (
            self._conventions.no_buffer_offset
            if address.wave is self._values.constant(0)
            else selector.sgpr(address.wave)
        )
        operands = [*data, selector.vgpr(address.lane), self._entry.descriptor(pointer), wave]
        fields = ", ".join(f"{{{number}}}" for number in range(len(operands))) + " offen" + _offset(address.constant)
        selector.emit(
            *[lds] if lds else [], selector.instruction(opcode, fields + " lds" * bool(lds), operands, results)
        )
        selector.release()

    def _lds_addresses(self, place: Place, runs: Runs) -> Iterator[_LDSAddress]:
        values, firsts = self._values, [run[0] for run in runs]
        bounds = self._conditions(place, firsts)
        for number, (base, constant) in enumerate(values.offsets(place.offset, firsts)):
            held = constant & _LDS_OFFSET_LIMIT if constant >= 0 else 0
            inside = values.constant(1, boolean)
            for conditions in bounds:
                inside = values.make("and", boolean, inside, conditions[number])
            base = values.combine([(base, 1)], constant - held) if constant != held else base
            yield _LDSAddress(runs[number], base, held, inside)

    @contextlib.contextmanager
    def _only_where(self, condition: Value) -> Iterator[None]:
        selector = self._selector
        if condition is self._values.constant(1, boolean):
            yield
            return
        saved, wave = Register(File.SGPR, selector.mask_size), selector.target.wave_size
        selector.emit(Line(f"s_and_saveexec_b{wave} {{0}}, {{1}}", (saved, selector.source(condition)), 1, Kind.EFFECT))
        yield
        selector.emit(Line(f"s_mov_b{wave} {selector.exec}, {{0}}", (saved,), kind=Kind.EFFECT))


def _offset(constant: int) -> str:
    return f" offset:{constant}" if constant else ""
