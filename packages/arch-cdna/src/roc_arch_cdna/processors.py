"""This plugin's processors. tools/generate_tables.py writes this file from LLVM's records."""

from roc_isa.extending import Architecture


def _features(names: str) -> frozenset[str]:
    return frozenset(names.split())


_COMMON = _features(
    "16-bit-insts a16 add-no-carry-insts aperture-regs atomic-fadd-no-rtn-insts ci-insts cube-insts "
    "cvt-norm-insts cvt-pknorm-vop2-insts cvt-pknorm-vop3-insts default-component-zero dl-insts "
    "dot1-insts dot10-insts dot2-insts dot3-insts dot4-insts dot5-insts dot6-insts dot7-insts dpp "
    "fast-denormal-f32 fast-fmaf flat-address-space flat-global-insts flat-inst-offsets "
    "flat-scratch-insts fma-mix-insts fp64 gcn3-encoding gfx7-gfx8-gfx9-insts gfx8-insts gfx9 gfx9-insts "
    "gws int-clamp-insts inv-2pi-inline-imm ldsbankcount32 lerp-inst mai-insts "
    "negative-scratch-offset-bug pk-fmac-f16-inst qsad-insts r128-a16 s-memrealtime s-memtime-inst "
    "sad-insts scalar-atomics scalar-flat-scratch-insts scalar-stores sdwa sdwa-omod sdwa-scalar "
    "sdwa-sdst sramecc-support unaligned-buffer-access unaligned-ds-access unaligned-scratch-access "
    "vgpr-index-mode vmem-to-lds-load-insts vmem-write-vgpr-in-order vop3p wavefrontsize64 xnack-support"
)
_CDNA1 = _COMMON | _features(
    "addressablelocalmemorysize65536 atomic-buffer-global-pk-add-f16-no-rtn-insts ds-src2-insts "
    "extended-image-insts gds half-rate-64-ops image-gather4-d16-bug image-insts mad-mac-f32-insts "
    "mfma-inline-literal-bug"
)
_CDNA2 = _COMMON | _features(
    "addressablelocalmemorysize65536 atomic-buffer-global-pk-add-f16-insts atomic-fadd-rtn-insts "
    "atomic-fmin-fmax-flat-f64 atomic-fmin-fmax-global-f64 back-off-barrier dpp-64bit "
    "flat-buffer-global-fadd-f64-inst fmacf64-inst full-rate-64-ops gfx90a-insts image-insts "
    "kernarg-preload mad-mac-f32-insts packed-fp32-ops packed-tid vgpr-align2"
)
_CDNA3 = _COMMON | _features(
    "addressablelocalmemorysize65536 agent-scope-fine-grained-remote-memory-atomics "
    "architected-flat-scratch atomic-buffer-global-pk-add-f16-insts atomic-ds-pk-add-16-insts "
    "atomic-fadd-rtn-insts atomic-flat-pk-add-16-insts atomic-fmin-fmax-flat-f64 "
    "atomic-fmin-fmax-global-f64 atomic-global-pk-add-bf16-inst back-off-barrier dpp-64bit "
    "flat-atomic-fadd-f32-inst flat-buffer-global-fadd-f64-inst fmacf64-inst full-rate-64-ops "
    "gfx90a-insts gfx940-insts kernarg-preload lshl-add-u64-inst memory-atomic-fadd-f32-denormal-support "
    "packed-fp32-ops packed-tid vgpr-align2"
)
_CDNA4 = _COMMON | _features(
    "addressablelocalmemorysize163840 agent-scope-fine-grained-remote-memory-atomics "
    "architected-flat-scratch ashr-pk-insts atomic-buffer-global-pk-add-f16-insts "
    "atomic-buffer-pk-add-bf16-inst atomic-ds-pk-add-16-insts atomic-fadd-rtn-insts "
    "atomic-flat-pk-add-16-insts atomic-fmin-fmax-flat-f64 atomic-fmin-fmax-global-f64 "
    "atomic-global-pk-add-bf16-inst back-off-barrier bf16-cvt-insts bf8-cvt-scale-insts bitop3-insts "
    "cvt-pk-f16-f32-inst dot12-insts dot13-insts dpp-64bit f16bf16-to-fp6bf6-cvt-scale-insts "
    "f32-to-f16bf16-cvt-sr-insts flat-atomic-fadd-f32-inst flat-buffer-global-fadd-f64-inst fmacf64-inst "
    "fp4-cvt-scale-insts fp6bf6-cvt-scale-insts fp8-conversion-insts fp8-cvt-scale-insts fp8-insts "
    "full-rate-64-ops gfx90a-insts gfx940-insts gfx950-insts kernarg-preload lshl-add-u64-inst "
    "memory-atomic-fadd-f32-denormal-support minimum3-maximum3-f32 minimum3-maximum3-pkf16 "
    "packed-fp32-ops packed-tid permlane16-swap permlane32-swap prng-inst vgpr-align2"
)

PROCESSORS = (
    Architecture("gfx908", "cdna1", 0, "amdgpu", 0x30, (9, 0, 8), (64,), _CDNA1),
    Architecture("gfx90a", "cdna2", 1, "amdgpu", 0x3F, (9, 0, 10), (64,), _CDNA2),
    Architecture(
        "gfx942",
        "cdna3",
        2,
        "amdgpu",
        0x4C,
        (9, 4, 2),
        (64,),
        _CDNA3 | _features("cvt-fp8-vop1-bug fp8-conversion-insts fp8-insts xf32-insts"),
    ),
    Architecture("gfx9-4-generic", "cdna3", 2, "amdgpu", 0x5F, (9, 4, 0), (64,), _CDNA3 | _features("requires-cov6")),
    Architecture("gfx950", "cdna4", 3, "amdgpu", 0x4F, (9, 5, 0), (64,), _CDNA4),
)
