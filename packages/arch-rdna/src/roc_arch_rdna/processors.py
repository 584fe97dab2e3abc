"""This plugin's processors. tools/generate_tables.py writes this file from LLVM's records."""

from roc_isa.extending import Architecture


def _features(names: str) -> frozenset[str]:
    return frozenset(names.split())


_COMMON = _features(
    "16-bit-insts a16 add-no-carry-insts addressablelocalmemorysize65536 aperture-regs "
    "atomic-fmin-fmax-flat-f32 atomic-fmin-fmax-global-f32 back-off-barrier ci-insts cube-insts "
    "cvt-norm-insts cvt-pknorm-vop2-insts cvt-pknorm-vop3-insts dl-insts dpp dpp8 extended-image-insts "
    "fast-denormal-f32 fast-fmaf flat-address-space flat-global-insts flat-inst-offsets "
    "flat-scratch-insts fma-mix-insts fp64 g16 gfx10-insts gfx8-insts gfx9-insts image-insts "
    "int-clamp-insts inv-2pi-inline-imm ldsbankcount32 lerp-inst mimg-r128 movrel no-data-dep-hazard "
    "no-sdst-cmpx nsa-encoding pk-fmac-f16-inst qsad-insts sad-insts unaligned-buffer-access "
    "unaligned-ds-access unaligned-scratch-access vop3-literal vop3p vscnt"
)
_RDNA1 = _COMMON | _features(
    "atomic-fmin-fmax-flat-f64 atomic-fmin-fmax-global-f64 default-component-zero ds-src2-insts "
    "flat-segment-offset-bug gds get-wave-id-inst gfx10 gws inst-fwd-prefetch-bug "
    "lds-branch-vmem-war-hazard lds-misaligned-bug mad-mac-f32-insts max-hard-clause-length-63 "
    "negative-unaligned-scratch-offset-bug nsa-clause-bug nsa-to-vmem-bug offset-3f-bug s-memrealtime "
    "s-memtime-inst scalar-atomics scalar-flat-scratch-insts scalar-stores sdwa sdwa-omod sdwa-scalar "
    "sdwa-sdst smem-to-vector-write-hazard vcmpx-exec-war-hazard vcmpx-permlane-hazard "
    "vmem-to-lds-load-insts vmem-to-scalar-write-hazard vmem-write-vgpr-in-order xnack-support"
)
_RDNA2 = _COMMON | _features(
    "atomic-fmin-fmax-flat-f64 atomic-fmin-fmax-global-f64 default-component-zero dot1-insts dot10-insts "
    "dot2-insts dot5-insts dot6-insts dot7-insts gds gfx10 gfx10-3-insts gfx10_a-encoding "
    "gfx10_b-encoding gws max-hard-clause-length-63 s-memrealtime s-memtime-inst sdwa sdwa-omod "
    "sdwa-scalar sdwa-sdst shader-cycles-register vmem-to-lds-load-insts vmem-write-vgpr-in-order"
)
_RDNA3 = _COMMON | _features(
    "architected-flat-scratch atomic-fadd-no-rtn-insts atomic-fadd-rtn-insts d16-write-vgpr32 "
    "default-component-zero dot10-insts dot12-insts dot5-insts dot7-insts dot8-insts dot9-insts "
    "flat-atomic-fadd-f32-inst gds gfx10-3-insts gfx10_a-encoding gfx10_b-encoding gfx11 gfx11-insts gws "
    "mad-intra-fwd-bug max-hard-clause-length-32 memory-atomic-fadd-f32-denormal-support "
    "msaa-load-dst-sel-bug packed-tid partial-nsa-encoding priv-enabled-trap2-nop-bug real-true16 "
    "shader-cycles-register true16 valu-trans-use-hazard vcmpx-permlane-hazard vmem-write-vgpr-in-order "
    "vopd"
)
_RDNA3_5 = _COMMON | _features(
    "architected-flat-scratch atomic-fadd-no-rtn-insts atomic-fadd-rtn-insts d16-write-vgpr32 "
    "default-component-zero dot10-insts dot12-insts dot7-insts dot8-insts dot9-insts dpp-src1-sgpr "
    "flat-atomic-fadd-f32-inst gds gfx10-3-insts gfx10_a-encoding gfx10_b-encoding gfx11 gfx11-insts gws "
    "max-hard-clause-length-32 memory-atomic-fadd-f32-denormal-support packed-tid partial-nsa-encoding "
    "real-true16 salu-float shader-cycles-register true16 vcmpx-permlane-hazard vmem-write-vgpr-in-order "
    "vopd"
)
_RDNA4 = _COMMON | _features(
    "agent-scope-fine-grained-remote-memory-atomics allocate1_5xvgprs architected-flat-scratch "
    "architected-sgprs atomic-buffer-global-pk-add-f16-insts atomic-buffer-pk-add-bf16-inst "
    "atomic-ds-pk-add-16-insts atomic-fadd-no-rtn-insts atomic-fadd-rtn-insts atomic-flat-pk-add-16-insts "
    "atomic-global-pk-add-bf16-inst bvh-dual-bvh-8-insts d16-write-vgpr32 default-component-broadcast "
    "dot10-insts dot11-insts dot12-insts dot7-insts dot8-insts dot9-insts dpp-src1-sgpr "
    "flat-atomic-fadd-f32-inst fp8-conversion-insts gfx10-3-insts gfx10_a-encoding gfx10_b-encoding "
    "gfx11-insts gfx12 gfx12-insts ieee-minimum-maximum-insts max-hard-clause-length-32 "
    "memory-atomic-fadd-f32-denormal-support minimum3-maximum3-f16 minimum3-maximum3-f32 packed-tid "
    "partial-nsa-encoding pseudo-scalar-trans restricted-soffset salu-float scalar-dwordx3-loads "
    "shader-cycles-hi-lo-registers true16 vcmpx-permlane-hazard vopd waits-before-system-scope-stores"
)

PROCESSORS = (
    Architecture("gfx1010", "rdna1", 4, "amdgpu", 0x33, (10, 1, 0), (32, 64), _RDNA1),
    Architecture(
        "gfx1011",
        "rdna1",
        4,
        "amdgpu",
        0x34,
        (10, 1, 1),
        (32, 64),
        _RDNA1 | _features("dot1-insts dot10-insts dot2-insts dot5-insts dot6-insts dot7-insts"),
    ),
    Architecture(
        "gfx1012",
        "rdna1",
        4,
        "amdgpu",
        0x35,
        (10, 1, 2),
        (32, 64),
        _RDNA1 | _features("dot1-insts dot10-insts dot2-insts dot5-insts dot6-insts dot7-insts"),
    ),
    Architecture("gfx1013", "rdna1", 4, "amdgpu", 0x42, (10, 1, 3), (32, 64), _RDNA1 | _features("gfx10_a-encoding")),
    Architecture(
        "gfx10-1-generic", "rdna1", 4, "amdgpu", 0x52, (10, 1, 0), (32, 64), _RDNA1 | _features("requires-cov6")
    ),
    Architecture("gfx1030", "rdna2", 5, "amdgpu", 0x36, (10, 3, 0), (32, 64), _RDNA2),
    Architecture("gfx1031", "rdna2", 5, "amdgpu", 0x37, (10, 3, 1), (32, 64), _RDNA2),
    Architecture("gfx1032", "rdna2", 5, "amdgpu", 0x38, (10, 3, 2), (32, 64), _RDNA2),
    Architecture("gfx1033", "rdna2", 5, "amdgpu", 0x39, (10, 3, 3), (32, 64), _RDNA2),
    Architecture("gfx1034", "rdna2", 5, "amdgpu", 0x3E, (10, 3, 4), (32, 64), _RDNA2),
    Architecture("gfx1035", "rdna2", 5, "amdgpu", 0x3D, (10, 3, 5), (32, 64), _RDNA2),
    Architecture("gfx1036", "rdna2", 5, "amdgpu", 0x45, (10, 3, 6), (32, 64), _RDNA2),
    Architecture(
        "gfx10-3-generic", "rdna2", 5, "amdgpu", 0x53, (10, 3, 0), (32, 64), _RDNA2 | _features("requires-cov6")
    ),
    Architecture(
        "gfx1100",
        "rdna3",
        6,
        "amdgpu",
        0x41,
        (11, 0, 0),
        (32, 64),
        _RDNA3 | _features("allocate1_5xvgprs user-sgpr-init16-bug"),
    ),
    Architecture("gfx1101", "rdna3", 6, "amdgpu", 0x46, (11, 0, 1), (32, 64), _RDNA3 | _features("allocate1_5xvgprs")),
    Architecture(
        "gfx1102", "rdna3", 6, "amdgpu", 0x47, (11, 0, 2), (32, 64), _RDNA3 | _features("user-sgpr-init16-bug")
    ),
    Architecture("gfx1103", "rdna3", 6, "amdgpu", 0x44, (11, 0, 3), (32, 64), _RDNA3),
    Architecture(
        "gfx11-generic",
        "rdna3",
        6,
        "amdgpu",
        0x54,
        (11, 0, 0),
        (32, 64),
        _RDNA3 | _features("required-export-priority requires-cov6 user-sgpr-init16-bug"),
    ),
    Architecture(
        "gfx1150",
        "rdna3_5",
        7,
        "amdgpu",
        0x43,
        (11, 5, 0),
        (32, 64),
        _RDNA3_5 | _features("dot5-insts point-sample-accel required-export-priority"),
    ),
    Architecture(
        "gfx1151",
        "rdna3_5",
        7,
        "amdgpu",
        0x4A,
        (11, 5, 1),
        (32, 64),
        _RDNA3_5 | _features("allocate1_5xvgprs dot5-insts point-sample-accel required-export-priority"),
    ),
    Architecture(
        "gfx1152",
        "rdna3_5",
        7,
        "amdgpu",
        0x55,
        (11, 5, 2),
        (32, 64),
        _RDNA3_5 | _features("dot5-insts point-sample-accel required-export-priority"),
    ),
    Architecture(
        "gfx1153",
        "rdna3_5",
        7,
        "amdgpu",
        0x58,
        (11, 5, 3),
        (32, 64),
        _RDNA3_5 | _features("dot5-insts required-export-priority"),
    ),
    Architecture(
        "gfx1154",
        "rdna3_5",
        7,
        "amdgpu",
        0x57,
        (11, 5, 4),
        (32, 64),
        _RDNA3_5 | _features("dot5-insts required-export-priority"),
    ),
    Architecture(
        "gfx1170",
        "rdna3_5",
        7,
        "amdgpu",
        0x5D,
        (11, 7, 0),
        (32, 64),
        _RDNA3_5
        | _features(
            "dot11-insts fp8-conversion-insts gfx11-7-insts ieee-minimum-maximum-insts minimum3-maximum3-f16 "
            "minimum3-maximum3-f32"
        ),
    ),
    Architecture(
        "gfx1171",
        "rdna3_5",
        7,
        "amdgpu",
        0x5E,
        (11, 7, 1),
        (32, 64),
        _RDNA3_5
        | _features(
            "dot11-insts fp8-conversion-insts gfx11-7-insts ieee-minimum-maximum-insts minimum3-maximum3-f16 "
            "minimum3-maximum3-f32"
        ),
    ),
    Architecture(
        "gfx1172",
        "rdna3_5",
        7,
        "amdgpu",
        0x5C,
        (11, 7, 2),
        (32, 64),
        _RDNA3_5
        | _features(
            "dot11-insts fp8-conversion-insts gfx11-7-insts ieee-minimum-maximum-insts minimum3-maximum3-f16 "
            "minimum3-maximum3-f32"
        ),
    ),
    Architecture(
        "gfx11-7-generic",
        "rdna3_5",
        7,
        "amdgpu",
        0x62,
        (11, 7, 0),
        (32, 64),
        _RDNA3_5
        | _features(
            "dot11-insts fp8-conversion-insts gfx11-7-insts ieee-minimum-maximum-insts minimum3-maximum3-f16 "
            "minimum3-maximum3-f32 requires-cov6"
        ),
    ),
    Architecture("gfx1200", "rdna4", 8, "amdgpu", 0x48, (12, 0, 0), (32, 64), _RDNA4),
    Architecture("gfx1201", "rdna4", 8, "amdgpu", 0x4E, (12, 0, 1), (32, 64), _RDNA4),
    Architecture(
        "gfx12-generic", "rdna4", 8, "amdgpu", 0x59, (12, 0, 0), (32, 64), _RDNA4 | _features("requires-cov6")
    ),
)
