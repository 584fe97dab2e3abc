"""What differs between the generations of AMD GPUs. A plugin fills this in, and the core's mechanisms read it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from roc_isa.amdgpu.semantics.memory.descriptors import BufferDescriptor
    from roc_isa.amdgpu.summation import Summation

RSRC3, RSRC1, RSRC2, PROPERTIES, PRELOAD = 44 * 8, 48 * 8, 52 * 8, 56 * 8, 58 * 8
"""The first bit of each word of a kernel descriptor."""

Pieces = tuple[tuple[int, int], ...]
"""Where a count lies in an immediate: the first bit and the width of each piece, the lowest piece first."""

BUFFER_FORMATS: Mapping[str, str] = {
    "8": "UNORM SNORM USCALED SSCALED UINT SINT",
    "16": "UNORM SNORM USCALED SSCALED UINT SINT FLOAT",
    "8_8": "UNORM SNORM USCALED SSCALED UINT SINT",
    "32": "UINT SINT FLOAT",
    "16_16": "UNORM SNORM USCALED SSCALED UINT SINT FLOAT",
    "10_11_11": "UNORM SNORM USCALED SSCALED UINT SINT FLOAT",
    "11_11_10": "UNORM SNORM USCALED SSCALED UINT SINT FLOAT",
    "10_10_10_2": "UNORM SNORM USCALED SSCALED UINT SINT",
    "2_10_10_10": "UNORM SNORM USCALED SSCALED UINT SINT",
    "8_8_8_8": "UNORM SNORM USCALED SSCALED UINT SINT",
    "32_32": "UINT SINT FLOAT",
    "16_16_16_16": "UNORM SNORM USCALED SSCALED UINT SINT FLOAT",
    "32_32_32": "UINT SINT FLOAT",
    "32_32_32_32": "UINT SINT FLOAT",
}
"""Every data format, named by its components' widths from the highest down, with the number formats that suit it."""

DATA_FORMATS = ("INVALID", *BUFFER_FORMATS, "RESERVED_15")
NUMBER_FORMATS = ("UNORM", "SNORM", "USCALED", "SSCALED", "UINT", "SINT", "RESERVED_6", "FLOAT")


class DescriptorField(NamedTuple):
    """A run of bits in the kernel descriptor, named as its `.amdhsa_` directive is."""

    name: str
    position: int
    width: int
    default: int = 0
    granule: int = 0
    """If not zero, the bits hold the number of such granules that cover the value, less one."""

    @property
    def maximum(self) -> int:
        """The largest value that fits."""
        return self.granule << self.width if self.granule else (1 << self.width) - 1

    def decode(self, descriptor: int) -> int:
        """Return the value that a descriptor holds, rounded up to its granule."""
        bits = descriptor >> self.position & (1 << self.width) - 1
        return (bits + 1) * self.granule if self.granule else bits

    def encode(self, value: int) -> int:
        """Return the bits of a descriptor that hold the value."""
        return (max(value - 1, 0) // self.granule if self.granule else value) << self.position


class Quirk(enum.Enum):
    """A behaviour that only some generations have, and that LLVM has no feature for. Its value describes it."""

    # Registers and modes
    UNIFIED_ACCUMULATORS = "AGPRs follow the VGPRs in one file, and take scalars, loads and stores as those do"
    LEGACY_FLOAT_MODE = "MODE has the IEEE and DX10_CLAMP bits, which also decide whether omod works"
    CLEARS_OTHER_HALF = "most instructions with a 16-bit result clear the upper half of its register"
    FNUZ_FLOAT8 = "fp8 and bf8 are the FNUZ formats, not the OCP ones"
    PLAIN_FLOAT8_SPECIALS = "fp8 and bf8 conversions make every NaN the negative one, and never saturate an infinity"

    # Operands
    OLD_BOUND_CONTROL = "bound_ctrl:0 is another spelling of bound_ctrl:1"
    SPLATS_CONSTANTS = "an inline constant fills both halves of a packed operand that has no op_sel"
    REPEATS_PACKED_SCALARS = "both elements of a packed 32-bit source come from a scalar's low word"
    NARROW_BUS_FOR_WIDE_SHIFTS = "a 64-bit shift reads at most one scalar"
    DUAL_ISSUE_SHARES_READS = "the halves of a dual-issue instruction may read one register"
    DUAL_MOVES_IGNORE_BANKS = "two moves that issue together may read any VGPRs"
    WAITS_TAKE_NO_REGISTER = "the register operand of a wait for one counter must be null"

    # Dot products
    DOTS_HAVE_NO_OP_SEL = "a dot product takes neither op_sel nor op_sel_hi"
    DOTS_TAKE_WHOLE_FACTORS = "op_sel can't pick a half of a dot product's factors"
    DOTS_FLUSH_F16 = "dot products of f16 flush subnormals"
    DOTS_FLUSH_BF16 = "dot products of bf16 into f32 flush subnormals"

    # Memory
    SPLIT_BUFFER_FORMATS = "the data format and the number format have a field each, not one code for both"
    SIGNED_OFFSETS = "the VGPR that is added to a global instruction's scalar base has a sign"
    SCALED_OFFSETS = "scale_offset multiplies an offset register by the size of the access"
    NON_VOLATILE = "memory instructions take nv"
    GDS_SERVES_ONE_LANE = "only the first active lane takes part in a GDS instruction"
    PERMUTES_WITHIN_HALVES = "in wave64, ds_permute and ds_bpermute keep each half of the wave to itself"
    ATOMICS_PREFER_NUMBERS = "float atomics pass over signalling NaNs, and outside LDS they keep subnormals"
    GLOBAL_EXTREMA_KEEP_SUBNORMALS = "atomic float minima and maxima in global memory ignore the denormal mode"

    # Tools
    UNKNOWN_TO_TRITON = "Triton has no back end for it"

    __hash__ = object.__hash__  # An enumeration's own is written in Python, and tracing asks about quirks often.


@dataclass(frozen=True, kw_only=True, eq=False)
class Generation:
    """A plugin's answer to `roc_generation`. To describe a successor, pass another's to `dataclasses.replace`."""

    table: Path
    """The file of its instruction encodings."""
    more_tables: tuple[Path, ...] = ()
    """Files that add to that one."""
    rows_of: str = ""
    """Another processor, whose instructions in those files it has too."""
    longest_instruction: int
    """In bytes."""
    generic_target: str | None = None
    """The generic target, such as `gfx11-generic`, whose code it runs."""
    quirks: frozenset[Quirk] = frozenset()

    sgprs: int
    """How many SGPRs an instruction can name."""
    m0: int
    null: int
    """The operand codes of `m0` and `null`."""
    missing_registers: frozenset[str] = frozenset()
    """Those that it lacks of `null`, `src_lds_direct`, `src_pops_exiting_wave_id`, `src_vccz` and `src_execz`."""
    constant_bus: int
    """How many SGPRs and literals one vector instruction may read."""

    hardware_registers: Mapping[str, int]
    """The number of each, without `HW_REG_`. Of two names for one number, the first is printed."""
    unnamed_hardware_registers: Mapping[int, str] = field(default_factory=dict)
    """Those that work though the assembler has no name for them, each with its name on other processors."""
    messages: Mapping[str, int]
    """The number of each message of `s_sendmsg`, without `MSG_`."""
    message_bits: int
    """How many bits that number has. With four, an operation and a stream follow it."""
    trap_bits: int = 8
    """How many bits of `s_trap`'s immediate count."""

    wait_counts: Mapping[str, Pieces]
    """The counts in the immediate of `s_waitcnt`."""
    dependency_counts: Mapping[str, Pieces] = field(default_factory=dict)
    """The counts in the immediate of `s_waitcnt_depctr`, or `s_wait_alu`."""
    dpp_controls: Mapping[int, str]
    """The values of `dpp_ctrl` besides quad permutations and the shifts, rotations and mirrors of a row."""
    export_targets: Mapping[int, str]
    """Those besides `mrt0` to `mrt7`, `mrtz` and `pos0` to `pos3`."""

    descriptor_fields: tuple[DescriptorField, ...]
    """The kernel descriptor's fields besides those that all have. One with the name of such a field replaces it."""
    vgpr_granules: Mapping[int, int]
    """By wave size, the unit in which a kernel descriptor counts VGPRs."""
    most_preloaded_sgprs: int = 16
    preload_prologue_bytes: int = 256
    """How far past its entry a kernel that preloads arguments starts."""

    buffer_descriptor: Callable[[], type[BufferDescriptor]]
    """Returns the class that interprets a buffer descriptor. Importing that is slow, and decoding doesn't need it."""
    buffer_formats: Mapping[str, str] = field(default_factory=lambda: BUFFER_FORMATS)
    """The number formats that each data format comes in."""
    cache_line_bytes: int = 128

    dot_summations: Mapping[int, Summation] = field(default_factory=dict)
    """How dot products of floats sum, by the width of their factors. Without an entry, as a chain of FMAs."""

    def format_codes(self) -> dict[int, tuple[int, int]]:
        """Return the data format and the number format that each valid code stands for, as indices of their names."""
        pairs = [
            (DATA_FORMATS.index(data), NUMBER_FORMATS.index(number))
            for data, numbers in self.buffer_formats.items()
            for number in numbers.split()
        ]
        if Quirk.SPLIT_BUFFER_FORMATS in self.quirks:
            return {data | number << 4: (data, number) for data, number in pairs}
        return dict(enumerate(pairs, 1))


def numbered(text: str) -> dict[str, int]:
    """Return the names and numbers in a text such as `MODE=1 STATUS=2`."""
    return {name: int(number) for name, _, number in (word.partition("=") for word in text.split())}
