# Measures each corrected frame, lists its bright spots, and sums them up by sample.
source: frames.cl
params:
  threshold:
inputs:
  clean: ushort[h, w]
buffers:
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
  - kernel: measure(clean, row_total, row_peak, w)
    global: h
  - kernel: count_spots(clean, row_peak, row_start, h, w, threshold)
    global: h
  - kernel: sum_up(row_total, row_peak, row_start, total, peak, count, h)
    global: 1
  - kernel: list_spots(clean, row_start, x, y, height, h, w, threshold)
    global: h
outputs:
  - figures.csv = total, peak, count
  - spots.csv = x[0:count[0]], y[0:count[0]], height[0:count[0]]
  - samples.csv = sum(count) by sample, mean(total) by sample, max(peak) by sample
