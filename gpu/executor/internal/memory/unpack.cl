// Decodes bitshuffle-LZ4, with a work-group for each block. The host has checked where the blocks lie,
// but nothing in them is trusted.

typedef struct {
	long to, from;
	int stored; // bytes
	int items;  // fewer than eight are stored as they are
} block;

// Reads the rest of a length whose first four bits are all set. One that has no end comes out as more than most.
int extend(int length, int most, global const uchar *in, int *at, int end) {
	for (int more = length == 15 ? 255 : 0; more == 255 && length <= most; length += more)
		more = *at < end ? in[(*at)++] : most + 256;
	return length;
}

// Returns whether an LZ4 block has just size bytes. All work-items parse it, and they share the copying.
bool decode_lz4(local uchar *out, int size, global const uchar *in, int end) {
	int lane = get_local_id(0), lanes = get_local_size(0), at = 0, done = 0;
	bool sound = end > 0, last = !sound;
	while (!last) {
		int token = in[at++], literals = extend(token >> 4, size, in, &at, end);
		sound = literals <= min(end - at, size - done);
		if (!sound) literals = 0;
		for (int i = lane; i < literals; i += lanes) out[done + i] = in[at + i];
		at += literals;
		done += literals;

		// A block ends with literals, so another token follows each match.
		int back = 1, length = 0;
		if (end - at > 2) {
			back = in[at] | in[at + 1] << 8;
			at += 2;
			length = extend(token & 15, size, in, &at, end) + 4;
			sound = sound && back > 0 && back <= done && length <= size - done && at < end;
		} else {
			sound = sound && at == end && done == size && (token & 15) == 0;
		}
		if (!sound) length = 0;
		barrier(CLK_LOCAL_MEM_FENCE);
		for (int i = lane; i < length; i += lanes) out[done + i] = out[done - back + (i < back ? i : back == 1 ? 0 : i % back)];
		done += length;
		last = length == 0;
	}
	return sound;
}

// Returns a byte of each of eight items, from eight rows that each have one bit of it.
uint8 join_bits(local const uchar *rows, int width) {
	ulong x = 0, differ;
	for (int row = 0; row < 8; row++) x |= (ulong)rows[row * width] << 8 * row;
	differ = (x ^ x >> 7) & 0x00aa00aa00aa00aaUL, x ^= differ ^ differ << 7;
	differ = (x ^ x >> 14) & 0x0000cccc0000ccccUL, x ^= differ ^ differ << 14;
	differ = (x ^ x >> 28) & 0x00000000f0f0f0f0UL, x ^= differ ^ differ << 28;
	return convert_uint8(as_uchar8(x));
}

// Converts the bits of items that have size bytes.
uint8 widen(uint8 bits, int size, int is_signed, int to_float) {
	int spare = 32 - 8 * size;
	int8 extended = as_int8(bits << spare) >> spare;
	if (to_float) return as_uint8(is_signed ? convert_float8_rte(extended) : convert_float8_rte(bits));
	return is_signed ? as_uint8(extended) : bits;
}

// The table starts with a long, which a damaged block sets.
kernel void unpack(global uchar *table, long table_at, global const uchar *chunks, global uchar *arrays, local uchar *rows,
                   int size, int is_signed, int to_size, int to_float) {
	block b = ((global const block *)(table + table_at + 8))[get_group_id(0)];
	int lane = get_local_id(0), width = b.items / 8;
	global const uchar *in = chunks + b.from;
	global uchar *to = arrays + b.to;

	bool sound = decode_lz4(rows, b.items * size, in, width > 0 ? b.stored : 0);
	barrier(CLK_LOCAL_MEM_FENCE);
	if (width > 0 && !sound) table[table_at] = 1;
	for (int i = lane; i < width; i += get_local_size(0)) {
		uint8 bits = 0;
		for (int byte = 0; byte < size; byte++) bits |= join_bits(rows + 8 * byte * width + i, width) << 8 * byte;
		bits = widen(bits, size, is_signed, to_float);
		if (to_size == 1) ((global uchar8 *)to)[i] = convert_uchar8(bits);
		else if (to_size == 2) ((global ushort8 *)to)[i] = convert_ushort8(bits);
		else ((global uint8 *)to)[i] = bits;
	}
	for (int i = lane; width == 0 && i < b.items; i += get_local_size(0)) {
		uint bits = 0;
		for (int byte = 0; byte < size; byte++) bits |= (uint)in[i * size + byte] << 8 * byte;
		bits = widen((uint8)bits, size, is_signed, to_float).s0;
		for (int byte = 0; byte < to_size; byte++) to[i * to_size + byte] = bits >> 8 * byte;
	}
}
