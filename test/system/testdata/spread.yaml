# Reductions of some 30 bytes an element.
params: {a: 1, n: 1}
buffers: {y: "float[n]"}
steps:
  - fill: y[i] = 0.37 * (i % 101 + a) for i
outputs: ["s = std(y)"]
