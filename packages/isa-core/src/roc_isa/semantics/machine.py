"""The wave that a definition acts on. Acting on it records a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from roc_isa.architecture import Architecture
from roc_isa.semantics.build import FALSE, TRUE, Scope, const, effect, make, results
from roc_isa.semantics.functions import ballot, join, minimum, split, trace_subroutine, uniform
from roc_isa.semantics.ir import (
    FILE_SIZES,
    UNLIMITED,
    Access,
    Fault,
    File,
    Node,
    Register,
    Space,
    Stop,
    Subroutine,
    in_order,
    next_serial,
)
from roc_isa.semantics.registers import ITEM_ID, GroupSlot, Slot
from roc_isa.semantics.values import U32, U64, Bool, V, Value, select

if TYPE_CHECKING:
    from roc_isa.instruction import Instruction
    from roc_isa.operand import Operand

_SCALAR, _VECTOR, _MODE = File.SCALAR, File.VECTOR, Slot.MODE  # Looking a member up in its enumeration is slow.


@dataclass(frozen=True)
class Address:
    """Where each active lane's access goes: `base + offset`. Keep what is uniform in `base`; engines are quicker so."""

    space: Space
    base: U64 | int
    offset: U32 | U64
    active: Bool
    pitch: U32 | int = 4
    """The distance between a lane's consecutive dwords; more than 4 where lanes are interleaved, as in scratch."""

    room: U32 | int = UNLIMITED
    """How many bytes each lane may move. A dword that ends past them reads as zero and is not written."""

    in_buffer: bool = False
    """Whether `room` is what a buffer descriptor's range check leaves. A launch may ask for a fault there instead."""


@dataclass(frozen=True)
class Exit:
    """How a trace ends: where the wave goes if `when` holds. If not, it goes on to the next instruction."""

    when: Node
    target: int | Node
    """An offset from the origin, or a node that computes an address."""

    stop: Stop = Stop.JUMP


class Traced(NamedTuple):
    """One instruction of a trace."""

    offset: int
    size: int
    serial: int
    """The nodes that were made for it have higher serial numbers."""


class MustComeFirst(Exception):
    """The instruction picks registers at run time, so earlier writes of the same trace can't be forwarded to it."""


class Machine(Scope):
    """A wave's registers, memory and control flow, as seen by one instruction after another.

    Reads give the state from before the current instruction: its writes take effect together, when it ends.
    """

    def __init__(self, arch: Architecture, lanes: int, mode: int = 0) -> None:
        super().__init__(lanes)
        self.arch = arch
        self.offset = self.next_offset = 0
        """Where the current and the next instruction are, from the origin."""
        self.traced: list[Traced] = []
        self.mode = mode
        """The MODE register. A trace ends where that stops being known."""
        self.fast_matrix = False
        """Whether matrix instructions may sum f32 results as a chain of FMAs, and not as the hardware does."""
        self.effects: list[Node] = []
        self.writes: dict[Register, Node] = {}
        """The final value of each register that the finished instructions wrote."""
        self.exit: Exit | None = None
        self.indexes_registers = False
        self.intercept: Callable[[Node], Node] | None = None
        """Set by a tool to be called in place of `record`, so that it can put its own operations around an effect."""
        self._found: dict[Register, Node] = {(File.SCALAR, Slot.MODE): const("i32", mode)}
        self._pending: dict[Register, Node] = {}
        self._origin = Node("origin", "i64", (), None, False)

    # Tracing

    def execute(self, action: Callable[[], object], offset: int, size: int) -> None:
        """Trace one instruction. If the action raises, the trace stays as it was."""
        self.offset, self.next_offset = offset, offset + size
        effects, serial = len(self.effects), next_serial()
        try:
            with self:
                action()
        except BaseException:
            del self.effects[effects:]
            self.exit = None
            raise
        else:
            self.writes.update(self._pending)
            self.traced.append(Traced(offset, size, serial))
            mode = self._pending.get((_SCALAR, _MODE))
            self.mode = mode.attr if mode and mode.op == "const" else self.mode
        finally:
            self._pending.clear()

    @property
    def instructions(self) -> int:
        """How many instructions it has."""
        return len(self.traced)

    @property
    def is_open(self) -> bool:
        """Whether the next instruction may join this trace."""
        return self.exit is None and not self.indexes_registers and self._get(_SCALAR, _MODE).op == "const"

    def roots(self) -> list[Node]:
        """Return the nodes that matter whichever registers are live afterwards."""
        if self.exit is None:
            return self.effects
        return [*self.effects, self.exit.when, *([self.exit.target] if isinstance(self.exit.target, Node) else [])]

    def operations(self) -> list[Node]:
        """Return the trace as a list of primitive operations."""
        return in_order([*self.roots(), *self.writes.values()])

    def in_mode(self, inst: Instruction) -> Instruction:
        """Return the instruction as it acts in the wave's current mode."""
        return inst

    # Registers

    def read(self, operand: Operand) -> list[U32]:
        """Return an operand's dwords."""
        raise NotImplementedError

    def write(self, operand: Operand, dwords: Sequence[U32]) -> None:
        """Set an operand's dwords, in the active lanes."""
        raise NotImplementedError

    def get(self, file: File, index: int | U32) -> U32:
        """Return a register. An index that is computed at run time is held to the size of the file."""
        return U32(self._get(file, index))

    def _get(self, file: File, index: int | U32) -> Node:
        if not isinstance(index, int):
            if index.known is None:
                return Node("get_indexed", "i32", (self._run_time_index(file, index),), file, file is _VECTOR)
            index = min(index.known, FILE_SIZES[file] - 1)
        register = file, index
        node = self.writes.get(register) or self._found.get(register)
        if node is None:
            if not (ITEM_ID if file is _VECTOR else 0) <= index < FILE_SIZES[file]:
                raise IndexError(f"there is no {file.name.lower()} register {index}")
            node = self._found[register] = Node("get", "i32", (), register, file is _VECTOR)
        return node

    def put(self, file: File, index: int | U32, value: U32 | int) -> None:
        """Set a register, in all lanes."""
        node = (U32.of(value) if file is _VECTOR else uniform(U32.of(value))).node
        if not isinstance(index, int):
            if index.known is None:
                self._effect("put_indexed", file, index=self._run_time_index(file, index), value=node)
                return
            index = min(index.known, FILE_SIZES[file] - 1)
        if not 0 <= index < FILE_SIZES[file]:
            raise IndexError(f"there is no {file.name.lower()} register {index}")
        self._pending[file, index] = node

    def scalar(self, index: int | U32) -> U32:
        """Return a scalar register."""
        return U32(self._get(_SCALAR, index))

    def set_scalar(self, index: int | U32, value: U32 | int) -> None:
        """Set a scalar register."""
        self.put(File.SCALAR, index, value)

    def pair(self, index: int, file: File = File.SCALAR) -> U64:
        """Return two consecutive registers."""
        return join(self.get(file, index), self.get(file, index + 1), U64)

    def set_pair(self, index: int, value: U64, file: File = File.SCALAR) -> None:
        """Set two consecutive registers."""
        for offset, half in enumerate(split(value, U32)):
            self.put(file, index + offset, half)

    def vector(self, index: int | U32, active: Bool | None = None) -> U32:
        """Return a vector register. With `active`, the other lanes hold anything, which saves engines much work."""
        node = self._get(_VECTOR, index)
        if active is not None and node.op == "select" and _implies(active.node, node["condition"]):
            return U32(node["chosen"])
        return U32(node)

    def set_vector(self, index: int | U32, value: U32, active: Bool) -> None:
        """Set the active lanes of a vector register. Two writes by one instruction add up."""
        earlier = self._pending.get((_VECTOR, index)) if isinstance(index, int) else None
        self.put(
            _VECTOR,
            index,
            U32(make("select", "i32", active.node, U32.of(value).node, earlier or self._get(_VECTOR, index))),
        )

    def _run_time_index(self, file: File, index: U32) -> Node:
        if self.traced:
            raise MustComeFirst
        self.indexes_registers = True
        return minimum(uniform(index), (Slot.SCC if file is File.SCALAR else FILE_SIZES[file]) - 1).node

    # Memory

    def load(self, address: Address, size: int) -> list[U32]:
        """Return each lane's `size` bytes (1, 2, or up to four dwords), zero-extended. Inactive lanes get zero."""
        return list(map(U32, results(self._access("load", address, size))))

    def store(self, address: Address, size: int, dwords: Sequence[U32]) -> None:
        """Store the low `size` bytes of each active lane's dwords."""
        if len(dwords) != -(-size // 4):
            raise TypeError(f"{len(dwords)} dwords don't fit a store of {size} bytes")
        self._access("store", address, size, *map(U32.of, dwords))

    def atomic(self, address: Address, update: Callable[..., V], first: V, *others: object) -> V:
        """Replace each active lane's element by `update(element, first, *others)`, and return what it was.

        `others` are more values of the same 32- or 64-bit type, or hashable constants. `update` is lane-wise.
        """
        subroutine, _, _ = trace_subroutine(update, [first, first, *others])
        data = [first, *(first.of(other) for other in others if isinstance(other, Value))]  # type: ignore[arg-type]
        access = self._access("atomic", address, first.width // 8, *data, update=subroutine)
        return type(first)(results(access)[0])

    def load_scalar(self, address: U64, size: int, room: U32 | int = UNLIMITED) -> list[U32]:
        """Return `size` bytes (1, 2, or up to 16 dwords) of global memory, the same for all lanes."""
        access = Access(Space.GLOBAL, size, self.offset)
        load = self._effect("load_scalar", access, address=uniform(address).node, room=uniform(U32.of(room)).node)
        return list(map(U32, results(load)))

    def fence(self) -> None:
        """Order this wave's accesses as other workgroups see them. Within a workgroup they always are."""
        self._effect("fence")

    def poll(self, signature: U32 | None = None) -> None:
        """Note that the wave may be waiting for another: it slept, or read coherent memory and saw `signature`."""
        self.set_scalar(Slot.POLLED, 1)
        self.put(File.GROUP, GroupSlot.POLLED, 1)
        if signature is not None:
            self.set_scalar(Slot.POLL_SIGNATURE, signature)

    def _access(self, op: str, address: Address, size: int, *data: Value, update: Subroutine | None = None) -> Node:
        if size not in (1, 2, 4, 8, 12, 16):
            raise TypeError(f"a lane can't move {size} bytes at once")
        low, high = split(address.offset, U32) if address.offset.width == 64 else (U32.of(address.offset), U32(0))  # type: ignore[arg-type]
        mask, pitch = ballot(address.active).to(U64), uniform(U32.of(address.pitch))
        return self._effect(
            op,
            Access(address.space, size, self.offset, update, address.in_buffer),
            base=uniform(U64.of(address.base)).node,
            low=low.node,
            high=high.node,
            mask=mask.node,
            pitch=pitch.node,
            room=U32.of(address.room).node,
            data=[value.node for value in data],
        )

    def _effect(self, op: str, attr: object = None, **operands: Node | Sequence[Node]) -> Node:
        return (self.intercept or self.record)(effect(op, attr, **operands))

    def record(self, draft: Node) -> Node:
        """Add an operation that has an effect, after those so far, and return it.

        It is a copy of `draft`, because operations are ordered by when they were made.
        """
        self.effects.append(Node(draft.op, draft.type, draft.args, draft.attr, draft.varying))
        return self.effects[-1]

    # Control flow

    def address_of(self, offset: int) -> U64:
        """Return the address of the code at an offset, such as `next_offset`."""
        return U64(self._origin) + offset

    def branch(self, offset: int, when: Bool | bool = True) -> None:
        """Go to the code at an offset from the origin."""
        self.exit = Exit(uniform(Bool.of(when)).node, offset)

    def jump(self, address: U64, when: Bool | bool = True) -> None:
        """Go to a computed address."""
        self.exit = Exit(uniform(Bool.of(when)).node, uniform(address).node)

    def stop(self, why: Stop, when: Bool | bool = True) -> None:
        """Give way to the scheduler, and then go on with the next instruction."""
        self.exit = Exit(uniform(Bool.of(when)).node, self.next_offset, why)

    def retry(self, why: Stop, when: Bool) -> None:
        """Give way to the scheduler, and then run this instruction again. Its writes take effect each time."""
        self.exit = Exit(uniform(when).node, self.offset, why)

    def fault(self, reason: str, when: Bool | bool = True) -> None:
        """End the launch with an error if the condition holds in any lane, which it then names."""
        condition = Bool.of(when)
        if condition.node is FALSE:
            return
        lanes = ballot(condition).to(U64) if condition.node.varying else select(condition, U64(-1), 0)
        self._effect("fault", Fault(reason, self.offset), mask=lanes.node)
        if condition.node is TRUE:
            self.stop(Stop.END)


def _implies(condition: Node, other: Node, depth: int = 4) -> bool:
    if condition is other:
        return True
    if condition.op == other.op == "lane_bit":
        condition, other = condition["mask"], other["mask"]
    return depth > 0 and condition.op == "and" and any(_implies(arg, other, depth - 1) for arg in condition.args)
