"""Writes a function that a whole warp runs. All branches around votes and shuffles must be the same in every thread."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from roc_nvidia.records import Launch
from roc_vm.extending import Builder, Host, Var

HOST = Host("nvptx64-nvidia-cuda", "sm_80", frozenset(), 1)
_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


class Warp(Builder):
    """A function whose first parameter is the address of the `Launch`. Addresses are integers: i32 if shared."""

    def __init__(self, name: str, result: str, params: Sequence[str], functions: dict[str, Warp]) -> None:
        """`functions` collects all those of the program, by name."""
        super().__init__(HOST, name, result, ("i64", *params), "" if functions else "ptx_kernel")
        self.launch, self.functions, self.attributes = self.params[0], functions, "noinline"
        functions[name] = self
        self.declare("@shared = external addrspace(3) global [0 x i8], align 16")
        self.shared = self.value("i32", "ptrtoint ptr addrspace(3) @shared to i32")
        self.thread, self.lane = self.special("tid.x"), self.special("laneid")
        self.wave = self.thread >> 5

    def text(self) -> str:
        return super().text().replace(' nounwind "min-legal', f' convergent {self.attributes} nounwind "min-legal')

    def outline(self, name: str, result: str, body: Callable[..., None], *arguments: Var) -> Var:
        """Call the function of this name, which `body(warp, *parameters)` writes if the program lacks it."""
        name, types = re.sub(r"\W", "_", name), [argument.type for argument in arguments]
        if name not in self.functions:
            callee = Warp(name, result, types, self.functions)
            body(callee, *callee.params[1:])
        self.declare(f"declare {result} @{name}({', '.join(['i64', *types])}) convergent nounwind")
        return self.call_pointer(result, f"@{name}", [self.launch, *arguments], "")

    def i32(self, bits: int) -> Var:
        return self.constant("i32", bits)

    def special(self, register: str) -> Var:
        return self.intrinsic("i32", f"nvvm.read.ptx.sreg.{register}")

    def ptx(self, results: Sequence[str], text: str, *operands: Var, pure: bool = False) -> list[Var]:
        """Write PTX, in which $0, $1 and so on are the results and then the operands."""
        constraints = [*(f"=&{_CONSTRAINTS[each]}" for each in results), *(_CONSTRAINTS[x.type] for x in operands)]
        type = struct(results) if len(results) > 1 else results[0] if results else "void"
        assembly = f'asm {"" if pure else "sideeffect"} "{text};", "{",".join(constraints)}"'
        attributes = "memory(none) willreturn" if pure else "convergent"
        call = f"call {type} {assembly}({', '.join(map(str, operands))}) nounwind {attributes}"
        if not results:
            self.emit(call)
            return []
        return self.unpack(self.value(type, call), results) if len(results) > 1 else [self.value(type, call)]

    def pack(self, values: Sequence[Var]) -> Var:
        whole = Var(self, struct([value.type for value in values]), "poison")
        for index, value in enumerate(values):
            whole = self.value(whole.type, f"insertvalue {whole}, {value}, {index}")
        return whole

    def unpack(self, whole: Var, types: Sequence[str]) -> list[Var]:
        return [self.value(type, f"extractvalue {whole}, {index}") for index, type in enumerate(types)]

    # Across threads

    def any(self, condition: Var) -> Var:
        return self.intrinsic("i1", "nvvm.vote.any.sync", self.i32(-1), condition)

    def ballot(self, condition: Var) -> Var:
        return self.intrinsic("i32", "nvvm.vote.ballot.sync", self.i32(-1), condition)

    def from_thread(self, value: Var, source: Var) -> Var:
        """Return the i32 of the thread whose number is `source` modulo 32."""
        return self.intrinsic("i32", "nvvm.shfl.sync.idx.i32", self.i32(-1), value, source & 31, self.i32(31))

    def peers(self, address: Var, active: Var) -> Var:
        """Return the mask of the active threads that have this thread's address."""
        same = self.intrinsic("i32", f"nvvm.match.any.sync.{address.type}", self.i32(-1), address)
        return same & self.ballot(active)

    def sync(self) -> None:
        """Let each thread see what the others have written."""
        self.ptx([], "bar.warp.sync -1")

    # Memory

    def field(self, name: str, index: int | None = None) -> Var:
        """Return a field of the `Launch` that doesn't change, or an element of one."""
        place = getattr(Launch, name)
        type = "i32" if index is not None else f"i{8 * place.size}"
        return self.fixed(type, self.launch + (place.offset + 4 * (index or 0)))

    def fixed(self, type: str, address: Var) -> Var:
        """Read global memory that doesn't change during the launch."""
        return self.ptx([type], f"ld.global.nc.b{type[1:]} $0, [$1]", address, pure=True)[0]

    def read(self, address: Var, size: int, active: Var | None = None, coherent: bool = False) -> list[Var]:
        """Return the dwords of an aligned access, or zeros. If `coherent`, it sees what other blocks have written."""
        count = -(-size // 4)
        guard, zeros = f"@${count + 1}", "".join(f"mov.b32 ${index}, 0; " for index in range(count))
        volatile = ".volatile" * (coherent or address.type == "i32")
        text = f"ld{volatile}{_form(address, size)} {_registers(0, count)}, [${count}]"
        if active is None:
            return self.ptx(["i32"] * count, text, address)
        return self.ptx(["i32"] * count, f"{zeros}{guard} {text}", address, active)

    def write(self, address: Var, size: int, dwords: Sequence[Var], active: Var | None = None) -> None:
        """Store with an aligned access."""
        text = f"st.volatile{_form(address, size)} [$0], {_registers(2, len(dwords))}"
        text = text if address.type == "i32" else text.replace(".volatile", "")
        self.ptx([], f"@$1 {text}", address, active or self.constant("i1", 1), *dwords)

    def element(self, array: Var, type: str, index: Var) -> Var:
        """Return an element of a table or of an array on the stack."""
        pointer = self.value("ptr", f"getelementptr {type}, {array}, {index}")
        return self.value(type, f"load {type}, {pointer}")

    def set_element(self, array: Var, index: Var, value: Var) -> None:
        self.emit(f"store {value}, {self.value('ptr', f'getelementptr {value.type}, {array}, {index}')}")


def struct(types: Sequence[str]) -> str:
    return f"{{{', '.join(types)}}}"


def space_of(address: Var) -> str:
    return "shared" if address.type == "i32" else "global"


def _form(address: Var, size: int) -> str:
    return f".{space_of(address)}" + (f".v{size // 4}.u32" if size > 4 else f".u{8 * size}")


def _registers(first: int, count: int) -> str:
    return struct([f"${first + index}" for index in range(count)]) if count > 1 else f"${first}"
