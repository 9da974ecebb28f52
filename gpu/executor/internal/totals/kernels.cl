// These add jobs' arrays to what package reduce keeps of them, with its digits and keys.
// They use only integers, so that no device rounds or flushes anything.

// A format is an element's bytes, plus one of these.
#define SIGNED 16
#define FLOAT 32
#define BYTES(format) (format & 15)

// The table starts with a share for each slot that has jobs, and their runs follow.
typedef struct { long slot, first_run, end_run; } share;
typedef struct { long staged, count, job; } run;

// A work-item takes one element of all jobs of one share.
#define JOBS global const long *table, uint shares, global const uchar *staged, uint length, int format
#define BEGIN \
	uint id = get_global_id(0), element = id % length; \
	if (id / length >= shares) return; \
	share own = ((global const share *)table)[id / length]; \
	long at = own.slot * length + element
#define EACH_JOB \
	for (global const run *r = (global const run *)table + own.first_run; r < (global const run *)table + own.end_run; r++) \
		for (long nth = 0; nth < r->count; nth++)
#define WORD load(staged, (r->staged + nth) * length + element, format)

ulong load(global const uchar *staged, long i, int format) {
	switch (format & ~FLOAT) {
	case 1: return staged[i];
	case 2: return ((global const ushort *)staged)[i];
	case 4: return ((global const uint *)staged)[i];
	case 1 + SIGNED: return (long)((global const char *)staged)[i];
	case 2 + SIGNED: return (long)((global const short *)staged)[i];
	case 4 + SIGNED: return (long)((global const int *)staged)[i];
	default: return ((global const ulong *)staged)[i];
	}
}

// A finite number is magnitude * 2^exponent. Any other has a magnitude of 0, and odd is its digit.
#define FINITE -1
#define NOT_A_NUMBER 0
typedef struct { ulong magnitude; int exponent, negative, odd; } number;

number decompose(ulong word, int format) {
	if (!(format & FLOAT)) {
		int negative = (format & SIGNED) && (long)word < 0;
		number whole = {negative ? -word : word, 0, negative, FINITE};
		return whole;
	}
	int bits = 8 * BYTES(format), fraction_bits = bits == 16 ? 10 : bits == 32 ? 23 : 52;
	int top = (1 << (bits - 1 - fraction_bits)) - 1, power = (int)(word >> fraction_bits) & top;
	ulong one = (ulong)1 << fraction_bits, fraction = word & (one - 1);
	number n = {power ? fraction | one : fraction, max(power, 1) - top / 2 - fraction_bits, (int)(word >> (bits - 1)), FINITE};
	if (power == top) {
		n.magnitude = 0;
		n.odd = fraction ? NOT_A_NUMBER : 1 + n.negative;
	}
	return n;
}

// Widens a range, which has the lowest and the highest bit of any value, and whether any is not finite.
kernel void measure(JOBS, volatile global int *range) {
	BEGIN;
	int lowest = INT_MAX, highest = INT_MIN, odd = 0;
	EACH_JOB {
		number n = decompose(WORD, format);
		odd |= n.odd != FINITE;
		if (!n.magnitude) continue;
		lowest = min(lowest, n.exponent + 63 - (int)clz(n.magnitude & -n.magnitude));
		highest = max(highest, n.exponent + 63 - (int)clz(n.magnitude));
	}
	if (lowest < range[0]) atomic_min(range, lowest);
	if (highest > range[1]) atomic_max(range + 1, highest);
	if (odd > range[2]) atomic_max(range + 2, odd);
}

// Returns 32 bits of a number of two words, from one on.
uint bits_from(ulong high, ulong low, int bit) {
	if (bit <= -32 || bit >= 128) return 0;
	if (bit <= 0) return low << -bit;
	return bit < 64 ? low >> bit | high << (64 - bit) : high >> (bit - 64);
}

// Adds one digit of the values to a power of 1 or 2. With a power of 0, it counts those that are not finite.
kernel void add(JOBS, global long *digits, int digit, int power) {
	BEGIN;
	long sum = 0;
	EACH_JOB {
		number n = decompose(WORD, format);
		int bit = 32 * digit - power * n.exponent;
		if (power == 0) sum += n.odd == digit;
		else if (power == 2) sum += bits_from(mul_hi(n.magnitude, n.magnitude), n.magnitude * n.magnitude, bit);
		else sum += (n.negative ? -1 : 1) * (long)bits_from(0, n.magnitude, bit);
	}
	if (sum) digits[at] += sum;
}

#define TOP_BIT ((ulong)1 << 63)

// A float's key is made of its bits as a double.
ulong key_of(ulong word, int format, ulong flip, int zeros_tie) {
	if (!(format & FLOAT)) return word ^ flip ^ (format & SIGNED ? TOP_BIT : 0);
	number n = decompose(word, format);
	if (n.odd == NOT_A_NUMBER) return ULONG_MAX;
	ulong bits = word & ~TOP_BIT;
	if (n.odd != FINITE) bits = (ulong)0x7ff << 52;
	else if (!n.magnitude) bits = 0;
	else if (BYTES(format) < 8) {
		int zeros = clz(n.magnitude);
		bits = (ulong)(n.exponent + 63 - zeros + 1023) << 52 | n.magnitude << zeros << 1 >> 12;
	}
	return (n.negative && (bits || !zeros_tie) ? ~(bits | TOP_BIT) : bits | TOP_BIT) ^ flip;
}

// Keeps the greatest key and, if there are jobs, the lowest that has it.
kernel void keep(JOBS, global ulong *keys, global ulong *jobs, int seeks_job, ulong flip) {
	BEGIN;
	ulong best = keys[at], best_job = seeks_job ? jobs[at] : 0;
	EACH_JOB {
		ulong key = key_of(WORD, format, flip, seeks_job), job = ~(r->job + nth);
		if (key > best || (key == best && job > best_job)) {
			best = key;
			best_job = job;
		}
	}
	keys[at] = best;
	if (seeks_job) jobs[at] = best_job;
}
