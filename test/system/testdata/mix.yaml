# Each element of y depends on the job's a and x, on its own index, and on the program.
# The jobs from `from` to `to` crash (how=1), never end (2) or run off the end of y (3).
name: mix
code: |
  kernel void mix_up(global uint *y, global const uint *x, uint n, long a,
                     long spins, int how, long from, long to, ulong nowhere) {
    uint i = get_global_id(0);
    y[i] = ((uint)a * 2654435761u + x[i % n]) ^ (i * 40503u + SALT);
    if (i > 0) return;
    volatile long spun = 0;
    while (spun < spins) spun++;
    if (a < from || a > to) return;
    if (how == 1) *(global volatile long *)nowhere = 1;
    if (how == 2) while (spun >= 0) spun &= 1;
    if (how == 3) y[get_global_size(0)] = 7;
  }
options: -DSALT=${salt}
params:
  a: 0
  m: 1
  salt: 0
  spins: 0
  how: 0
  from: 0
  to: 0
inputs:
  x: uint[n]
buffers:
  y: uint[m]
steps:
  - kernel: mix_up(y, x, n, a, spins, how, from, to, 8)
    global: m
outputs: [y]
