"""Gives CDNA3 and CDNA4 an instruction that they don't have: `v_nand_b32 d, a, b` computes ~(a & b) in each lane."""

from roc_isa.extending import hookimpl

ROC_HOOK_VERSION = 1
FAMILIES = ("cdna3", "cdna4")


@hookimpl
def roc_encodings(arch):
    """Teach the decoder and the assembler: the operands are those of v_and_b32, under an unused opcode number."""
    if arch.family not in FAMILIES:
        return None
    from roc_isa.extending import NewInstruction

    return NewInstruction("v_nand_b32", like="v_and_b32", numbers={"VOP3": 0x2F0})


@hookimpl
def roc_semantics(arch):
    """Teach both engines. roc fetches the operands, and writes the lanes that EXEC enables."""
    if arch.family not in FAMILIES:
        return None
    from roc_isa.amdgpu.semantics.extending import AmdDefinitions
    from roc_isa.extending import U32

    definitions = AmdDefinitions()

    @definitions.valu("v_nand_b32")
    def nand(a: U32, b: U32) -> U32:
        return ~(a & b)

    return [definitions]


@hookimpl
def roc_selection(arch):
    """Teach the compiler."""
    if arch.family not in FAMILIES:
        return None
    from roc_isa.extending import Pattern, Selection

    return Selection(patterns=[Pattern("u32 i32", "~(a & b)", "v_nand_b32 {d}, {a}, {b}")])
