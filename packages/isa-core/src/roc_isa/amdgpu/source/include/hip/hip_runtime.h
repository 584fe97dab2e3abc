// The core of HIP's kernel language, for a clang that has no ROCm. Anything else is a compile error.
#pragma once
#include <stddef.h>
#include <stdint.h>

#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(limit, ...) __attribute__((amdgpu_flat_work_group_size(1, limit)))
#define __ROC_BUILTIN static __device__ __forceinline__

struct dim3 { unsigned x, y, z; };
#define __ROC_XYZ(name) dim3{__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y(), __builtin_amdgcn_##name##_z()}
#define threadIdx __ROC_XYZ(workitem_id)
#define blockIdx __ROC_XYZ(workgroup_id)
#define blockDim __ROC_XYZ(workgroup_size)
#define gridDim __roc_workgroup_counts()
#define warpSize int(__builtin_amdgcn_wavefrontsize())

__ROC_BUILTIN dim3 __roc_workgroup_counts() {
  dim3 items = __ROC_XYZ(grid_size);
  return {items.x / blockDim.x, items.y / blockDim.y, items.z / blockDim.z};
}

__ROC_BUILTIN void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
__ROC_BUILTIN void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

#define __ROC_ATOMIC(name, operation) \
  template <class T, class U> __ROC_BUILTIN T atomic##name(T *p, U x) { \
    return __scoped_atomic_##operation(p, T(x), __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE); \
  }
__ROC_ATOMIC(Add, fetch_add) __ROC_ATOMIC(Sub, fetch_sub) __ROC_ATOMIC(Min, fetch_min) __ROC_ATOMIC(Max, fetch_max)
__ROC_ATOMIC(And, fetch_and) __ROC_ATOMIC(Or, fetch_or) __ROC_ATOMIC(Xor, fetch_xor) __ROC_ATOMIC(Exch, exchange_n)
template <class T, class U, class V> __ROC_BUILTIN T atomicCAS(T *p, U old, V x) {
  return __sync_val_compare_and_swap(p, T(old), T(x));
}

template <class T> __ROC_BUILTIN T min(T x, T y) { return __builtin_elementwise_min(x, y); }
template <class T> __ROC_BUILTIN T max(T x, T y) { return __builtin_elementwise_max(x, y); }
#define __ROC_UNARY(name) __ROC_BUILTIN float name(float x) { return __builtin_##name(x); }
__ROC_UNARY(fabsf) __ROC_UNARY(sqrtf) __ROC_UNARY(floorf) __ROC_UNARY(ceilf) __ROC_UNARY(expf) __ROC_UNARY(logf)
__ROC_BUILTIN float fminf(float x, float y) { return __builtin_fminf(x, y); }
__ROC_BUILTIN float fmaxf(float x, float y) { return __builtin_fmaxf(x, y); }
__ROC_BUILTIN float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
