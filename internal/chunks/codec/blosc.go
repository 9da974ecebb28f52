package codec

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks/scratch"
)

// The flags of a Blosc frame. The three highest bits name its compressor.
const (
	bloscShuffled = 1 << iota
	bloscCopied
	bloscBitshuffled
	bloscReserved
	bloscUnsplit
)

const bloscVersion, bloscHeaderSize = 2, 16

var bloscCompressors = []decoder{bloscLZ.decode, decodeLZ4, decodeSnappy, zlibWrapper.inflate, decodeZstd}

// A bloscFrame is a header, the offset of each block, and the blocks in any order.
type bloscFrame struct {
	flags               byte
	itemSize, blockSize int
	decompress          decoder
}

func decodeBlosc(dst, src []byte) (int, error) {
	if len(src) < bloscHeaderSize {
		return 0, errTruncated
	}
	number := func(at int) int { return int(binary.LittleEndian.Uint32(src[at:])) }
	f := bloscFrame{flags: src[2], itemSize: int(src[3]), blockSize: number(8)}
	size, storedSize, compressor := number(4), number(12), int(f.flags>>5)
	switch {
	case src[0] != bloscVersion:
		return 0, fmt.Errorf("its format is %d, and only %d is known", src[0], bloscVersion)
	case storedSize > len(src):
		return 0, errTruncated
	case storedSize < len(src):
		return 0, errTrailing
	case size > len(dst):
		return 0, errTooLong
	case f.flags&bloscCopied != 0 || size == 0:
		return size, decoder(copyAll).fill(dst[:size], src[bloscHeaderSize:])
	case f.flags&bloscReserved != 0 || compressor >= len(bloscCompressors) || f.itemSize == 0 || f.blockSize == 0:
		return 0, errDamaged
	}
	f.decompress = bloscCompressors[compressor]

	blocks := (size + f.blockSize - 1) / f.blockSize
	first := bloscHeaderSize + 4*blocks
	used := first
	for i := range blocks {
		// Blocks that shared their bytes could take any time to decode.
		if used > len(src) {
			return 0, errDamaged
		}
		start := number(bloscHeaderSize + 4*i)
		if start < first || start > len(src) {
			return 0, errDamaged
		}
		rest, err := f.decodeBlock(dst[i*f.blockSize:min((i+1)*f.blockSize, size)], src[start:])
		if err != nil {
			return 0, err
		}
		used += len(src) - start - len(rest)
	}
	if used != len(src) {
		return 0, errDamaged
	}
	return size, nil
}

func (f bloscFrame) decodeBlock(dst, src []byte) (rest []byte, err error) {
	buffer := scratch.Borrow(len(dst))
	defer buffer.Release()
	items := len(dst) / f.itemSize
	switch {
	case f.flags&bloscShuffled != 0 && f.itemSize > 1:
		if rest, err = f.decompressBlock(buffer.Bytes, src); err != nil {
			return nil, err
		}
		unshuffle(dst, buffer.Bytes, f.itemSize)
		return rest, nil
	case f.flags&bloscBitshuffled != 0 && items%8 == 0: // Blosc leaves other blocks as they are
		if rest, err = f.decompressBlock(dst, src); err != nil {
			return nil, err
		}
		whole := dst[:items*f.itemSize]
		unshuffleBits(whole, whole, buffer.Bytes[:len(whole)], f.itemSize)
		return rest, nil
	}
	return f.decompressBlock(dst, src)
}

// decompressBlock reads one stream, or one for each byte of an item.
func (f bloscFrame) decompressBlock(dst, src []byte) (rest []byte, err error) {
	const mostStreams, leastStreamSize = 16, 128
	streams := f.itemSize
	if f.flags&bloscUnsplit != 0 || len(dst) < f.blockSize || streams > mostStreams || len(dst)/streams < leastStreamSize {
		streams = 1
	}
	if len(dst)%streams != 0 {
		return nil, errDamaged
	}
	for stream := range slices.Chunk(dst, len(dst)/streams) {
		if src, err = f.decompress.fillOrCopy(stream, src, binary.LittleEndian); err != nil {
			return nil, err
		}
	}
	return src, nil
}
