// What each kernel of the suite computes, as one would write it for a CPU and its vectoriser. Each function takes
// its kernel's arguments.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
typedef uint32_t uint;
#define EACH(i, n) for (size_t i = 0; i < (n); i++)

void triad(float *restrict out, const float *x, const float *y, uint n) { EACH(i, n) out[i] = x[i] + 3 * y[i]; }

void nbody(float *restrict out, const float *x, uint others, uint n) {
  EACH(i, n) {
    float pull = 0;
    EACH(j, others) {
      float distance = x[j] - x[i], inverse = 1 / sqrtf(distance * distance + 0.25f);
      pull += distance * inverse * inverse * inverse;
    }
    out[i] = pull;
  }
}

void collatz(uint *out, uint n) {
  typedef uint64_t lanes __attribute__((ext_vector_type(16)));
  for (uint first = 0; first < n; first += 16) {
    lanes value, steps = 0;
    EACH(i, 16) value[i] = first + i + 1;
    for (uint step = 0; step < 200 && __builtin_reduce_or(value != 1); step++) {
      steps -= (lanes)(value != 1);
      value = value == 1 ? value : (value & 1) != 0 ? 3 * value + 1 : value >> 1;
    }
    EACH(i, 16) out[first + i] = steps[i];
  }
}

void stencil(float *restrict out, const float *in, uint side) {
  for (size_t y = 1; y < side - 1; y++)
    for (size_t at = y * side + 1; at < y * side + side - 1; at++)
      out[at] = 0.5f * in[at] + 0.125f * (in[at - 1] + in[at + 1] + in[at - side] + in[at + side]);
}

void transpose(float *restrict out, const float *in, uint side) {
  EACH(top, side / 32) EACH(left, side / 32) {
    float tile[32][32];
    EACH(y, 32) EACH(x, 32) tile[x][y] = in[(top * 32 + y) * side + left * 32 + x];
    EACH(y, 32) memcpy(out + (left * 32 + y) * side + top * 32, tile[y], sizeof tile[y]);
  }
}

// The same network, on sixteen runs at once.
void sort(uint *restrict out, const uint *in, uint n) {
  typedef uint lanes __attribute__((ext_vector_type(16)));
  for (size_t first = 0; first < n; first += 16 * 512) {
    lanes keys[512];
    EACH(lane, 16) EACH(i, 512) keys[i][lane] = in[first + lane * 512 + i];
    for (uint run = 2; run <= 512; run *= 2)
      for (uint gap = run / 2; gap; gap /= 2) EACH(pair, 256) {
          uint low = 2 * pair - (pair & (gap - 1)), falls = low & run ? gap : 0;
          lanes a = keys[low], b = keys[low + gap];
          keys[low + falls] = __builtin_elementwise_min(a, b);
          keys[low + gap - falls] = __builtin_elementwise_max(a, b);
        }
    EACH(lane, 16) EACH(i, 512) out[first + lane * 512 + i] = keys[i][lane];
  }
}

void scan(uint *restrict out, const uint *in, uint n) {
  EACH(run, n / 1024) {
    uint total = 0;
    EACH(i, 1024) out[run * 1024 + i] = total += in[run * 1024 + i];
  }
}

void histogram(uint *restrict out, const uint8_t *in, uint n) { EACH(i, n) out[in[i]]++; }

void spmv(float *restrict out, const float *values, const uint *columns, const float *x, uint n) {
  EACH(i, n) {
    float sum = 0;
    EACH(j, 16) sum += values[j * n + i] * x[columns[j * n + i]];
    out[i] = sum;
  }
}

void newton(double *restrict out, const double *in, uint n) {
  EACH(block, n / 256) {
    double *roots = out + block * 256;
    EACH(i, 256) roots[i] = 1;
    EACH(step, 16) EACH(i, 256) roots[i] = (2 * roots[i] + in[block * 256 + i] / (roots[i] * roots[i])) * (1.0 / 3);
    EACH(i, 256) roots[i] = sqrt(roots[i]);
  }
}

void buckets(uint *out, uint n) {
  EACH(item, n) {
    uint counts[256] = {0}, state = item, fullest = 0;
    EACH(i, 512) state = state * 1664525 + 1013904223, counts[state >> 24]++;
    for (uint i = 0; i < 256; i++) fullest = counts[i] * 256 + i > fullest ? counts[i] * 256 + i : fullest;
    out[item] = fullest;
  }
}

void crc(uint *restrict out, const uint *in, uint n) {
  EACH(i, n) {
    uint value = ~in[i];
    EACH(bit, 32) value = value >> 1 ^ (value & 1 ? 0xEDB88320 : 0);
    out[i] = ~value;
  }
}

// out[m, n] = a[m, k] @ b[k, n], in tiles whose sums stay in the host's registers.
#ifdef __AVX512F__
enum { TILE_ROWS = 8, TILE_COLUMNS = 32 };
#else
enum { TILE_ROWS = 4, TILE_COLUMNS = 16 };
#endif
static void product(float *restrict out, const float *a, const float *b, size_t m, size_t n, size_t k) {
  typedef float strip __attribute__((ext_vector_type(TILE_COLUMNS), aligned(4)));
  strip *panel = malloc(k * sizeof(strip));
  for (size_t left = 0; left < n; left += TILE_COLUMNS) {
    EACH(step, k) panel[step] = *(const strip *)(b + step * n + left);
    for (size_t top = 0; top < m; top += TILE_ROWS) {
      strip sums[TILE_ROWS] = {0};
      EACH(step, k) EACH(row, TILE_ROWS) sums[row] += a[(top + row) * k + step] * panel[step];
      EACH(row, TILE_ROWS) *(strip *)(out + (top + row) * n + left) = sums[row];
    }
  }
  free(panel);
}

#define MATMUL(name, Result, Element, WIDEN)                                                                           \
  void name(Result *out, const Element *a, const Element *b, uint side) {                                              \
    size_t count = (size_t)side * side;                                                                                \
    float *wide = malloc(3 * count * sizeof(float));                                                                   \
    EACH(i, count) wide[i] = WIDEN(a[i]), wide[count + i] = WIDEN(b[i]);                                               \
    product(wide + 2 * count, wide, wide + count, side, side, side);                                                   \
    EACH(i, count) out[i] = wide[2 * count + i];                                                                       \
    free(wide);                                                                                                        \
  }

// E4M3 with a bias of 7. With a bias of 8, each code means half as much.
static float from_fp8(uint8_t code) {
  return __builtin_bit_cast(_Float16, (uint16_t)((code & 0x80) << 8 | (code & 0x7F) << 7)) * 256.0f;
}

MATMUL(matmul_f16, float, _Float16, (float))
MATMUL(matmul_int8, int32_t, int8_t, (float))
MATMUL(matmul_fp8, float, uint8_t, from_fp8)
MATMUL(matmul_fp8fnuz, float, uint8_t, 0.5f * from_fp8)

static void normalise(float *restrict out, const float *row, size_t n, float scale) {
  float peak = row[0], mass = 0;
  EACH(i, n) peak = fmaxf(peak, row[i]);
  EACH(i, n) mass += out[i] = expf((row[i] - peak) * scale);
  EACH(i, n) out[i] /= mass;
}

void attention(float *out, const _Float16 *queries, const _Float16 *keys, const _Float16 *values, uint length) {
  size_t count = (size_t)length * 64;
  float *q = malloc(5 * count * sizeof(float)), *k = q + count, *v = k + count, *scores = v + count;
  EACH(i, count) q[i] = queries[i], v[i] = values[i];
  EACH(i, count) k[i % 64 * length + i / 64] = keys[i];
  EACH(block, length / 64) {
    product(scores, q + block * 4096, k, 64, length, 64);
    EACH(row, 64) normalise(scores + count + row * length, scores + row * length, length, 0.125f);
    product(out + block * 4096, scores + count, v, 64, 64, length);
  }
  free(q);
}

void softmax(float *out, const float *x, uint rows) { EACH(row, rows) normalise(out + row * 1000, x + row * 1000, 1000, 1); }

void layer_norm(_Float16 *restrict out, const _Float16 *x, const float *gain, uint rows) {
  EACH(row, rows) {
    float wide[2048], sum = 0, squares = 0;
    EACH(i, 2048) sum += wide[i] = x[row * 2048 + i];
    EACH(i, 2048) wide[i] -= sum / 2048, squares += wide[i] * wide[i];
    EACH(i, 2048) out[row * 2048 + i] = wide[i] / sqrtf(squares / 2048 + 1e-5f) * gain[i];
  }
}

// glibc has a vector tanhf, but not every clang calls it.
void libm(float *restrict out, const float *x, uint n) {
  EACH(i, n) out[i] = sinf(x[i]) + logf(x[i]) * (1 - 2 / (expf(2 * x[i]) + 1)) + powf(x[i], 0.3f);
}
