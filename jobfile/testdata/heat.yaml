# Chaleur à deux dimensions
name: heat
code: |
  kernel void diffuse(global const float *src, global float *dst, float alpha, int w, int h) {}
options: -DBLOCK=${block}
params:
  passes: 100
  alpha: 0.2
  block: 16
require: [alpha <= 0.25, min(w, h) > 0]
inputs:
  grid: float[h, w]
buffers:
  next: float[h, w]
steps:
  - for: t in range(passes)
    steps:
      - kernel: diffuse(grid, next, alpha, w, h)
        global: [roundup(w, block), roundup(h, block)]
        local: block, block
      - swap: grid, next
outputs: [grid]
