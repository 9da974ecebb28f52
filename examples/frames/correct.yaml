# Subtracts the dark frame from each frame, and counts the values of all.
source: frames.cl
inputs:
  frame: ushort[h, w]
  dark: float[h, w]
buffers:
  clean: ushort[h, w]
  row_total: ulong[h]
  row_peak: ushort[h]
  counts: uint[4096]
require: [h <= 65536, w <= 65536]
steps:
  - kernel: correct(frame, dark, clean, row_total, row_peak, w)
    global: h
  - kernel: count_values(clean, counts, w, 4096)
    global: h
outputs:
  - clean.tif
  - histogram = sum(counts)
