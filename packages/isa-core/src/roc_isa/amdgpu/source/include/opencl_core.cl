// The commonest OpenCL built-ins, for a clang without ROCm's device library. Any other is libclc's, or a link error.
#define BUILTIN __attribute__((overloadable))
#define PICK(name, outside) \
  (d == 0 ? __builtin_amdgcn_##name##_x() : d == 1 ? __builtin_amdgcn_##name##_y() : \
   d == 2 ? __builtin_amdgcn_##name##_z() : outside)

BUILTIN size_t get_local_id(uint d) { return PICK(workitem_id, 0); }
BUILTIN size_t get_group_id(uint d) { return PICK(workgroup_id, 0); }
BUILTIN size_t get_global_size(uint d) { return PICK(grid_size, 1); }
BUILTIN size_t get_enqueued_local_size(uint d) { return PICK(workgroup_size, 1); }
BUILTIN size_t get_local_size(uint d) {
  size_t whole = get_enqueued_local_size(d), left = get_global_size(d) - get_group_id(d) * whole;
  return left < whole ? left : whole;
}
BUILTIN uint get_work_dim(void) { return ((constant ushort *)__builtin_amdgcn_dispatch_ptr())[1] & 3; }
BUILTIN size_t get_global_offset(uint d) { return 0; }
BUILTIN size_t get_global_id(uint d) { return get_group_id(d) * get_enqueued_local_size(d) + get_local_id(d); }
BUILTIN size_t get_num_groups(uint d) { return (uint)(get_global_size(d) - 1) / (uint)get_enqueued_local_size(d) + 1; }
BUILTIN size_t get_global_linear_id(void) {
  return (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0);
}
BUILTIN size_t get_local_linear_id(void) {
  return (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
}

BUILTIN void mem_fence(cl_mem_fence_flags flags) { __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup"); }
BUILTIN void barrier(cl_mem_fence_flags flags) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
BUILTIN void work_group_barrier(cl_mem_fence_flags flags) { barrier(flags); }

#define ORDER __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE
#define FETCH(name, P, T) BUILTIN T atomic_##name(P p, T x) { return __scoped_atomic_fetch_##name(p, x, ORDER); }
#define ATOMICS(P, T) \
  FETCH(add, P, T) FETCH(sub, P, T) FETCH(min, P, T) FETCH(max, P, T) FETCH(and, P, T) FETCH(or, P, T) FETCH(xor, P, T) \
  BUILTIN T atomic_inc(P p) { return __scoped_atomic_fetch_add(p, 1, ORDER); } \
  BUILTIN T atomic_dec(P p) { return __scoped_atomic_fetch_sub(p, 1, ORDER); } \
  BUILTIN T atomic_xchg(P p, T x) { return __scoped_atomic_exchange_n(p, x, ORDER); } \
  BUILTIN T atomic_cmpxchg(P p, T old, T x) { return __sync_val_compare_and_swap(p, old, x); }
ATOMICS(volatile global int *, int)
ATOMICS(volatile global uint *, uint)
ATOMICS(volatile local int *, int)
ATOMICS(volatile local uint *, uint)

#define UNARY(T, name, as) BUILTIN T name(T x) { return __builtin_elementwise_##as(x); }
#define BINARY(T, name, as) BUILTIN T name(T x, T y) { return __builtin_elementwise_##as(x, y); }
#define ORDERED(T) \
  BINARY(T, min, min) BINARY(T, max, max) \
  BUILTIN T clamp(T x, T low, T high) { return __builtin_elementwise_min(__builtin_elementwise_max(x, low), high); }
#define REAL(T) \
  ORDERED(T) BINARY(T, fmin, min) BINARY(T, fmax, max) BINARY(T, copysign, copysign) UNARY(T, fabs, abs) \
  UNARY(T, sqrt, sqrt) UNARY(T, floor, floor) UNARY(T, ceil, ceil) UNARY(T, trunc, trunc) UNARY(T, rint, rint) \
  BUILTIN T fma(T x, T y, T z) { return __builtin_elementwise_fma(x, y, z); } \
  BUILTIN T mad(T x, T y, T z) { return x * y + z; }
ORDERED(int) ORDERED(uint) ORDERED(long) ORDERED(ulong)
REAL(float) REAL(float2) REAL(float4) REAL(double)
UNARY(float, exp, exp) UNARY(float, exp2, exp2) UNARY(float, log, log) UNARY(float, log2, log2)
BUILTIN uint popcount(uint x) { return __builtin_popcount(x); }
BUILTIN uint rotate(uint x, uint n) { return __builtin_rotateleft32(x, n); }
