"""An instruction's flags, and the special registers that it reads and writes without naming them."""

from __future__ import annotations

import re

from amdgpu_tables.instruction import Real

_FROM_FLAGS = {
    **{name: name for name in ("SALU", "VALU", "DS", "FLAT", "EXP", "LDSDIR", "DPP", "SDWA")},
    **{name: name for name in ("VM_CNT", "LGKM_CNT", "EXP_CNT")},
    "SMRD": "SMEM", "TRANS": "trans", "IsPacked": "packed", "IsDOT": "dot", "IsWMMA": "WMMA",
    "IsSWMMAC": "SWMMAC", "Gather4": "gather4", "GWS": "gws", "TENSOR_CNT": "tensor", "ASYNC_CNT": "async",
    **dict.fromkeys(("MUBUF", "MTBUF", "MIMG", "VIMAGE", "VSAMPLE"), "VMEM"),
}  # fmt: skip
_FROM_PROPERTIES = {"isBranch": "branch", "isCall": "call", "isReturn": "return", "isTerminator": "terminator"}
_FROM_NAME = {
    r"^v_s?mfma(?!_ld)": "MFMA",
    r"^v_mfma_f64": "DGEMM",
    r"^[sv]_(bit)?cmp": "compare",
    r"^v_(?!mfma).*_f64": "double",
    r"^s_cbranch": "conditional",
    r"^s_(set_?pc|swap_?pc|rfe|add_pc|cbranch_(g_fork|join))": "indirect",
    r"^s_(set_?pc|rfe|add_pc|branch|endpgm)": "barrier terminator",
    r"^s_(set_?pc|add_pc)": "branch",
    r"_d16": "d16",
    r"^image_bvh": "bvh",
    r"^image_(sample|gather|get_lod)": "sampler",
    r"^(global|scratch|cluster|tensor|buffer)_\w*_lds": "lds_dma",
    r"^v_movrel(s|sd|sd_2)_|^v_swaprel|^s_movrel(s|sd_2)_": "indexed:src0",
    r"^v_movrel(d|sd|sd_2)_|^v_swaprel": "indexed:vdst",
    r"^s_movrel(d|sd_2)_": "indexed:sdst",
    r"^v_(lsh[lr]rev_b64|ashrrev_i64)": "one_scalar",
    r"^v_(subb?rev|lsh[lr]rev|ashrrev|pk_(lsh[lr]|ashr)rev)": "reversed",
    r"^v_writelane": "writes_lane",
    r"^s_waitcnt_(vs|vm|exp|lgkm)cnt": "counts_from_register",
    r"^v_accvgpr_write": "writes_accumulator",
    r"^v_(mfma|wmma)_ld_scale": "prefix unbanked",
    r"^image_msaa_load": "multisample",
}
_REGISTERS = {"EXEC": "exec", "VCC": "vcc", "SCC": "scc", "M0": "m0", "MODE": "mode", "FLAT_SCR": "flat_scratch"}
_DS_READS_M0 = r"addtid|append|consume|gws|ordered_count"


def flags_of(real: Real, features: frozenset[str]) -> set[str]:
    """Return the flags, with `reads:` and `writes:` before the names of special registers."""
    flags = {_FROM_FLAGS[flag] for flag in real.flags if flag in _FROM_FLAGS}
    flags |= {flag for key, flag in _FROM_PROPERTIES.items() if real.fact(key)}
    flags |= {
        flag for pattern, given in _FROM_NAME.items() if re.search(pattern, real.mnemonic) for flag in given.split()
    }
    if real.syntax.endswith(" lds"):
        flags.add("lds_dma")
    if "FLAT" in flags:
        flags.add("VMEM")
    if flags & {"SMEM", "DS", "VMEM", "LDSDIR", "tensor"}:
        flags -= {"SALU", "VALU"}
        flags |= _memory_flags(real)
    return flags | _special_registers(real, flags, features)


def _memory_flags(real: Real) -> set[str]:
    flags = {flag for key, flag in (("mayLoad", "load"), ("mayStore", "store")) if real.record.get(key)}
    if "prefetch" in real.mnemonic:
        return set()
    if len(flags) == 2 and (real.flags & {"IsAtomicRet", "IsAtomicNoRet"} or "atomic" in real.mnemonic):
        flags |= {"atomic", "returns"} if real.outputs else {"atomic"}
    return flags


def _special_registers(real: Real, flags: set[str], features: frozenset[str]) -> set[str]:
    reads, writes = (
        {
            _REGISTERS[name]
            for record in (real.record, real.pseudo)
            for name in record.get(key, ())
            if name in _REGISTERS
        }
        for key in ("Uses", "Defs")
    )
    # LLVM's records describe all generations at once, and the oldest bounded every LDS access by M0.
    if "DS" in flags:
        reads = reads | {"m0"} if re.search(_DS_READS_M0, real.mnemonic) else reads - {"m0"}
    if "VALU" in flags and not re.match("v_(read|write)lane", real.mnemonic):
        reads.add("exec")
    if "m0" in writes:  # s_set_gpr_idx_* change only some of its bits
        reads.add("m0")
    if real.mnemonic == "s_alloc_vgpr":
        writes.add("scc")
    if "lds_dma" in flags and not flags & {"async", "tensor"}:
        reads.add("m0")
    if "architected-flat-scratch" in features or "FlatGlobal" in real.flags:
        reads.discard("flat_scratch")
    return {f"reads:{name}" for name in reads} | {f"writes:{name}" for name in writes}
