"""The hazards of CDNA's matrix unit, which works on for many passes after an instruction has issued."""

from __future__ import annotations

from roc_isa.amdgpu.analysis.extending import (
    AGPRS,
    EXEC,
    VECTORS,
    VGPRS,
    Access,
    Hazard,
    Match,
    Window,
    operands,
    sources,
    touches,
    writes,
)
from roc_isa.extending import Architecture

VALU_WROTE_EXEC = Window(Match("VALU", writes(EXEC)), 5)
VALU_WROTE_VECTOR = Window(Match("VALU", writes(VECTORS)), 2)

_MEMORY = "VMEM DS EXP"
_ACC_READ, _ACC_WRITE = "v_accvgpr_read_b32", "v_accvgpr_write_b32"
_FACTORS = operands("src0", "src1", "index", "scale_src0", "scale_src1")
_ADDEND = operands("src2")


def _table(names_by_passes: dict[int, str]) -> dict[str, int]:
    return {f"v_{name}": passes for passes, names in names_by_passes.items() for name in names.split()}


_PASSES = _table(
    {
        2: "mfma_f32_4x4x1f32 mfma_f32_4x4x4f16 mfma_i32_4x4x4i8 mfma_f32_4x4x2bf16 mfma_f32_4x4x4bf16_1k",
        4: "mfma_f64_4x4x4f64",
        8: """mfma_f32_16x16x1f32 mfma_f32_16x16x4f32 mfma_f32_16x16x4f16 mfma_f32_16x16x16f16 mfma_i32_16x16x4i8
            mfma_i32_16x16x16i8 mfma_f32_16x16x2bf16 mfma_f32_16x16x8bf16 mfma_f32_16x16x4bf16_1k
            mfma_f32_16x16x16bf16_1k mfma_f64_16x16x4f64""",
        16: """mfma_f32_32x32x1f32 mfma_f32_32x32x2f32 mfma_f32_32x32x4f16 mfma_f32_32x32x8f16 mfma_i32_32x32x4i8
            mfma_i32_32x32x8i8 mfma_f32_32x32x2bf16 mfma_f32_32x32x4bf16 mfma_f32_32x32x4bf16_1k
            mfma_f32_32x32x8bf16_1k""",
    }
)
# From CDNA 3 on, every other instruction takes 4 passes for a 16x16 result, and 8 for a 32x32 one.
_UNCHANGED_IN_CDNA3 = _PASSES.keys() - {
    *("v_mfma_f32_16x16x16f16", "v_mfma_f32_16x16x16bf16_1k"),
    *("v_mfma_f32_32x32x8f16", "v_mfma_f32_32x32x8bf16_1k"),
}
_SINGLE_PRECISION = frozenset(
    f"v_mfma_f32_{shape}f32" for shape in ("4x4x1", "16x16x1", "16x16x4", "32x32x1", "32x32x2")
)
_MIXED_FORMATS = frozenset(
    f"v_mfma{scale}_f32_{shape}_f8f6f4" for scale in ("", "_scale") for shape in ("16x16x128", "32x32x64")
)
_LAST_8_BIT_FORMAT = 1


def matrix_hazards(arch: Architecture) -> list[Hazard]:
    """Return the hazards of a processor's matrix and dot product instructions."""
    return _UnifiedUnit(arch).hazards() if arch.has("gfx90a-insts") else _separate_file_hazards()


def _latest_write(tags: str, reach: int) -> Window:
    writer = Match(tags, writes(VECTORS))
    return Window(writer, reach, closed_by=[writer])


def _passes(access: Access) -> int:
    return _PASSES[access.inst.opcode]


def _separate_file_hazards() -> list[Hazard]:
    """CDNA 1 keeps results in AGPRs, which only the matrix unit and two moves can reach."""
    result = _latest_write("MFMA", 18)
    moved_in = Window(Match(_ACC_WRITE, writes()), 3)
    entering = f"MFMA {_ACC_WRITE}"
    too_soon = "the result of an MFMA is used too soon"
    moved_too_soon = "an AGPR is read too soon after v_accvgpr_write"
    return [
        Hazard("the matrix unit is used too soon after VALU wrote EXEC", VALU_WROTE_EXEC, Match(entering), 4),
        Hazard(
            "the matrix unit reads a VGPR too soon after VALU wrote it",
            VALU_WROTE_VECTOR,
            Match(entering, sources(VGPRS)),
        ),
        Hazard(too_soon, result, Match("MFMA", _FACTORS), 4),
        Hazard(too_soon, result, Match("MFMA", _ADDEND), lambda first, then: 0 if first.writes == _ADDEND(then) else 2),
        Hazard(too_soon, result, Match(_ACC_READ, sources()), lambda first, _: _passes(first) + 2),
        Hazard(too_soon, result, Match(_ACC_WRITE, writes()), lambda first, _: _passes(first) - 1),
        Hazard(moved_too_soon, moved_in, Match("MFMA", _ADDEND), 1),
        Hazard(moved_too_soon, moved_in, Match("MFMA", _FACTORS)),
        Hazard(moved_too_soon, moved_in, Match(_ACC_READ, sources())),
        Hazard(
            "the addend of an MFMA is overwritten too soon",
            Window(Match("MFMA", _ADDEND), 13),
            Match(_ACC_WRITE, writes(AGPRS)),
            lambda first, _: _passes(first) - 3,
        ),
        Hazard(
            "a memory instruction reads a VGPR too soon after v_accvgpr_read",
            Window(Match(_ACC_READ, writes()), 2),
            Match("VMEM DS", sources()),
        ),
        _hidden_by(f"{_ACC_READ} {_ACC_WRITE}", "an AGPR move"),
    ]


def _hidden_by(tags: str, name: str) -> Hazard:
    """The hardware misses a dependency of memory on VALU when one of these instructions comes between them."""
    window = Window(Match(tags), 2, within=VALU_WROTE_VECTOR, keeps_age=True)
    return Hazard(
        f"only {name} parts a memory instruction from the VALU result that it reads",
        window,
        Match("VMEM DS", sources()),
    )


class _UnifiedUnit:
    """From CDNA 2 on, the matrix unit reads and writes any vector register."""

    def __init__(self, arch: Architecture) -> None:
        self._cdna3 = arch.has("gfx940-insts")
        self._cdna4 = arch.has("gfx950-insts")

    def hazards(self) -> list[Hazard]:
        result = _latest_write("MFMA", 20)
        dot = _latest_write("dot", 3)
        too_soon = "the result of an MFMA is used too soon"
        dot_too_soon = "the result of a dot product is used too soon"
        hazards = [
            Hazard("an MFMA comes too soon after VALU wrote EXEC", VALU_WROTE_EXEC, Match("MFMA"), 4),
            Hazard(
                "an MFMA reads a register too soon after VALU wrote it",
                VALU_WROTE_VECTOR,
                Match("MFMA", sources(VECTORS)),
                lambda first, _: 2 * first.tags.isdisjoint(("MFMA", "dot")),
            ),
            Hazard(too_soon, result, Match("MFMA", _ADDEND), self._until_accumulated),
            Hazard(too_soon, result, Match("MFMA", _FACTORS), self._until_read),
            Hazard(too_soon, result, Match(f"VALU {_MEMORY}", sources(VECTORS), but="MFMA"), self._until_read),
            Hazard(too_soon, result, Match(f"VALU {_MEMORY}", writes(VECTORS), but="MFMA"), self._until_overwritten),
            Hazard(
                "the addend of an MFMA is overwritten too soon",
                Window(Match("MFMA", self._addend_read_late, but="DGEMM"), 15, closed_by=[Match("MFMA", _ADDEND)]),
                Match(f"VALU {_MEMORY}", writes(VECTORS), but="MFMA"),
                lambda first, _: self._passes(first) - 1,
            ),
            Hazard(dot_too_soon, dot, Match(f"VALU {_MEMORY}", touches(VECTORS), but="MFMA"), _until_dot_is_done),
            Hazard(
                "a 64-bit FMA comes too soon after a 64-bit MFMA",
                Window(Match("DGEMM"), 2),
                Match("v_fma_f64 v_fmac_f64"),
            ),
        ]
        if not self._cdna3:
            return [*hazards, _hidden_by("DGEMM", "a 64-bit MFMA")]
        mixed = "an MFMA of another kind takes over an accumulator too soon"
        return [*hazards, Hazard(mixed, result, Match("MFMA", _ADDEND), self._until_taken_over, disputed=True)]

    def _passes(self, access: Access) -> int:
        inst = access.inst
        if self._cdna4 and inst.opcode == "v_mfma_f64_16x16x4f64":
            return 16
        if not self._cdna3 or inst.opcode in _UNCHANGED_IN_CDNA3:
            return _PASSES[inst.opcode]
        passes = 4 if inst.operands["vdst"].width == 4 else 8
        if inst.opcode in _MIXED_FORMATS:
            formats = inst.modifiers.get("cbsz", 0), inst.modifiers.get("blgp", 0)
            return 2 * passes if min(formats) <= _LAST_8_BIT_FORMAT else passes
        return passes

    def _is_xdl(self, access: Access) -> bool:
        """CDNA 3 has one pipeline for narrow types, XDL, and another for 32 and 64 bits."""
        return "DGEMM" not in access.tags and not (self._cdna3 and access.inst.opcode in _SINGLE_PRECISION)

    def _addend_read_late(self, access: Access) -> int:
        return _ADDEND(access) & VECTORS if self._is_xdl(access) else 0

    def _until_overwritten(self, first: Access, _: Access) -> int:
        passes = self._passes(first)
        if "DGEMM" in first.tags:
            return 6 if passes == 4 else 11
        return passes + 3 + (self._cdna4 and passes > 2) if self._is_xdl(first) else passes + 2

    def _until_read(self, first: Access, then: Access) -> int:
        if "DGEMM" not in first.tags:
            return self._until_overwritten(first, then)
        by_valu, by_memory = {4: (6, 9), 8: (11, 18), 16: (19, 18)}[self._passes(first)]
        return by_valu if "VALU" in then.tags else by_memory

    def _until_accumulated(self, first: Access, then: Access) -> int:
        passes, double = self._passes(first), "DGEMM" in first.tags
        if first.writes == _ADDEND(then):
            if double:
                return 4 if passes == 4 and then.inst.opcode == first.inst.opcode else 0
            return 2 if self._cdna3 and passes == 2 else 0
        return self._until_overlapped(first, then)

    def _until_taken_over(self, first: Access, then: Access) -> int:
        """An accumulator is forwarded only along a chain of one instruction. LLVM 22 counts on it for any two."""
        is_chain = first.inst.opcode == then.inst.opcode and self._passes(first) == self._passes(then)
        return 0 if is_chain or first.writes != _ADDEND(then) else self._until_overlapped(first, then)

    def _until_overlapped(self, first: Access, then: Access) -> int:
        passes, double = self._passes(first), "DGEMM" in first.tags
        if not self._is_xdl(first):
            return 0 if self._is_xdl(then) else passes + (double and passes > 4)
        if not self._cdna3:
            return passes + ("DGEMM" in then.tags)
        return passes + 1 + (self._cdna4 and (passes > 2 or self._is_xdl(then)))


def _until_dot_is_done(first: Access, then: Access) -> int:
    """Only the same opcode can take the result at once, and only as its addend."""
    return 3 if first.inst.opcode != then.inst.opcode or first.writes & _FACTORS(then) else 0
