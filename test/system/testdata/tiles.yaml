# Gives x back from its tiles, as one array in each format.
inputs: {x: "uint[h, w]"}
buffers: {y: "uint[h, w]", z: "uint[h, w]"}
tiles: {h: 0}
steps:
  - copy: y = x
  - copy: z = x
outputs: [x, y.zarr, z.h5]
