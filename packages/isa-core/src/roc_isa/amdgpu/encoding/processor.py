"""What the syntax needs to know about a processor: its wave size, and its registers' codes and names.

Every register and constant has a *code*, as in a source field: SGPRs from 0, then special registers and constants,
VGPRs from 256, and accumulators from 768.
"""

from __future__ import annotations

from roc_isa.amdgpu.generation import Generation
from roc_isa.amdgpu.registers import run_name
from roc_isa.architecture import Architecture
from roc_isa.errors import InvalidInstruction
from roc_isa.operand import OperandKind

VCC, TTMP, EXEC, SCC, LDS_DIRECT, LITERAL64, LITERAL = 106, 108, 126, 253, 254, 254, 255
VGPR, ACCUMULATOR = 256, 512
AGPR = VGPR | ACCUMULATOR

_PAIRS = {102: "flat_scratch", 104: "xnack_mask", VCC: "vcc", EXEC: "exec"}
_ANY_WIDTH = {
    235: "src_shared_base", 236: "src_shared_limit", 237: "src_private_base", 238: "src_private_limit",
    239: "src_pops_exiting_wave_id", 251: "src_vccz", 252: "src_execz", SCC: "src_scc",
    230: "src_flat_scratch_base_lo",
}  # fmt: skip


class Processor:
    """A processor at one wave size."""

    def __init__(self, arch: Architecture, generation: Generation, wave_size: int) -> None:
        self.arch = arch
        self.wave_size = wave_size
        self.has = arch.has
        self.generation, self.quirks = generation, generation.quirks
        self.sgprs, self.null, self.m0 = generation.sgprs, generation.null, generation.m0
        pairs = {code: name for code, name in _PAIRS.items() if code >= self.sgprs}
        halves = {
            code + high: f"{name}_{half}" for code, name in pairs.items() for high, half in enumerate(("lo", "hi"))
        }
        singles = {self.m0: "m0", 231: "src_flat_scratch_base_hi", LDS_DIRECT: "src_lds_direct"}
        optional = {self.null: "null", **singles, **_ANY_WIDTH}
        self._absent = {code for code, name in optional.items() if name in generation.missing_registers}
        self._absent |= set() if self.has("globally-addressable-scratch") else {230, 231}
        """The codes of the special registers that only other processors have."""
        self._names = {1: halves | singles | _ANY_WIDTH, 2: pairs | _ANY_WIDTH}
        self._vgprs = 1024 if self.has("1024-addressable-vgprs") else 256

    def register(self, code: int, width: int) -> tuple[OperandKind, int, str]:
        """Return the kind, index and name of `width` registers. Hardware ignores a misaligned SGPR's low bits."""
        if code >= AGPR:
            if code - AGPR + width <= 256:
                return OperandKind.AGPR, code - AGPR, run_name("a", code - AGPR, width)
        elif code >= VGPR:
            if code - VGPR + width <= self._vgprs:
                return OperandKind.VGPR, code - VGPR, run_name("v", code - VGPR, width)
        elif code in self._absent:
            raise InvalidInstruction(f"operand code {code} names no register of this processor")
        elif code == self.null:
            return OperandKind.SPECIAL, code, "null"
        elif code < self.sgprs:
            first = code & -scalar_alignment(width)
            if first + width <= 106 and width in (1, 2, 3, 4, 8, 16):
                return OperandKind.SGPR, first, run_name("s", first, width)
        elif TTMP <= code < TTMP + 16:
            first = code - TTMP & -scalar_alignment(width)
            if first + width <= 16:
                return OperandKind.SPECIAL, TTMP + first, run_name("ttmp", first, width)
        elif name := self._names.get(width, {}).get(code):
            return OperandKind.SPECIAL, code, name
        raise InvalidInstruction(f"operand code {code} names no {32 * width}-bit register")

    def single_names(self, code: int, width: int) -> list[str]:
        """Return the name of each word of a special register that holds state."""
        if TTMP <= code < TTMP + 16:
            return [f"ttmp{code - TTMP + word}" for word in range(width)]
        if code in (251, 252):
            return self.single_names(VCC if code == 251 else EXEC, self.wave_size // 32)
        if code in (SCC, LDS_DIRECT):
            return ["scc" if code == SCC else "m0"]
        return [] if code == self.null or code > 127 else [self._names[1][code + word] for word in range(width)]

    def special_registers(self) -> dict[str, tuple[int, int]]:
        """Return the code and width of each special register that the assembler takes. A width of 0 suits any."""
        absent = self._absent - {LDS_DIRECT}  # A rule refuses that one, and says why.
        named = {} if self.null in absent else {"null": (self.null, 0)}
        for width, names in self._names.items():
            for code in names.keys() - absent:
                place = (code, 0 if code in _ANY_WIDTH else width)
                named |= dict.fromkeys((names[code], names[code].removeprefix("src_")), place)
        return named


def scalar_alignment(width: int) -> int:
    """Return the multiple at which a run of scalar registers starts."""
    return width if width <= 2 else 4
