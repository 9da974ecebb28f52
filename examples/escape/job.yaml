# submit run examples/escape/job.yaml --rows examples/escape/walkers.csv --grid seed=1..100
#
# How long does a random walker take to pass a barrier? Each row of the table is one
# kind of walker, and each seed one walk. times.csv has the mean and the variance for
# each row, and histogram.npy counts the times of all walks. Nothing is stored for a walk.
name: escape
source: walk.cl
include: ../montecarlo
params:
  drift: 0.1
  noise: 1.0
  barrier: 1.0
  seed:
  limit: 64   # steps, after which a walk is given up
buffers:
  time: float[1]
  counts: uint[limit]
steps:
  - kernel: walk(drift, noise, barrier, seed, limit, time, counts)
    global: 1
outputs:
  - times.csv = mean(time) over seed, var(time) over seed
  - histogram = sum(counts)
