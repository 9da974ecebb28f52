// The executor's own kernels. Each takes a table of rows, and 1 << shift
// work-items share a row.

typedef struct {
	long to;
	long from; // for a fill or a check, the eight bytes of its pattern
	int size;
	int fills;
} row;

// The bytes of a pattern, from an offset on.
uint pattern_at(long pattern, long offset) { return (ulong)pattern >> (offset & 7) * 8; }

void move_row(row r, uint shift, global uchar *to_base, global const uchar *from_base) {
	int lanes = 1 << shift, lane = get_global_id(0) & (lanes - 1);
	global uchar *to = to_base + r.to;
	global const uchar *from = r.fills ? to : from_base + r.from;

	// The body is the part that can go in aligned units. Bytes do the rest.
	int skew = r.fills ? 0 : r.to ^ r.from;
	int unit = (skew & 15) == 0 && r.size >= 16 ? 16 : (skew & 3) == 0 ? 4 : 1;
	int start = min(r.size, (int)(-r.to & (unit - 1)));
	int end = unit == 1 ? start : start + ((r.size - start) & -unit);
	if (unit == 16 && r.fills)
		for (int i = start + 16 * lane; i < end; i += 16 * lanes) *(global long2 *)(to + i) = (long2)r.from;
	else if (unit == 16)
		for (int i = start + 16 * lane; i < end; i += 16 * lanes) *(global long2 *)(to + i) = *(global const long2 *)(from + i);
	else
		for (int i = start + 4 * lane; i < end; i += 4 * lanes) *(global uint *)(to + i) = r.fills ? pattern_at(r.from, r.to + i) : *(global const uint *)(from + i);
	for (int i = lane; i < start; i += lanes) to[i] = r.fills ? pattern_at(r.from, r.to + i) : from[i];
	for (int i = end + lane; i < r.size; i += lanes) to[i] = r.fills ? pattern_at(r.from, r.to + i) : from[i];
}

kernel void move(global const uchar *table, long table_at, uint rows, uint shift, global uchar *to_base, global const uchar *from_base) {
	size_t number = get_global_id(0) >> shift;
	if (number < rows) move_row(((global const row *)(table + table_at))[number], shift, to_base, from_base);
}

// The table has the offset of each job's array. Without other, other_at is a pattern.
kernel void transfer(global const uchar *table, long table_at, uint rows, uint shift, global uchar *slots, long offset, int size,
                     global uchar *other, long other_at, long step, int out) {
	size_t number = get_global_id(0) >> shift;
	if (number >= rows) return;
	long here = ((global const long *)(table + table_at))[number] + offset, there = other_at + number * step;
	row r = {out ? there : here, out ? here : there, size, !other};
	move_row(r, shift, out ? other : slots, out ? slots : other);
}

// Lowers the result to the number of each row that no longer holds its pattern.
kernel void check(global const uchar *table, long table_at, uint rows, uint shift, global const uchar *base, global uchar *results, long result_at) {
	size_t number = get_global_id(0) >> shift;
	if (number >= rows) return;
	row r = ((global const row *)(table + table_at))[number];
	int lanes = 1 << shift, lane = get_global_id(0) & (lanes - 1);
	global const uchar *guard = base + r.to;

	int start = min(r.size, (int)(-r.to & 15));
	int end = start + ((r.size - start) & -16);
	long2 changed = 0;
	for (int i = start + 16 * lane; i < end; i += 16 * lanes) changed |= *(global const long2 *)(guard + i) ^ (long2)r.from;
	for (int i = lane; i < start; i += lanes) changed.x |= guard[i] ^ (uchar)pattern_at(r.from, r.to + i);
	for (int i = end + lane; i < r.size; i += lanes) changed.x |= guard[i] ^ (uchar)pattern_at(r.from, r.to + i);
	if (changed.x | changed.y) atomic_min((global uint *)(results + result_at), (uint)number);
}
