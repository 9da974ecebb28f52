package codec

import (
	"bytes"
	oldlzw "compress/lzw"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"unsafe"

	"golang.org/x/image/tiff/lzw"
)

var errPartRow = errors.New("it ends within a row")

func decodeLZW(dst, src []byte) (int, error) {
	in := bytes.NewReader(src)
	r := lzw.NewReader(in, lzw.MSB, 8)
	// Before TIFF 5 the codes were GIF's. The first one, which clears the table, tells them apart.
	if len(src) >= 2 && src[0] == 0 && src[1]&1 != 0 {
		r = oldlzw.NewReader(in, oldlzw.LSB, 8)
	}
	defer r.Close()
	n, err := readAll(dst, r)
	// Some writers leave the end code out, or give it the wrong width. A truncated stream then shows by its size.
	if in.Len() == 0 && !errors.Is(err, errTooLong) {
		return n, nil
	}
	return n, err
}

// isPadding reports whether all bytes are zero. Some writers round a strip's length up.
func isPadding(rest []byte) bool { return len(bytes.TrimLeft(rest, "\x00")) == 0 }

func decodePackBits(dst, src []byte) (int, error) {
	n := 0
	for len(src) > 0 {
		code := int(int8(src[0]))
		switch {
		case code == -128:
			src = src[1:]
		case code == 0 && len(src) == 1, n == len(dst) && isPadding(src):
			return n, nil
		case len(src) < 2+max(code, 0):
			return 0, errTruncated
		case 1+max(code, -code) > len(dst)-n:
			return 0, errTooLong
		case code >= 0:
			n += copy(dst[n:], src[1:2+code])
			src = src[2+code:]
		default:
			for range 1 - code {
				dst[n] = src[1]
				n++
			}
			src = src[2:]
		}
	}
	return n, nil
}

func reverseBits(dst, src []byte) (int, error) {
	n, err := copyAll(dst, src)
	for i, b := range dst[:n] {
		dst[i] = bits.Reverse8(b)
	}
	return n, err
}

// eachRow calls decode for rows of the given sizes.
func eachRow(dst, src []byte, dstSize, srcSize int, decode func(dst, src []byte)) (int, error) {
	if len(src)%srcSize != 0 {
		return 0, errPartRow
	}
	if len(src)/srcSize > len(dst)/dstSize {
		return 0, errTooLong
	}
	n := 0
	for row := range slices.Chunk(src, srcSize) {
		decode(dst[n:n+dstSize], row)
		n += dstSize
	}
	return n, nil
}

var adders = map[int]func(dst, src []byte, samples int, bigEndian bool){
	1: addUp[uint8], 2: addUp[uint16], 4: addUp[uint32], 8: addUp[uint64],
}

func decodePredictor(dst, src []byte, args []int) (int, error) {
	sampleSize, samples, width, bigEndian := args[0], args[1], args[2], args[3] == 1
	add, ok := adders[sampleSize]
	if !ok {
		return 0, fmt.Errorf("a sample cannot have %d bytes", sampleSize)
	}
	rowSize := sampleSize * samples * width
	return eachRow(dst, src, rowSize, rowSize, func(dst, src []byte) { add(dst, src, samples, bigEndian) })
}

// addUp adds to each sample of a row that of the pixel before it. The host is little-endian.
func addUp[T uint8 | uint16 | uint32 | uint64](dst, src []byte, samples int, bigEndian bool) {
	size := int(unsafe.Sizeof(T(0)))
	sums := unsafe.Slice((*T)(unsafe.Pointer(&dst[0])), len(dst)/size)
	differences := unsafe.Slice((*T)(unsafe.Pointer(&src[0])), len(sums))
	ordered := func(v T) T {
		if bigEndian {
			return T(bits.ReverseBytes64(uint64(v)) >> (64 - 8*size))
		}
		return v
	}
	for first := range samples {
		var sum T
		for i := first; i < len(sums); i += samples {
			sum += ordered(differences[i])
			sums[i] = ordered(sum)
		}
	}
}

// decodeFloatPredictor reads rows of differences between bytes. A row has a plane
// for each byte of a sample, the highest first.
func decodeFloatPredictor(dst, src []byte, args []int) (int, error) {
	sampleSize, samples, count := args[0], args[1], args[1]*args[2]
	return eachRow(dst, src, sampleSize*count, sampleSize*count, func(dst, src []byte) {
		for first := range samples {
			var sum byte
			for plane := range sampleSize {
				differences, sums := src[plane*count:][:count], dst[sampleSize-1-plane:]
				for i := first; i < count; i += samples {
					sum += differences[i]
					sums[i*sampleSize] = sum
				}
			}
		}
	})
}

func decodePackedBits(dst, src []byte, args []int) (int, error) {
	depth, count := args[0], args[1]
	return eachRow(dst, src, (depth+7)/8*count, (depth*count+7)/8, func(dst, src []byte) {
		pending, have := 0, 0
		for i := range count {
			for ; have < depth; have += 8 {
				pending, src = pending<<8|int(src[0]), src[1:]
			}
			have -= depth
			sample := pending >> have & (1<<depth - 1)
			if depth > 8 {
				binary.LittleEndian.PutUint16(dst[2*i:], uint16(sample))
			} else {
				dst[i] = byte(sample)
			}
		}
	})
}
