// One explicit step of the heat equation. It is launched on the inner cells only.
kernel void diffuse(global const float *plate, global float *next, float alpha, int n) {
  int i = get_global_id(1) * n + get_global_id(0);
  next[i] = plate[i] + alpha * (plate[i - 1] + plate[i + 1] + plate[i - n] + plate[i + n] - 4 * plate[i]);
}

// Counts the cells that differ by more than the tolerance.
kernel void differ(global const float *a, global const float *b, float tolerance, global int *count) {
  if (fabs(a[get_global_id(0)] - b[get_global_id(0)]) > tolerance)
    atomic_inc(count);
}

// From black through red and yellow to white.
kernel void glow(global const float *plate, global uchar4 *picture) {
  float heat = 3 * plate[get_global_id(0)];
  picture[get_global_id(0)] = convert_uchar4_sat_rte(255 * (float4)(heat, heat - 1, heat - 2, 1));
}
