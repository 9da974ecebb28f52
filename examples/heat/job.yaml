# submit run examples/heat/job.yaml
#
# Heat spreads from a plate's top edge, which is held at 1, to the other edges, which
# are held at 0, until one pass changes no cell by more than the tolerance.
name: heat
source: heat.cl
params:
  n: 96
  alpha: 0.24
  tolerance: 1e-6
  rounds: 1000   # of 100 passes each
require: [alpha <= 0.25, n >= 3]   # a larger alpha is unstable
buffers:
  plate: float[n, n]
  next: float[n, n]
  moving: int[1]
  passes: int[1]
  picture: uchar[n, n, 4]
steps:
  - fill: plate[0:n] = 1
  - copy: next = plate
  # Reading moving[0] waits for the device, so it is done once in 100 passes.
  - for: round in range(rounds)
    steps:
      - for: pass in range(100)
        steps:
          - kernel: diffuse(plate, next, alpha, n)
            global: n - 2, n - 2
            offset: 1, 1
          - swap: plate, next
      - fill: passes = 100 * (round + 1)
      - fill: moving = 0
      - kernel: differ(plate, next, tolerance, moving)
        global: n * n
    until: moving[0] == 0
  - kernel: glow(plate, picture)
    global: n * n
outputs: [plate, passes, picture.png]
