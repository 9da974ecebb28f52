# Prints 4 MB, and divides by zero.
code: |
  kernel void chatter(global int *y, int zero) {
    printf("work-item %d has a great deal to say\n", (int)get_global_id(0));
    y[0] = 1 / zero;
  }
buffers:
  y: int[1]
steps:
  - kernel: chatter(y, 0)
    global: 100000
outputs: [y]
