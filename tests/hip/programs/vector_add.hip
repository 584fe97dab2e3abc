#include <hip/hip_runtime.h>

#include <cstdio>
#include <vector>

__global__ void add(const float *a, const float *b, float *sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}

int main() {
    const int n = 1000, bytes = n * sizeof(float);
    std::vector<float> a(n), b(n), sum(n);
    for (int i = 0; i < n; i++) a[i] = i / 7.0f, b[i] = 3.0f * i;
    float *device[3];
    for (float *&each : device) (void)hipMalloc(&each, bytes);
    (void)hipMemcpy(device[0], a.data(), bytes, hipMemcpyHostToDevice);
    (void)hipMemcpy(device[1], b.data(), bytes, hipMemcpyHostToDevice);
    add<<<(n + 255) / 256, 256>>>(device[0], device[1], device[2], n);
    (void)hipMemcpy(sum.data(), device[2], bytes, hipMemcpyDeviceToHost);
    for (float *each : device) (void)hipFree(each);
    int right = 0;
    for (int i = 0; i < n; i++) right += sum[i] == a[i] + b[i];
    printf("%d of %d are right\n", right, n);
    return right != n;
}
