// Each work-item takes a row, so the spots are listed in reading order on every device.

kernel void correct(global const ushort *restrict frame, global const float *restrict dark, global ushort *restrict clean,
                    global ulong *row_total, global ushort *row_peak, int w) {
  size_t row = get_global_id(0), start = row * w;
  uint total = 0, peak = 0;
  for (size_t i = start; i < start + w; i++) {
    float light = frame[i] - dark[i] + 0.5f;
    uint value = light > 0 ? (int)light : 0;
    clean[i] = value;
    total += value;
    peak = value > peak ? value : peak;
  }
  row_total[row] = total;
  row_peak[row] = peak;
}

// The last bin also counts all that is brighter.
kernel void count_values(global const ushort *clean, global uint *counts, int w, int bins) {
  size_t start = get_global_id(0) * w;
  for (size_t i = start; i < start + w; i++) atomic_inc(&counts[min((int)clean[i], bins - 1)]);
}

kernel void measure(global const ushort *clean, global ulong *row_total, global ushort *row_peak, int w) {
  size_t row = get_global_id(0), start = row * w;
  uint total = 0, peak = 0;
  for (size_t i = start; i < start + w; i++) {
    total += clean[i];
    peak = max(peak, (uint)clean[i]);
  }
  row_total[row] = total;
  row_peak[row] = peak;
}

// A spot is above the threshold, and brighter than its eight neighbours.
bool is_spot(global const ushort *clean, int x, int y, int h, int w, int threshold) {
  int value = clean[(size_t)y * w + x];
  if (value <= threshold) return false;
  for (int v = max(y - 1, 0); v <= min(y + 1, h - 1); v++)
    for (int u = max(x - 1, 0); u <= min(x + 1, w - 1); u++)
      if ((u != x || v != y) && clean[(size_t)v * w + u] >= value) return false;
  return true;
}

kernel void count_spots(global const ushort *clean, global const ushort *row_peak, global int *row_start, int h, int w, int threshold) {
  int y = get_global_id(0), spots = 0;
  if (row_peak[y] <= threshold) return;
  for (int x = 0; x < w; x++) spots += is_spot(clean, x, y, h, w, threshold);
  row_start[y + 1] = spots;
}

// Turns each row's number of spots into the place of its first.
kernel void sum_up(global const ulong *row_total, global const ushort *row_peak, global int *row_start,
                   global ulong *total, global ushort *peak, global int *count, int h) {
  for (int y = 0; y < h; y++) {
    total[0] += row_total[y];
    peak[0] = max(peak[0], row_peak[y]);
    row_start[y + 1] += row_start[y];
  }
  count[0] = row_start[h];
}

kernel void list_spots(global const ushort *clean, global const int *row_start,
                       global ushort *xs, global ushort *ys, global ushort *heights, int h, int w, int threshold) {
  int y = get_global_id(0), next = row_start[y];
  for (int x = 0; x < w && next < row_start[y + 1]; x++) {
    if (!is_spot(clean, x, y, h, w, threshold)) continue;
    xs[next] = x;
    ys[next] = y;
    heights[next] = clean[(size_t)y * w + x];
    next++;
  }
}
