# A spot must be ten times as bright as the noise, which 99% of all pixels stay within.
code: |
  kernel void find_level(global const ulong *histogram, global int *level, int bins) {
    ulong all = 0, below = 0;
    for (int i = 0; i < bins; i++) all += histogram[i];
    int noise = 0;
    while (100 * (below += histogram[noise]) < 99 * all) noise++;
    level[0] = 10 * noise;
  }
inputs:
  histogram: ulong[bins]
buffers:
  level: int[1]
steps:
  - kernel: find_level(histogram, level, bins)
    global: 1
outputs: [level]
