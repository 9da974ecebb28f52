# Job a writes a. A negative one also runs off the end of y, and one of 100 or more never ends.
code: |
  kernel void faulty(global volatile int *y, int a) {
    y[0] = a;
    if (a < 0) y[1] = a;
    while (y[0] >= 100) {}
  }
params:
  a:
buffers:
  y: int[1]
steps:
  - kernel: faulty(y, a)
    global: 1
outputs: [y]
