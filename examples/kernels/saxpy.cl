// Scales x by a, and adds it to y.
kernel void saxpy(float a, global const float *x, global float *y, uint n) {
  uint item = get_global_id(0);
  if (item < n)
    y[item] += a * x[item];
}
