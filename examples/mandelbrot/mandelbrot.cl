// Colours each point c by how soon z = z * z + c escapes. The picture is centred on (x, y).
kernel void mandelbrot(global uchar4 *picture, float x, float y, float pixel, int limit) {
  int col = get_global_id(0), w = get_global_size(0);
  int row = get_global_id(1), h = get_global_size(1);
  float2 c = (float2)(x + (col - w / 2) * pixel, y - (row - h / 2) * pixel), z = 0;
  int n = 0;
  for (; n < limit && dot(z, z) < 256; n++)
    z = (float2)(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;

  float3 colour = 0;
  if (n < limit) {
    float smooth = n + 4 - log2(log2(dot(z, z))); // a fractional count leaves no bands
    colour = 0.5f - 0.5f * cos(1.7f * log(max(smooth / 3, 1.0f)) + (float3)(0.0f, 0.35f, 0.8f));
  }
  picture[row * w + col] = (uchar4)(convert_uchar3_sat_rte(255 * colour), 255);
}
