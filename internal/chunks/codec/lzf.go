package codec

// A dialect is LZF, or BloscLZ, which adds longer and farther matches to it.
type dialect int

const (
	lzf dialect = iota
	bloscLZ
)

// decode reads runs that each start with a byte of 3 and 5 bits. If the three are zero,
// literal bytes follow. Else they start the length of a match, and the five its distance.
func (d dialect) decode(dst, src []byte) (int, error) {
	n, at := 0, 0
	next := func() int { // zero past the end, which is noticed after the run
		at++
		if at > len(src) {
			return 0
		}
		return int(src[at-1])
	}
	for at < len(src) {
		first := next()
		length, low := first>>5, first&31
		if length == 0 || d == bloscLZ && at == 1 { // BloscLZ has a version in the first three bits
			end := at + low + 1
			if end > len(src) {
				return 0, errTruncated
			}
			if low+1 > len(dst)-n {
				return 0, errTooLong
			}
			n += copy(dst[n:], src[at:end])
			at = end
			continue
		}
		for more := length == 7; more; {
			added := next()
			length += added
			more = d == bloscLZ && added == 255
		}
		distance := low<<8 + next() + 1
		if d == bloscLZ && distance == 1<<13 {
			distance += next()<<8 + next()
		}
		from, end := n-distance, n+length+2
		switch {
		case at > len(src):
			return 0, errTruncated
		case from < 0:
			return 0, errDamaged
		case end > len(dst):
			return 0, errTooLong
		}
		for n < end { // a match may overlap itself
			n += copy(dst[n:end], dst[from:n])
		}
	}
	return n, nil
}
