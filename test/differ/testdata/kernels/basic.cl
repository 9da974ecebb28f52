#pragma OPENCL EXTENSION cl_khr_fp64 : enable

typedef struct {
  int id;
  float weight;
  ulong tag;
} item;

kernel void stir(global uchar *to, uint room, uint w, uint h, uint each, global const uchar *from, uint have, int salt) {
  ulong first = place(w, h) * each;
  for (ulong at = first; at < first + each && at < room; at++)
    mark(to, room, at, mixed(have ? from[(at + (uint)salt) % have] : 0, at + salt));
}

kernel void scale(global float *y, uint n, global const float *x, uint have, float gain) {
  uint i = get_global_id(0);
  if (i < n && i < have) {
    float sum = fma(gain, x[i], y[i]);
    y[i] = isnan(sum) ? 0 : sum;
  }
}

kernel void count(global uint *bins, uint n, global const uchar *from, uint have) {
  uint i = get_global_id(0);
  if (i < have && n > 0)
    atomic_add(&bins[mixed(from[i], i / 8) % n], from[i] + 1);
}

kernel void poke(global int *to, int at, int value) { to[at] = value; }

kernel void scalars(global uchar *to, uint room, char a, uchar b, short c, ushort d, int e, uint f, long g, ulong h,
                    float x, double y, float4 v, short3 s, constant uint4 *maybe) {
  ulong wide = isnan(y) ? 1 : as_ulong(y);
  uint all[] = {a, b, c, d, e, f, g, g >> 32, h, h >> 32, bits(x), wide, wide >> 32, bits(v.x), bits(v.y), bits(v.z), bits(v.w),
                s.x, s.y, s.z, maybe ? mixed(maybe->x, maybe->w) : 7};
  uint sum = get_global_id(0);
  for (int i = 0; i < 21; i++)
    sum = mixed(sum, all[i]);
  mark(to, room, get_global_id(0), sum);
}

uint digest(item it) { return mixed(mixed(it.id, as_uint(it.weight)), it.tag ^ it.tag >> 32); }

kernel void records(global uchar *to, uint room, global const item *items, uint n, item one) {
  uint i = get_global_id(0);
  mark(to, room, i, mixed(digest(one), n ? digest(items[i % n]) : i));
}
