# submit run examples/bifurcation/job.yaml --each r=2.8..4/1000000 --out out/orbits --overwrite
#
# A million jobs, each of which follows the logistic map for one growth rate r and
# keeps a few points of the orbit that it settles on. draw.yaml makes a picture of them.
name: bifurcation
code: |
  kernel void orbit(float r, int settle, int keep, global float *points) {
    float x = 0.3f;
    for (int i = -settle; i < keep; i++) {
      x = r * x * (1 - x);
      if (i >= 0)
        points[i] = x;
    }
  }
params:
  r:
  settle: 400
  keep: 8
require: [r >= 0 && r <= 4]
buffers:
  points: float[keep]
steps:
  - kernel: orbit(r, settle, keep, points)
    global: 1
outputs: [points]
