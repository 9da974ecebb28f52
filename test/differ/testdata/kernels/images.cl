uint digest(float4 p) { return mixed(mixed(bits(p.x), bits(p.y)), mixed(bits(p.z), bits(p.w))); }

kernel void look(global uchar *to, uint room, read_only image2d_t image, sampler_t sampler, float step) {
  uint i = get_global_id(0);
  mark(to, room, i, digest(read_imagef(image, sampler, (float2)(i % 5, i / 5) * step)));
}

kernel void look3(global uchar *to, uint room, read_only image3d_t image) {
  int i = get_global_id(0);
  int4 size = get_image_dim(image);
  uint4 p = read_imageui(image, (int4)(i % size.x, i / size.x % size.y, i / 3 % size.z, 0));
  mark(to, room, i, mixed(mixed(p.x, p.y), mixed(p.z, p.w)));
}

kernel void paint(write_only image2d_t image, int salt) {
  int2 at = (int2)(get_global_id(0), get_global_id(1));
  uint h = mixed(at.x + 100 * at.y, salt);
  if (at.x < get_image_width(image) && at.y < get_image_height(image))
    write_imagef(image, at, convert_float4(as_uchar4(h)) * 0x1p-8f);
}
