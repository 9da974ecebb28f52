# Corrects each frame, measures it and lists its spots in one pass, for a threshold that is known.
source: frames.cl
params:
  threshold: 500
inputs:
  frame: ushort[h, w]
  dark: float[h, w]
buffers:
  clean: ushort[h, w]
  row_total: ulong[h]
  row_peak: ushort[h]
  row_start: int[h + 1]
  total: ulong[1]
  peak: ushort[1]
  count: int[1]
  # No two spots touch, so at most a quarter of the pixels are spots.
  x: ushort[(h + 1) * (w + 1) / 4]
  y: ushort[(h + 1) * (w + 1) / 4]
  height: ushort[(h + 1) * (w + 1) / 4]
require: [h <= 65536, w <= 65536]
steps:
  - kernel: correct(frame, dark, clean, row_total, row_peak, w)
    global: h
  - kernel: count_spots(clean, row_peak, row_start, h, w, threshold)
    global: h
  - kernel: sum_up(row_total, row_peak, row_start, total, peak, count, h)
    global: 1
  - kernel: list_spots(clean, row_start, x, y, height, h, w, threshold)
    global: h
outputs:
  - clean.tif
  - figures.csv = total, peak, count
  - spots.csv = x[0:count[0]], y[0:count[0]], height[0:count[0]]
