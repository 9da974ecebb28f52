code: |
  kernel void scale(global const float *x, global float *y, float a) {
    int i = get_global_id(0);
    y[i] = a * x[i];
  }
params:
  a: 2.0
require: [a != 13]
inputs:
  x: float[n]
buffers:
  y: float[n]
steps:
  - kernel: scale(x, y, a)
    global: n
outputs: [y]
