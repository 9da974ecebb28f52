# Stands in for a camera: a 16-bit frame with a fixed pattern, noise and a few bright spots.
code: |
  uint scramble(uint x) {
    for (int round = 0; round < 3; round++) x = (x ^ x >> 15) * 2654435761u + 1;
    return x ^ x >> 16;
  }

  kernel void expose(global ushort *frame, uint shot, int lit) {
    uint pixel = get_global_id(0), chance = scramble(scramble(pixel) + shot);
    uint light = lit && chance % 20000 == 0 ? 1000 + (chance >> 20) : 0;
    frame[pixel] = 400 + scramble(pixel) % 200 + (chance >> 8) % 32 + light;
  }
params:
  shot:
  lit: 1
  size: 512
buffers:
  frame: ushort[size, size]
steps:
  - kernel: expose(frame, shot, lit)
    global: size * size
outputs: [frame.tif]
