"""Writes a function that a whole warp runs. All branches around votes and shuffles must be the same in every thread."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from roc_nvidia.records import ENTRY, WARP, Launch, Shape, Signals
from roc_vm.extending import Builder, Host, Var

HOST = Host("nvptx64-nvidia-cuda", "sm_80", frozenset(), 1)
_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
_NARROW = ("i1", "i8", "i16")
"""Routines return these as dwords. NVIDIA's assembler has spilled the wrong register for a result of 16 bits."""


class Pieces(NamedTuple):
    """Which threads make an access in one piece, for which it must be aligned to its size, and which by dwords."""

    whole: Var | None = None
    by_dwords: Var | None = None
    pitch: int = 4

    @property
    def conditions(self) -> list[Var]:
        return [each for each in (self.whole, self.by_dwords) if each is not None]

    @property
    def is_unconditional(self) -> bool:
        return any(number_in(each) for each in self.conditions)

    def instructions(self, address: Var, size: int) -> Iterator[tuple[str, str, str, str]]:
        """Yield the guard, form, place and data of each. The operands are the dwords, the address, and `conditions`."""
        count = -(-size // 4)
        if self.whole is not None:
            yield f"@${count + 1}", _form(address, size), f"[${count}]", _registers(count)
        for index in range(count if self.by_dwords is not None else 0):
            yield (
                f"@${count + len(self.conditions)}",
                _form(address, 4),
                f"[${count}+{index * self.pitch}]",
                f"${index}",
            )


class Warp(Builder):
    """One of a program's functions. Addresses are integers: i32 if they are in shared memory."""

    launch: Var
    """The address of the `Launch`."""
    scratch_start: Var
    """The address at which the wave sees its scratch."""
    scratch_home: Var
    """Where on the GPU that is."""

    def __init__(self, name: str, result: str, params: Sequence[str], shape: Shape, functions: dict[str, Warp]) -> None:
        """`functions` collects all those of the program, by name."""
        super().__init__(HOST, name, result, params, "ptx_kernel" if name == ENTRY else "")
        self.shape, self.functions, self.attributes = shape, functions, "noinline"
        functions[name] = self
        self._local_bytes: int | None = None
        self._synced_block: str | None = None
        """The block whose last effect so far is a `sync`."""
        self.declare("@shared = external addrspace(3) global [0 x i8], align 16")
        self.shared = self.value("i32", "ptrtoint ptr addrspace(3) @shared to i32")
        self.thread = self.special("tid.x") & (1 << (WARP * shape.most_waves - 1).bit_length()) - 1
        self.lane, self.wave = self.thread & WARP - 1, self.thread >> 5

    @classmethod
    def kernel(cls, shape: Shape, parameter_bytes: int) -> Warp:
        """Return the program's entry, which takes so much of the `Parameters`."""
        warp = cls(ENTRY, "void", [f"ptr byval([{parameter_bytes} x i8]) align 8"], shape, {})
        warp._begin_with(warp.parameter("i64", 0))
        return warp

    def _begin_with(self, launch: Var) -> None:
        self.launch = launch
        self.scratch_start = self.field("scratch_start") + self.wave.resize("i64") * self.field("scratch_stride")
        number = self.block_number() * (self.special("ntid.x") >> 5) + self.wave
        self.scratch_home = self.field("scratch") + number.resize("i64") * self.field("wave_scratch").resize("i64")

    def parameter(self, type: str, offset: int) -> Var:
        """Return some of the `Parameters`. Only the entry can."""
        return self.value(type, f"load {type}, {Var(self, 'ptr', self.params[0].ref) + offset}")

    def text(self) -> str:
        text = super().text().replace(' nounwind "min-legal', f' convergent {self.attributes} nounwind "min-legal')
        if self._local_bytes is None:
            return text
        return text.replace("\nentry:\n", f"\nentry:\n%local = alloca [{self._local_bytes} x i8], align 16\n")

    def outline(self, name: str, result: str, body: Callable[..., None], *arguments: Var) -> Var:
        """Call the function of this name, which `body(warp, *parameters)` writes if the program lacks it."""
        name = re.sub(r"\W", "_", name)
        if name not in self.functions:
            self.define(name, result, body, [argument.type for argument in arguments])
        return self.call_routine(name, result, *arguments)

    def define(self, name: str, result: str, body: Callable[..., None], types: Sequence[str]) -> None:
        """Add a function to the program."""
        callee = Warp(name, result, ["i64", *types], self.shape, self.functions)
        callee._begin_with(callee.params[0])
        body(callee, *callee.params[1:])

    def call_routine(self, name: str, result: str, *arguments: Var) -> Var:
        arguments, self._synced_block = (self.launch, *arguments), None
        self.declare(f"declare {result} @{name}({', '.join([each.type for each in arguments])}) convergent nounwind")
        return self.call_pointer(result, f"@{name}", arguments, "")

    def i32(self, bits: int) -> Var:
        return self.constant("i32", bits)

    def special(self, register: str) -> Var:
        return self.intrinsic("i32", f"nvvm.read.ptx.sreg.{register}")

    def ptx(
        self, results: Sequence[str], text: str, *operands: Var, pure: bool = False, only_reads: bool = False
    ) -> list[Var]:
        """Write PTX, in which $0, $1 and so on are the results and then the operands.

        What is `pure` or `only_reads` memory is dropped if its results aren't used. The latter keeps its place.
        """
        constraints = [*(f"=&{_CONSTRAINTS[each]}" for each in results), *(_CONSTRAINTS[x.type] for x in operands)]
        type = struct(results) if len(results) > 1 else results[0] if results else "void"
        assembly = f'asm {"" if pure else "sideeffect"} "{text};", "{",".join(constraints)}"'
        attributes = "memory(none) willreturn" if pure else "memory(read) willreturn" if only_reads else "convergent"
        call = f"call {type} {assembly}({', '.join(map(str, operands))}) nounwind {attributes}"
        self._synced_block = self._synced_block if pure else None
        if not results:
            self.emit(call)
            return []
        return self.unpack(self.value(type, call), results) if len(results) > 1 else [self.value(type, call)]

    def pack(self, values: Sequence[Var]) -> Var:
        """Return several values as a routine's result, whose type `packed` gives."""
        whole = Var(self, packed([value.type for value in values]), "poison")
        for index, value in enumerate(values):
            member = value.resize("i32") if value.type in _NARROW else value
            whole = self.value(whole.type, f"insertvalue {whole}, {member}, {index}")
        return whole

    def unpack(self, whole: Var, types: Sequence[str]) -> list[Var]:
        members = [self.value(_widened(type), f"extractvalue {whole}, {index}") for index, type in enumerate(types)]
        return [each.resize(type) if type in _NARROW else each for each, type in zip(members, types, strict=True)]

    def either(self, condition: Var, rare: Callable[[], list[Var]], usual: Callable[[], list[Var]]) -> list[Var]:
        """Return the values that `rare` writes if a condition holds, or else those of `usual`."""
        done = self.label()
        with self.when(condition, rare=True):
            cells = [self.variable(value) for value in rare()]
            self.goto(done)
        for cell, value in zip(cells, usual(), strict=True):
            cell.set(value)
        self.begin(done)
        return [cell.get() for cell in cells]

    # Across threads

    def any(self, condition: Var) -> Var:
        """Tell whether a condition holds in any thread. LLVM can't fold a vote, so a constant goes around it."""
        vote = self.intrinsic("i1", "nvvm.vote.any.sync", self.i32(-1), condition)
        return self.intrinsic("i1", "is.constant.i1", condition).select(condition, vote)

    def ballot(self, condition: Var) -> Var:
        return self.intrinsic("i32", "nvvm.vote.ballot.sync", self.i32(-1), condition)

    def from_thread(self, value: Var, source: Var) -> Var:
        """Return the i32 of the thread whose number is `source` modulo 32."""
        return self.intrinsic("i32", "nvvm.shfl.sync.idx.i32", self.i32(-1), value, source & 31, self.i32(31))

    def from_below(self, value: Var) -> Var:
        """Return the i32 of the thread before this one. The first gets its own."""
        return self.intrinsic("i32", "nvvm.shfl.sync.up.i32", self.i32(-1), value, self.i32(1), self.i32(0))

    def peers(self, address: Var, active: Var) -> Var:
        """Return the mask of the active threads that have this thread's address. That is slow."""
        (same,) = self.ptx(["i32"], f"match.any.sync.b{address.type[1:]} $0, $1, -1", address)
        return same & self.ballot(active)

    def sync(self) -> None:
        """Order each thread's accesses so far before the others' later ones."""
        if self._synced_block != self.block:
            self.ptx([], "bar.warp.sync -1")
            self._synced_block = self.block

    # Memory

    def field(self, name: str, index: int | None = None) -> Var:
        """Return a field of the `Launch` that doesn't change, or an element of one."""
        place = getattr(Launch, name)
        type = "i32" if index is not None else f"i{8 * place.size}"
        return self.fixed(type, self.launch + (place.offset + 4 * (index or 0)))

    def lds_bytes(self) -> Var:
        return self.field("lds_bytes") if self.shape.lds_bytes is None else self.i32(self.shape.lds_bytes)

    def block_number(self) -> Var:
        """Return the block's place among those of the CUDA launch, counted along x first."""
        row = self.special("ctaid.z") * self.special("nctaid.y") + self.special("ctaid.y")
        return row * self.special("nctaid.x") + self.special("ctaid.x")

    def nanoseconds(self) -> Var:
        return self.ptx(["i64"], "mov.u64 $0, %globaltimer")[0]

    def signal(self, name: str) -> Var:
        """Return the address of one of the `Signals`."""
        return self.field("signals") + int(getattr(Signals, name).offset)

    def fixed(self, type: str, address: Var) -> Var:
        """Read global memory that doesn't change during the launch."""
        return self.ptx([type], f"ld.global.nc.b{type[1:]} $0, [$1]", address, pure=True)[0]

    def read(self, address: Var, size: int, active: Var | None = None, coherent: bool = False) -> list[Var]:
        """Return the dwords of an aligned access, or zeros. If `coherent`, it sees what other blocks have written."""
        return self.read_pieces(address, size, Pieces(whole=active or self.constant("i1", 1)), coherent)

    def read_pieces(self, address: Var, size: int, pieces: Pieces, coherent: bool) -> list[Var]:
        """Do the same, whole or by dwords."""
        count = -(-size // 4)
        lines = [] if pieces.is_unconditional else [f"mov.b32 ${index}, 0" for index in range(count)]
        for guard, form, place, data in pieces.instructions(address, size):
            lines.append(f"{guard} ld{'.volatile' * (coherent or address.type == 'i32')}{form} {data}, {place}")
        return self.ptx(["i32"] * count, "; ".join(lines), address, *pieces.conditions)

    def write(self, address: Var, size: int, dwords: Sequence[Var], active: Var | None = None) -> None:
        """Store with an aligned access."""
        self.write_pieces(address, size, dwords, Pieces(whole=active or self.constant("i1", 1)))

    def write_pieces(self, address: Var, size: int, dwords: Sequence[Var], pieces: Pieces) -> None:
        """Do the same, whole or by dwords."""
        lines = [
            f"{guard} st{'.volatile' * (address.type == 'i32')}{form} {place}, {data}"
            for guard, form, place, data in pieces.instructions(address, size)
        ]
        self.ptx([], "; ".join(lines), *dwords, address, *pieces.conditions)

    def local(self, size: int) -> Var:
        """Return the address of the function's local memory, which is as large as anyone has asked."""
        self._local_bytes = max(size, self._local_bytes or 0)
        pointer = self.value("ptr addrspace(5)", "addrspacecast ptr %local to ptr addrspace(5)")
        return pointer.cast("ptrtoint", "i64")

    def element(self, array: Var, type: str, index: Var) -> Var:
        """Return an element of a table or of an array on the stack."""
        pointer = self.value("ptr", f"getelementptr {type}, {array}, {index}")
        return self.value(type, f"load {type}, {pointer}")

    def look_up(self, numbers: Sequence[int], index: Var) -> Var:
        """Return one of some i32 constants. If each bit of the index has a fixed weight, no table is needed."""
        weights = [numbers[1 << bit] - numbers[0] for bit in range((len(numbers) - 1).bit_length())]
        sums = (sum(weight for bit, weight in enumerate(weights) if at >> bit & 1) for at in range(len(numbers)))
        if any(number != numbers[0] + total for number, total in zip(numbers, sums, strict=True)):
            return self.element(self.table("i32", numbers), "i32", index)
        total, first = self.i32(numbers[0]), 0
        for bit, weight in enumerate(weights):
            if weights[bit + 1 : bit + 2] != [2 * weight]:  # A run of bits whose weights double ends here.
                total += (index >> first & (2 << bit - first) - 1) * (weights[first] % (1 << 32))
                first = bit + 1
        return total

    def set_element(self, array: Var, index: Var, value: Var) -> None:
        self.emit(f"store {value}, {self.value('ptr', f'getelementptr {value.type}, {array}, {index}')}")


def struct(types: Sequence[str]) -> str:
    return f"{{{', '.join(types)}}}"


def packed(types: Sequence[str]) -> str:
    return struct([_widened(type) for type in types])


def _widened(type: str) -> str:
    return "i32" if type in _NARROW else type


def space_of(address: Var) -> str:
    return "shared" if address.type == "i32" else "global"


def _form(address: Var, size: int) -> str:
    return f".{space_of(address)}" + (f".v{size // 4}.u32" if size > 4 else f".u{8 * size}")


def _registers(count: int) -> str:
    return struct([f"${index}" for index in range(count)]) if count > 1 else "$0"


def number_in(value: Var) -> int | None:
    """Return the number that a value is, if it is a constant."""
    return int(value.ref) if value.ref.isdigit() else None
