// For each point of a grid over [-2, 1) x [-1.5, 1.5), counts the steps until z = z * z + c escapes.
kernel __attribute__((reqd_work_group_size(8, 8, 1))) void mandelbrot(global uint *steps, uint limit) {
  uint column = get_global_id(0), row = get_global_id(1);
  uint width = get_global_size(0), height = get_global_size(1);
  float2 c = (float2)(-2.0f + 3.0f * column / width, -1.5f + 3.0f * row / height), z = 0;
  uint step = 0;
  for (; step < limit && z.x * z.x + z.y * z.y <= 4; step++)
    z = (float2)(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
  steps[row * width + column] = step;
}
