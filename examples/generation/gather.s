// out[i] = x[i] + x[i + 1] + x[i + 100] + x[i + 1000] + 7, for one wave.
.globl gather
.p2align 8
.type gather,@function
gather:
    s_load_b128 s[4:7], s[0:1], 0
    v_lshlrev_b32 v4, 2, v0
    s_wait_kmcnt 0
    global_gather_b128 v[0:3], v4, s[4:5] second:4 third:400 fourth:4000
    s_wait_gathercnt 0
    v_add3_u32 v0, v0, v1, v2
    v_add3_u32 v0, v0, v3, m0
    global_store_b32 v4, v0, s[6:7]
    s_endpgm

.rodata
.p2align 6
.amdhsa_kernel gather
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_next_free_vgpr 5
    .amdhsa_next_free_sgpr 8
    .amdhsa_initial_m0 7
.end_amdhsa_kernel
