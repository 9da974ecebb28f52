# submit run examples/montecarlo/job.yaml --each seed=1..1000
#
# Each seed estimates pi from the share of 262,144 random darts that land in a circle.
# pi.npy has one row a seed: their mean is the estimate, and their spread its error.
name: montecarlo
source: darts.cl
params:
  seed:
  groups: 16
  darts: 256   # for each work-item
buffers:
  hits: uint[groups]
  pi: float[1]
steps:
  - kernel: throw_darts(seed, darts, local(uint[64]), hits)
    global: groups * 64
    local: 64
  - kernel: estimate(hits, groups, groups * 64 * darts, pi)
    global: 1
outputs: [pi]
