#include "random.h"

// Leaves one count for each work-group, whose size must be a power of two.
kernel void throw_darts(ulong seed, uint darts, local uint *counts, global uint *hits) {
  uint me = get_local_id(0), inside = 0;
  for (uint k = 0; k < darts; k++) {
    ulong bits = random_at(seed, (ulong)get_global_id(0) * darts + k);
    ulong x = bits >> 33, y = bits & 0x7fffffff;
    inside += x * x + y * y < 1UL << 62;
  }
  counts[me] = inside;
  for (uint apart = get_local_size(0) / 2; apart > 0; apart /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me < apart)
      counts[me] += counts[me + apart];
  }
  if (me == 0)
    hits[get_group_id(0)] = counts[0];
}

kernel void estimate(global const uint *hits, int groups, float thrown, global float *pi) {
  ulong inside = 0;
  for (int g = 0; g < groups; g++)
    inside += hits[g];
  *pi = 4 * inside / thrown;
}
