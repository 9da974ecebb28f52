// The mean of each voxel's 3 x 3 x 3 neighbourhood, whose voxels outside the volume are the nearest ones inside.
kernel void blur(global const float *volume, global float *smooth, int d, int h, int w) {
  int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
  float sum = 0;
  for (int k = -1; k <= 1; k++)
    for (int j = -1; j <= 1; j++) {
      global const float *row = volume + ((size_t)clamp(z + k, 0, d - 1) * h + clamp(y + j, 0, h - 1)) * w;
      sum += row[max(x - 1, 0)] + row[x] + row[min(x + 1, w - 1)];
    }
  smooth[((size_t)z * h + y) * w + x] = sum * (1.0f / 27);
}
