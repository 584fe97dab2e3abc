// Each work-item of one workgroup stores its own number.
.amdgcn_target "amdgcn-amd-amdhsa--gfx942"

.text
.globl iota
.p2align 8
.type iota, @function
iota:
    s_load_dwordx2 s[2:3], s[0:1], 0
    v_lshlrev_b32 v1, 2, v0
    s_waitcnt lgkmcnt(0)
    global_store_dword v1, v0, s[2:3]
    s_endpgm
.size iota, . - iota

.rodata
.p2align 6
.amdhsa_kernel iota
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_kernarg_size 8
    .amdhsa_next_free_sgpr 4
    .amdhsa_next_free_vgpr 2
    .amdhsa_accum_offset 4
.end_amdhsa_kernel

.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: iota
    .symbol: iota.kd
    .args:
      - {.name: out, .offset: 0, .size: 8, .value_kind: global_buffer, .address_space: global}
    .kernarg_segment_size: 8
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .max_flat_workgroup_size: 1024
    .wavefront_size: 64
    .sgpr_count: 4
    .vgpr_count: 2
.end_amdgpu_metadata
