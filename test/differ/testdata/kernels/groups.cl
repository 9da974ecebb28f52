uint axis(uint d) {
  uint sizes = mixed(mixed(get_global_size(d), get_num_groups(d)), mixed(get_local_size(d), get_global_offset(d)));
  return mixed(sizes, mixed(get_group_id(d), get_local_id(d)));
}

kernel void geometry(global uchar *to, uint room, uint w, uint h) {
  uint computed = get_global_id(room % 3) + get_global_size(room % 3); // no compiler can tell which dimension
  mark(to, room, place(w, h), mixed(mixed(axis(0), axis(1)), mixed(axis(2), get_work_dim() + computed)));
}

// Each work-item takes the value of the next in its group.
kernel void neighbour(global uchar *to, uint room, global const uchar *from, uint have, local uint *shared) {
  uint i = get_global_id(0), own = get_local_id(0);
  shared[own] = have ? mixed(from[i % have], i) : i;
  barrier(CLK_LOCAL_MEM_FENCE);
  mark(to, room, i, shared[(own + 1) % get_local_size(0)]);
}

kernel __attribute__((reqd_work_group_size(8, 1, 1))) void fold(global uchar *to, uint room, global const uchar *from, uint have) {
  local uint shared[8];
  uint i = get_global_id(0), own = get_local_id(0);
  shared[own] = have ? from[i % have] : i;
  for (uint width = 4; width > 0; width /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own < width)
      shared[own] = mixed(shared[own], shared[own + width]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  mark(to, room, i, shared[0] + own);
}
