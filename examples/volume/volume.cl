// The place of a voxel in an array of the shape [d, h, w].
size_t at(int z, int y, int x, int h, int w) { return ((size_t)z * h + y) * w + x; }

// A Gaussian of 2 * radius + 1 voxels across. Beyond the border, the nearest voxel is repeated.
kernel void blur(global const float *vol, constant float *weights, global float *smooth, int d, int h, int w, int radius) {
  int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
  float sum = 0, total = 0;
  for (int k = -radius; k <= radius; k++)
    for (int j = -radius; j <= radius; j++)
      for (int i = -radius; i <= radius; i++) {
        float weight = weights[k + radius] * weights[j + radius] * weights[i + radius];
        sum += weight * vol[at(clamp(z + k, 0, d - 1), clamp(y + j, 0, h - 1), clamp(x + i, 0, w - 1), h, w)];
        total += weight;
      }
  smooth[at(z, y, x, h, w)] = sum / total;
}

// Each work-item counts one row of the tile, between the halos.
kernel void tally(global const float *smooth, global uint *count, float level, int h, int w, int first, int end) {
  int y = get_global_id(0), z = get_global_id(1);
  uint bright = 0;
  for (int x = first; x < end; x++)
    bright += smooth[at(z, y, x, h, w)] > level;
  atomic_add(count, bright);
}
