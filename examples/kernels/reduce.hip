#include <hip/hip_runtime.h>

// Adds up x. Each workgroup of 256 folds its part in LDS, and adds that to the total.
__global__ void __launch_bounds__(256) reduce(const int *x, int *total, unsigned n) {
  __shared__ int part[256];
  unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
  part[threadIdx.x] = item < n ? x[item] : 0;
  for (unsigned half = 128; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half)
      part[threadIdx.x] += part[threadIdx.x + half];
  }
  if (threadIdx.x == 0)
    atomicAdd(total, part[0]);
}
