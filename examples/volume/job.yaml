# submit run examples/volume/job.yaml vol=out/beads/vol.zarr --out out/volume
# Smooths a volume of any size, a tile at a time, and counts its bright voxels. beads.yaml makes one to try it on.
name: volume
source: volume.cl
params:
  sigma: 1.0
  radius: ceil(2 * sigma)
  level: 0.5
require: [sigma > 0]
inputs:
  vol: float[d, h, w]
buffers:
  weights: float[2 * radius + 1]
  smooth: float[d, h, w]
  count: uint[1]
tiles: {d: radius, h: radius, w: radius}
steps:
  - fill: weights[i] = exp(-0.5 * pow((i - radius) / sigma, 2)) for i
  - kernel: blur(vol, weights, smooth, d, h, w, radius)
    global: w, h, d
  - kernel: tally(smooth, count, level, h, w, before(w), w - after(w))
    offset: before(h), before(d)
    global: h - before(h) - after(h), d - before(d) - after(d)
outputs:
  - smooth.zarr
  - bright = sum(count)
