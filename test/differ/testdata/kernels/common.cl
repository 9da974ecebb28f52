// No kernel has a race, and all but poke keep within the lengths that they are given.
// They write bytes, so that one kernel serves arrays of every type.

uint mixed(uint a, uint b) {
  uint h = (a ^ b) * 0x9E3779B1u + b;
  return h ^ h >> 15;
}

// The payload of a computed NaN is the compiler's choice.
uint bits(float x) { return isnan(x) ? 1 : as_uint(x); }

// The work-item's number in a launch whose ids stay below w and h.
ulong place(uint w, uint h) { return (get_global_id(2) * h + get_global_id(1)) * w + get_global_id(0); }

// The old byte counts, so a step that runs twice or out of order shows.
void mark(global uchar *to, uint room, ulong at, uint value) {
  if (at < room)
    to[at] = mixed(to[at], value);
}
