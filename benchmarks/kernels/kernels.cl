// The OpenCL half of the suite. Every kernel runs in workgroups of 256, and twins.c has the same work for the host.
#define KERNEL __kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
#define ITEM __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define INDEX (GROUP * 256 + ITEM)
#define BARRIER()                                                                                                      \
  do {                                                                                                                 \
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");                                                             \
    __builtin_amdgcn_s_barrier();                                                                                      \
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");                                                             \
  } while (0)

KERNEL triad(__global float *out, __global const float *x, __global const float *y, uint n) {
  if (INDEX < n) out[INDEX] = x[INDEX] + 3 * y[INDEX];
}

// The pull along a line that `others` softened masses have on each of n.
KERNEL nbody(__global float *out, __global const float *x, uint others, uint n) {
  float own = x[INDEX], pull = 0;
  for (uint j = 0; j < others; j++) {
    float distance = x[j] - own, inverse = __builtin_amdgcn_rsqf(distance * distance + 0.25f);
    pull += distance * inverse * inverse * inverse;
  }
  out[INDEX] = pull;
}

// How many Collatz steps, up to 200, each number takes: divergent loops over 64-bit integers.
KERNEL collatz(__global uint *out, uint n) {
  uint steps = 0;
  for (ulong value = INDEX + 1; value != 1 && steps < 200; steps++) value = value & 1 ? 3 * value + 1 : value >> 1;
  out[INDEX] = steps;
}

// Five points, on a square whose border is left alone.
KERNEL stencil(__global float *out, __global const float *in, uint side) {
  uint x = INDEX, y = __builtin_amdgcn_workgroup_id_y(), at = y * side + x;
  if (x == 0 || y == 0 || x >= side - 1 || y >= side - 1) return;
  out[at] = 0.5f * in[at] + 0.125f * (in[at - 1] + in[at + 1] + in[at - side] + in[at + side]);
}

KERNEL transpose(__global float *out, __global const float *in, uint side) {
  __local float tile[32][33];
  uint left = GROUP * 32, top = __builtin_amdgcn_workgroup_id_y() * 32, x = ITEM % 32;
  for (uint y = ITEM / 32; y < 32; y += 8) tile[y][x] = in[(top + y) * side + left + x];
  BARRIER();
  for (uint y = ITEM / 32; y < 32; y += 8) out[(left + y) * side + top + x] = tile[x][y];
}

// A bitonic network over each run of 512 keys.
KERNEL sort(__global uint *out, __global const uint *in, uint n) {
  __local uint keys[512];
  for (uint i = ITEM; i < 512; i += 256) keys[i] = in[GROUP * 512 + i];
  for (uint run = 2; run <= 512; run *= 2)
    for (uint gap = run / 2; gap; gap /= 2) {
      BARRIER();
      uint low = 2 * ITEM - (ITEM & (gap - 1)), a = keys[low], b = keys[low + gap];
      if ((a > b) == !(low & run)) keys[low] = b, keys[low + gap] = a;
    }
  BARRIER();
  for (uint i = ITEM; i < 512; i += 256) out[GROUP * 512 + i] = keys[i];
}

// Inclusive sums over each run of 1024: four in a work-item, then doubling steps through LDS.
KERNEL scan(__global uint4 *out, __global const uint4 *in, uint n) {
  __local uint totals[2][256];
  uint4 own = in[INDEX];
  own.y += own.x, own.z += own.y, own.w += own.z;
  uint total = own.w;
  for (uint gap = 1, side = 0; gap < 256; gap *= 2, side ^= 1) {
    totals[side][ITEM] = total;
    BARRIER();
    if (ITEM >= gap) total += totals[side][ITEM - gap];
  }
  out[INDEX] = own + (total - own.w);
}

// Each workgroup counts 4096 bytes in LDS.
KERNEL histogram(__global uint *out, __global const uchar *in, uint n) {
  __local uint counts[256];
  counts[ITEM] = 0;
  BARRIER();
  for (uint i = ITEM; i < 4096; i += 256) __sync_fetch_and_add(&counts[in[GROUP * 4096 + i]], 1);
  BARRIER();
  __sync_fetch_and_add(&out[ITEM], counts[ITEM]);
}

// Sixteen nonzeros a row, in random columns.
KERNEL spmv(__global float *out, __global const float *values, __global const uint *columns, __global const float *x,
            uint n) {
  float sum = 0;
  for (uint j = 0; j < 16; j++) sum += values[j * n + INDEX] * x[columns[j * n + INDEX]];
  out[INDEX] = sum;
}

// Newton's iteration for cube roots, with a division a step, and a square root at the end.
KERNEL newton(__global double *out, __global const double *in, uint n) {
  double target = in[INDEX], root = 1;
  for (uint step = 0; step < 16; step++) root = (2 * root + target / (root * root)) * (1.0 / 3);
  out[INDEX] = __builtin_sqrt(root);
}

// The fullest of 256 buckets, which are too many for registers, after 512 pseudo-random throws.
KERNEL buckets(__global uint *out, uint n) {
  uint counts[256], state = INDEX, fullest = 0;
  for (uint i = 0; i < 256; i++) counts[i] = 0;
  for (uint i = 0; i < 512; i++) state = state * 1664525 + 1013904223, counts[state >> 24]++;
  for (uint i = 0; i < 256; i++) fullest = counts[i] * 256 + i > fullest ? counts[i] * 256 + i : fullest;
  out[INDEX] = fullest;
}

static uint crc_step(uint crc) { return crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0); }

// The CRC-32 of each dword. The suite builds it without optimisation, so it calls and spills.
KERNEL crc(__global uint *out, __global const uint *in, uint n) {
  uint value = ~in[INDEX];
  for (uint bit = 0; bit < 32; bit++) value = crc_step(value);
  out[INDEX] = ~value;
}
