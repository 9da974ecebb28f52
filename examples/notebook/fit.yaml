# The mean squared error of a damped oscillation, whose amplitude, decay, frequency and phase are p.
code: |
  kernel void score(global const float *p, global const float *t, global const float *y, int n, global float *cost) {
    float sum = 0;
    for (int i = 0; i < n; i++) {
      float miss = p[0] * exp(-p[1] * t[i]) * cos(p[2] * t[i] + p[3]) - y[i];
      sum += miss * miss;
    }
    *cost = sum / n;
  }
inputs:
  p: float[4]
  t: float[n]
  y: float[n]
buffers:
  cost: float[1]
steps:
  - kernel: score(p, t, y, n, cost)
    global: 1
outputs: [cost]
