// Package codec undoes the compression, filters and checksums of stored chunks, and compresses those of outputs.
//
// Neither a chunk's bytes nor its list of codecs is trusted: whatever they hold,
// time and memory are bounded by the sizes of the buffers that the caller gives.
package codec

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks/scratch"
)

// A Codec is one step by which a chunk was encoded. Its names and arguments are a stored format.
type Codec struct {
	Name string `msgpack:"n"`
	Args []int  `msgpack:"a,omitempty"`
}

// A format says how to undo the codecs of one name.
type format struct {
	// decode returns how many bytes of dst it has filled. The arguments are within their ranges.
	decode func(dst, src []byte, args []int) (int, error)
	ranges []span
	// filter says that the encoded bytes are never more than the decoded ones.
	filter bool
}

type span struct{ least, most int }

var (
	anyCount     = span{1, math.MaxInt32}
	sampleSizes  = span{1, 8}
	sampleCounts = span{1, math.MaxUint16}
)

var formats = map[string]format{
	"zlib":            {decode: plain(zlibWrapper.inflate)},
	"gzip":            {decode: plain(gzipWrapper.inflate)},
	"zstd":            {decode: plain(decodeZstd)},
	"bzip2":           {decode: plain(decodeBzip2)},
	"lzf":             {decode: plain(lzf.decode)},
	"lz4":             {decode: plain(decodeSizedLZ4)},
	"lz4-blocks":      {decode: plain(decodeLZ4Blocks)},
	"blosc":           {decode: plain(decodeBlosc)},
	"shuffle":         {decode: decodeShuffle, ranges: []span{anyCount}, filter: true},
	"bitshuffle":      {decode: decodeBitshuffle, ranges: []span{anyCount, {0, math.MaxInt32}}, filter: true},
	"bitshuffle-lz4":  {decode: compressedBitshuffle(decodeLZ4), ranges: []span{anyCount}},
	"bitshuffle-zstd": {decode: compressedBitshuffle(decodeZstd), ranges: []span{anyCount}},
	"fletcher32":      {decode: checked(matchesFletcher32)},
	"crc32c":          {decode: checked(matchesCRC32C)},
	"lzw":             {decode: plain(decodeLZW)},
	"packbits":        {decode: plain(decodePackBits)},
	"reverse-bits":    {decode: plain(reverseBits), filter: true},
	"predictor":       {decode: decodePredictor, ranges: []span{sampleSizes, sampleCounts, anyCount, {0, 1}}, filter: true},
	"float-predictor": {decode: decodeFloatPredictor, ranges: []span{sampleSizes, sampleCounts, anyCount}, filter: true},
	"packed-bits":     {decode: decodePackedBits, ranges: []span{{1, 15}, anyCount}, filter: true},
	"png":             {decode: decodePNG, ranges: []span{anyCount, anyCount, {1, 4}, {1, 255}}},
	"jpeg":            {decode: decodeJPEG, ranges: []span{anyCount, anyCount, {1, 4}}},
}

// A decoder undoes a codec that has no arguments.
type decoder func(dst, src []byte) (int, error)

func plain(decode decoder) func(dst, src []byte, args []int) (int, error) {
	return func(dst, src []byte, _ []int) (int, error) { return decode(dst, src) }
}

var (
	errTooLong   = errors.New("it holds more bytes than it should")
	errTooShort  = errors.New("it holds fewer bytes than it should")
	errTruncated = errors.New("it is truncated")
	errTrailing  = errors.New("other bytes follow its end")
	errDamaged   = errors.New("it is damaged")
	errChecksum  = errors.New("its checksum is wrong")
)

// maxCodecs is as many filters as HDF5 allows.
const maxCodecs = 32

// Decode undoes codecs, which are listed in the order in which a writer applied them.
// It returns how many bytes came out. More than len(dst), which is that of a whole
// chunk, is an error; the caller checks for too few. It never writes to src, and may
// be called from all cores at once.
func Decode(dst, src []byte, codecs []Codec) (n int, err error) {
	if err := check(codecs); err != nil {
		return 0, err
	}
	if len(codecs) == 0 {
		return copyAll(dst, src)
	}
	// Each stage but the last fills a buffer, which is given back once the next has read it.
	previous := scratch.Borrow(0)
	defer func() { previous.Release() }()
	for i := len(codecs) - 1; i > 0; i-- {
		out := scratch.Borrow(encodedRoom(len(dst), codecs[:i]))
		n, err = codecs[i].decode(out.Bytes, src)
		previous.Release()
		previous = out
		if err != nil {
			return 0, err
		}
		src = out.Bytes[:n]
	}
	return codecs[0].decode(dst, src)
}

func (c Codec) decode(dst, src []byte) (int, error) {
	n, err := formats[c.Name].decode(slices.Clip(dst), slices.Clip(src), c.Args)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", c.Name, err)
	}
	return n, nil
}

func check(codecs []Codec) error {
	if len(codecs) > maxCodecs {
		return fmt.Errorf("%d codecs are past the limit of %d", len(codecs), maxCodecs)
	}
	for _, c := range codecs {
		f, ok := formats[c.Name]
		if !ok {
			return fmt.Errorf("the codec %.40q is unknown", c.Name)
		}
		if !slices.EqualFunc(c.Args, f.ranges, func(arg int, s span) bool { return s.least <= arg && arg <= s.most }) {
			return fmt.Errorf("%s cannot have the arguments %.40s", c.Name, fmt.Sprint(c.Args))
		}
	}
	return nil
}

// encodedRoom is the most bytes that codecs may have made of a chunk. A compressor
// adds a header, and makes noise longer: LZW by half.
func encodedRoom(size int, codecs []Codec) int {
	for _, c := range codecs {
		if !formats[c.Name].filter {
			return 2*size + 4096
		}
	}
	return size
}

func copyAll(dst, src []byte) (int, error) {
	if len(src) > len(dst) {
		return 0, errTooLong
	}
	return copy(dst, src), nil
}

// fill decodes a part whose size is known.
func (decode decoder) fill(dst, src []byte) error {
	n, err := decode(slices.Clip(dst), src)
	if err != nil {
		return err
	}
	if n < len(dst) {
		return errTooShort
	}
	return nil
}
