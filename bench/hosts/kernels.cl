// Both sides run these, with `pixel` and `total` defined in front.

kernel void correct(global const pixel *frame, global pixel *clean, global uint *bright) {
  size_t i = get_global_id(0);
  clean[i] = sub_sat(frame[i], (pixel)3);
  if (frame[i] > 24) atomic_inc(bright);
}

kernel void relax(global const float *now, global float *next, int width) {
  int i = (get_global_id(1) + 1) * width + get_global_id(0) + 1;
  next[i] = (now[i - width] + now[i - 1] + now[i + 1] + now[i + width]) * 0.25f;
}

// A launch of one item scores one candidate, and a wider one a generation.
kernel void score(global const float *candidates, global const float *times, global float *scores) {
  global const float *p = candidates + 4 * get_global_id(0);
  float squares = 0;
  for (int i = 0; i < 500; i++) {
    float miss = p[0] * exp(-p[1] * times[i]) - cos(times[i]);
    squares += miss * miss;
  }
  scores[get_global_id(0)] = squares;
}

// Only the hand-written host needs the rest.

kernel void add_pixels(global const pixel *frame, global total *sums) {
  sums[get_global_id(0)] += frame[get_global_id(0)];
}

kernel void add_powers(global const float *frame, global double *sums) {
  size_t i = get_global_id(0);
  double value = frame[i];
  sums[i] += value;
  sums[get_global_size(0) + i] += value * value;
}

kernel void unshuffle(global const uchar *planes, global pixel *frame) {
  size_t i = get_global_id(0);
  pixel value = 0;
  for (int plane = 0; plane < sizeof(pixel); plane++) value |= (pixel)planes[plane * get_global_size(0) + i] << 8 * plane;
  frame[i] = value;
}
