#include "random.h"

// Every device then rounds alike, and so ends a walk at the same step.
#pragma OPENCL FP_CONTRACT OFF

kernel void walk(float drift, float noise, float height, ulong seed, int limit, global float *time, global uint *counts) {
  float x = 0;
  int steps = 0;
  while (x < height && steps < limit) {
    float kick = (int)(random_at(seed << 32, steps) >> 40) * 0x1p-24f - 0.5f;
    x += drift + noise * kick;
    steps++;
  }
  *time = steps;
  counts[max(steps, 1) - 1] = 1;
}
