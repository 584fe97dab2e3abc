"""This plugin's processors. tools/generate_tables.py writes this file from LLVM's records."""

from roc_isa.extending import Architecture


def _features(names: str) -> frozenset[str]:
    return frozenset(names.split())


_COMMON = _features(
    "1024-addressable-vgprs 16-bit-insts 45-bit-num-records-buffer-resource 64-bit-literals a16 "
    "add-min-max-insts add-no-carry-insts add-sub-u64-insts addressablelocalmemorysize327680 "
    "agent-scope-fine-grained-remote-memory-atomics aperture-regs architected-flat-scratch "
    "architected-sgprs ashr-pk-insts atomic-buffer-global-pk-add-f16-insts atomic-buffer-pk-add-bf16-inst "
    "atomic-ds-pk-add-16-insts atomic-fadd-no-rtn-insts atomic-fadd-rtn-insts atomic-flat-pk-add-16-insts "
    "atomic-fmin-fmax-flat-f32 atomic-fmin-fmax-flat-f64 atomic-fmin-fmax-global-f32 "
    "atomic-fmin-fmax-global-f64 atomic-global-pk-add-bf16-inst bf16-cvt-insts bf16-pk-insts "
    "bf16-trans-insts bitop3-insts ci-insts clusters cumode cvt-pk-f16-f32-inst d16-write-vgpr32 "
    "default-component-broadcast dl-insts dot7-insts dot8-insts dpp dpp-src1-sgpr dpp8 "
    "emulated-system-scope-atomics fast-denormal-f32 fast-fmaf flat-address-space "
    "flat-atomic-fadd-f32-inst flat-buffer-global-fadd-f64-inst flat-global-insts flat-gvs-mode "
    "flat-inst-offsets flat-scratch-insts fma-mix-bf16-insts fma-mix-insts fmacf64-inst fp64 "
    "fp8-conversion-insts fp8e5m3-insts g16 gfx10-3-insts gfx10-insts gfx10_a-encoding gfx10_b-encoding "
    "gfx11-insts gfx12 gfx12-insts gfx1250-insts gfx8-insts gfx9-insts globally-addressable-scratch "
    "ieee-minimum-maximum-insts int-clamp-insts inv-2pi-inline-imm kernarg-preload "
    "lds-barrier-arrive-atomic ldsbankcount32 lshl-add-u64-inst mad-u32-inst max-hard-clause-length-32 "
    "max-hard-clause-length-63 mcast-load-insts memory-atomic-fadd-f32-denormal-support mimg-r128 "
    "min3-max3-pkf16 minimum3-maximum3-f16 minimum3-maximum3-f32 minimum3-maximum3-pkf16 movrel "
    "no-data-dep-hazard no-sdst-cmpx packed-fp32-ops packed-tid permlane16-swap pk-add-min-max-insts "
    "pk-fmac-f16-inst prng-inst pseudo-scalar-trans restricted-soffset s-wakeup-barrier-inst salu-float "
    "scalar-dwordx3-loads setprio-inc-wg-inst shader-cycles-hi-lo-registers sramecc-support tanh-insts "
    "tensor-cvt-lut-insts transpose-load-f4f6-insts true16 unaligned-buffer-access unaligned-ds-access "
    "unaligned-scratch-access vcmpx-permlane-hazard vgpr-align2 vmem-pref-insts vop3-literal vop3p vopd "
    "vscnt wait-xcnt wavefrontsize32 xnack xnack-support"
)

PROCESSORS = (
    Architecture(
        "gfx1250",
        "gfx1250",
        11,
        "amdgpu",
        0x49,
        (12, 5, 0),
        (32,),
        _COMMON
        | _features(
            "cube-insts cvt-norm-insts cvt-pknorm-vop2-insts cvt-pknorm-vop3-insts lerp-inst qsad-insts sad-insts "
            "setreg-vgpr-msb-fixup swmmac-gfx1250-insts wmma-n16-insts"
        ),
    ),
    Architecture(
        "gfx1251",
        "gfx1250",
        11,
        "amdgpu",
        0x5A,
        (12, 5, 1),
        (32,),
        _COMMON
        | _features(
            "cube-insts cvt-norm-insts cvt-pknorm-vop2-insts cvt-pknorm-vop3-insts dpp-64bit lerp-inst qsad-insts "
            "sad-insts swmmac-gfx1250-insts wmma-n16-insts"
        ),
    ),
    Architecture(
        "gfx1250-strict",
        "gfx1250",
        11,
        "amdgpu",
        0xEB,
        (12, 5, 0),
        (32,),
        _COMMON
        | _features(
            "cube-insts cvt-norm-insts cvt-pknorm-vop2-insts cvt-pknorm-vop3-insts gfx1250-strict lerp-inst "
            "needs-aligned-2addr-lds qsad-insts sad-insts setreg-vgpr-msb-fixup swmmac-gfx1250-insts"
        ),
    ),
    Architecture(
        "gfx12-5-generic",
        "gfx1250",
        11,
        "amdgpu",
        0x5B,
        (12, 5, 0),
        (32,),
        _COMMON | _features("requires-cov6 setreg-vgpr-msb-fixup"),
    ),
)
