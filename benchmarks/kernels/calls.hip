// Adds two vectors, and checks the sum. Given a number of blocks to keep allocated, it then prints the microseconds
// of a launch, of a launch that is waited for, and of a trivial call.
#include <hip/hip_runtime.h>
#include <stdio.h>
#include <time.h>

__global__ void add(const float *a, float *sum) { sum[threadIdx.x] += a[threadIdx.x]; }

template <class Action> void print_best(int count, Action action) {
    double best = 1e9;
    for (int round = 0; round < 10; round++) {
        timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int i = 0; i < count; i++) action();
        (void)hipDeviceSynchronize();
        clock_gettime(CLOCK_MONOTONIC, &end);
        best = fmin(best, ((end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3) / count);
    }
    printf("%f\n", best);
}

int main(int count, char **arguments) {
    float host[64], *a, *sum, *unused;
    int launches = 0, device;
    for (int i = 0; i < 64; i++) host[i] = i;
    if (hipMalloc(&a, 256) || hipMalloc(&sum, 256) || hipMemset(sum, 0, 256)) return 1;
    if (hipMemcpy(a, host, 256, hipMemcpyHostToDevice)) return 1;
    auto launch = [&] { add<<<1, 64>>>(a, sum), launches++; };
    launch();
    if (count > 1) {
        for (int i = atoi(arguments[1]); i; i--)
            if (hipMalloc(&unused, 100)) return 1;
        print_best(1000, launch);
        print_best(200, [&] { launch(), (void)hipDeviceSynchronize(); });
        print_best(5000, [&] { (void)hipGetDevice(&device); });
    }
    if (hipMemcpy(host, sum, 256, hipMemcpyDeviceToHost)) return 1;
    for (int i = 0; i < 64; i++)
        if (host[i] != i * launches) return 1;
}
