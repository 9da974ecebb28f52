// What the sample took out of each ray, by Beer and Lambert's law. A pixel counts as at least one photon.
kernel void absorption(global const ushort *counts, global const float *offset, global const float *beam, global float *absorbed, int n) {
  int column = get_global_id(0), i = get_global_id(1) * n + column;
  absorbed[i] = log(fmax(beam[column], 1.0f) / fmax(counts[i] - offset[column], 1.0f));
}

kernel void filter(global const float *absorbed, global const float *ramp, global float *filtered, int n) {
  int column = get_global_id(0), row = get_global_id(1) * n;
  float sum = 0;
  for (int other = 0; other < n; other++)
    sum += absorbed[row + other] * ramp[abs(column - other)];
  filtered[row + column] = sum;
}

// A row between its columns, with zeros beyond its ends.
float between(global const float *row, float place, int n) {
  int left = floor(place);
  float a = left >= 0 && left < n ? row[left] : 0, b = left >= -1 && left < n - 1 ? row[left + 1] : 0;
  return mix(a, b, place - left);
}

kernel void back_project(global const float *filtered, global const float *cosine, global const float *sine, global float *slice,
                         float axis, int angles, int n) {
  float x = get_global_id(0) - 0.5f * (n - 1), y = get_global_id(1) - 0.5f * (n - 1), sum = 0;
  for (int a = 0; a < angles; a++)
    sum += between(filtered + a * n, axis + x * cosine[a] + y * sine[a], n);
  slice[get_global_id(1) * n + get_global_id(0)] = sum * M_PI_F / angles;
}
