package codec

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/huff0"
	"github.com/klauspost/compress/zstd"

	"github.com/clfleet/clfleet/internal/chunks/scratch"
	"github.com/clfleet/clfleet/internal/threshold"
)

var zstdEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithAllLitEntropyCompression(true))
})

// EncodeZstd writes data as one frame with a checksum, at about level 1. It may be called from all cores at once.
//
// Noisy numbers have many short matches by chance, which take most of the time and save little.
// Where a sample shows that, the frame has none.
func EncodeZstd(w io.Writer, data []byte) error {
	e, err := zstdEncoder()
	if err != nil {
		return err
	}
	buffer := scratch.Borrow(e.MaxEncodedSize(len(data)))
	defer buffer.Release()
	frame := buffer.Bytes[:0]
	if len(data) < threshold.SampledChunkBytes || matchesPay(e, sampleOf(data), frame) {
		frame = e.EncodeAll(data, frame)
	} else {
		frame = appendLiteralFrame(frame, data)
	}
	_, err = w.Write(frame)
	return err
}

// sampleOf takes a small part of the data, from all over it. Its pieces are long enough to show rows that repeat.
func sampleOf(data []byte) (sample []byte) {
	const piece = 32 << 10
	pieces := max(len(data)/32/piece, 1)
	sample = make([]byte, 0, pieces*piece)
	for i := range pieces {
		sample = append(sample, data[(2*i+1)*(len(data)-piece)/(2*pieces):][:piece]...)
	}
	return sample
}

// matchesPay reports whether matches save a third, or more.
func matchesPay(e *zstd.Encoder, sample, room []byte) bool {
	return 3*len(e.EncodeAll(sample, room)) <= 2*len(appendLiteralFrame(room, sample))
}

var huffmanCoders = sync.Pool{New: func() any { return &huff0.Scratch{Reuse: huff0.ReusePolicyNone} }}

// appendLiteralFrame appends a frame of RFC 8878 whose blocks have only literals. The data is not empty.
func appendLiteralFrame(frame, data []byte) []byte {
	const magic, longSizeAndChecksum, windowOfABlock, blockBytes = 0xfd2fb528, 0xc4, 7 << 3, 128 << 10
	const raw, repeated, compressed = 0, 1, 2
	frame = append(binary.LittleEndian.AppendUint32(frame, magic), longSizeAndChecksum, windowOfABlock)
	frame = binary.LittleEndian.AppendUint64(frame, uint64(len(data)))
	coder := huffmanCoders.Get().(*huff0.Scratch)
	defer huffmanCoders.Put(coder)
	var done int
	for block := range slices.Chunk(data, blockBytes) {
		done += len(block)
		header := func(kind, size int) []byte {
			last := done / len(data)
			return appendLittleEndian(frame, last|kind<<1|size<<3, 3)
		}
		const literalsHeader, inFourStreams, noSequences = 5, 2 | 3<<2, 0
		coded, _, err := huff0.Compress4X(block, coder)
		switch size := literalsHeader + len(coded) + 1; {
		case errors.Is(err, huff0.ErrUseRLE):
			frame = append(header(repeated, len(block)), block[0])
		case err != nil || size >= len(block):
			frame = append(header(raw, len(block)), block...)
		default:
			frame = appendLittleEndian(header(compressed, size), inFourStreams|len(block)<<4|len(coded)<<22, literalsHeader)
			frame = append(append(frame, coded...), noSequences)
		}
	}
	return binary.LittleEndian.AppendUint32(frame, uint32(xxhash.Sum64(data)))
}

func appendLittleEndian(b []byte, n, size int) []byte {
	return binary.LittleEndian.AppendUint64(b, uint64(n))[:len(b)+size]
}
