"""Each generation's instruction formats: the bits that announce one, and its opcode field."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    """A format. Its name up to a dot is what `Instruction.encoding` gives."""

    name: str
    mask: int
    value: int
    opcode: tuple[tuple[int, int], ...] = ()
    """The pieces of the opcode field in the first word, lowest first, as (bit, width)."""
    flag: str = ""
    """The LLVM flag that tells it from another format with the same prefix."""
    selects: tuple[int, ...] = ()
    """More bits that change what an instruction does, and so are never taken for unused."""

    @property
    def opcode_bits(self) -> list[int]:
        """The position of each bit of the opcode."""
        return [low + bit for low, width in self.opcode for bit in range(width)]


def _format(name: str, prefix: str, *opcode: tuple[int, int], flag: str = "", selects: tuple[int, ...] = ()) -> Format:
    """`prefix` spells the first word from its top bit down, with a dot for a bit that may be anything."""
    pattern = prefix.ljust(32, ".")
    mask = int(pattern.replace("0", "1").replace(".", "0"), 2)
    return Format(name, mask, int(pattern.replace(".", "0"), 2), opcode, flag, selects)


def _flat(segment_bit: int, selects: tuple[int, ...]) -> tuple[Format, ...]:
    gap = "." * (24 - segment_bit)
    segments = {"FLAT": "00", "SCRATCH": "01", "GLOBAL": "10"}
    return tuple(_format(name, f"110111{gap}{code}", (18, 7), selects=selects) for name, code in segments.items())


_COMMON = (
    _format("SOP1", "101111101", (8, 8)),
    _format("SOPC", "101111110", (16, 7)),
    _format("SOPP", "101111111", (16, 7)),
    _format("SOPK", "1011", (23, 5)),
    _format("SOP2", "10", (23, 7)),
    _format("VOP1", "0111111", (9, 8)),
    _format("VOPC", "0111110", (17, 8)),
    _format("VOP2", "0", (25, 6)),
)
_RDNA = (
    *_COMMON,
    _format("VOP3", "110101", (16, 10)),
    _format("DS", "110110", (18, 8), selects=(17,)),
    _format("EXP", "111110"),
)
_SINCE_RDNA3 = (
    *_RDNA,
    _format("VOP3P", "11001100", (16, 8)),
    _format("LDSDIR", "11001110", (20, 2)),
    _format("VOPD.x", "110010", (22, 4)),
    _format("VOPD.y", "110010", (17, 5)),
)

FORMATS = {
    9: (
        *_COMMON,
        _format("SMEM", "110000", (18, 8), selects=(14, 17)),
        _format("EXP", "110001"),
        _format("VOP3P", "110100111", (16, 7)),
        _format("VOP3", "110100", (16, 10)),
        _format("VINTRP", "110101", (16, 2)),
        _format("DS", "110110", (17, 8), selects=(16,)),
        *_flat(14, selects=(13,)),
        _format("MUBUF", "111000", (18, 7), selects=(12, 13, 16, 55)),
        _format("MTBUF", "111010", (15, 4), selects=(12, 13, 55)),
        _format("MIMG", "111100", (18, 7), (0, 1)),
    ),
    10: (
        *_RDNA,
        _format("SMEM", "111101", (18, 8)),
        _format("VOP3P", "110011", (16, 7)),
        _format("VINTRP", "110010", (16, 2)),
        *_flat(14, selects=(13,)),
        _format("MUBUF", "111000", (18, 8), selects=(12, 13, 16, 55)),
        _format("MTBUF", "111010", (16, 3), selects=(12, 13, 53, 55)),
        _format("MIMG", "111100", (18, 7), (0, 1), selects=(1, 2)),
    ),
    11: (
        *_SINCE_RDNA3,
        _format("SMEM", "111101", (18, 8)),
        _format("VINTERP", "11001101", (16, 7)),
        *_flat(16, selects=()),
        _format("MUBUF", "111000", (18, 8), selects=(53, 54, 55)),
        _format("MTBUF", "111010", (15, 4), selects=(53, 54, 55)),
        _format("MIMG", "111100", (18, 8), selects=(0,)),
    ),
    12: (
        *_SINCE_RDNA3,
        _format("SMEM", "111101", (13, 6)),
        _format("VINTERP", "11001101", (16, 5)),
        _format("VOPD.x3", "11001111", (18, 6)),
        _format("VOPD.y3", "11001111", (12, 6)),
        _format("FLAT", "11101100", (14, 8)),
        _format("SCRATCH", "11101101", (14, 8)),
        _format("GLOBAL", "11101110", (14, 8)),
        _format("MUBUF", "110001", (14, 8), flag="MUBUF", selects=(22, 62, 63)),
        _format("MTBUF", "110001", (14, 8), flag="MTBUF", selects=(22, 62, 63)),
        _format("TENSOR", "110100", (14, 8), flag="TENSOR_CNT"),
        _format("MIMG", "110100", (14, 8)),
        _format("MIMG.sample", "111001", (14, 8)),
    ),
}
"""By major version. Where prefixes overlap, the longer one comes first."""
