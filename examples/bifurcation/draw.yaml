# submit run examples/bifurcation/draw.yaml points=out/orbits/points.npy
#
# Plots the stacked output of job.yaml: r grows to the right, and x upwards.
code: |
  kernel void tally(global const float *points, global uint *counts, int w, int h) {
    long k = get_global_id(0), keep = get_global_size(0), job = get_global_id(1), jobs = get_global_size(1);
    int row = clamp((int)((1 - points[job * keep + k]) * h), 0, h - 1);
    atomic_inc(&counts[row * w + job * w / jobs]);
  }

  // A pixel has `even` points where its column's points are spread evenly.
  kernel void ink(global const uint *counts, float even, global uchar *diagram) {
    diagram[get_global_id(0)] = convert_uchar_sat_rte(255 * exp(-0.4f * counts[get_global_id(0)] / even));
  }
params: {w: 1250, h: 800}
inputs:
  points: float[jobs, keep]
buffers:
  counts: uint[h, w]
  diagram: uchar[h, w]
steps:
  - kernel: tally(points, counts, w, h)
    global: keep, jobs
  - kernel: ink(counts, float(jobs * keep) / (w * h), diagram)
    global: w * h
outputs: [diagram.png]
