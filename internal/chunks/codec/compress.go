package codec

import (
	"bytes"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// readAll reads a stream to its end, where its checksum is. With an error too, it says how far it came.
func readAll(dst []byte, r io.Reader) (n int, err error) {
	for err == nil {
		into := dst[n:]
		if n == len(dst) {
			into = make([]byte, 1)
		}
		var got int
		got, err = r.Read(into)
		if n += got; n > len(dst) {
			return 0, errTooLong
		}
	}
	if errors.Is(err, io.EOF) {
		return n, nil
	}
	return n, reword(err)
}

// reword puts a library's error into this package's words.
func reword(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return errTruncated
	case errors.Is(err, zlib.ErrChecksum), errors.Is(err, gzip.ErrChecksum), errors.Is(err, zstd.ErrCRCMismatch):
		return errChecksum
	case errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return errTooLong
	}
	return errDamaged
}

func decodeBzip2(dst, src []byte) (int, error) {
	return readAll(dst, bzip2.NewReader(bytes.NewReader(src)))
}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
})

func decodeZstd(dst, src []byte) (int, error) {
	d, err := zstdDecoder()
	if err != nil {
		return 0, err
	}
	out, err := d.DecodeAll(src, dst[:0])
	if err != nil {
		return 0, reword(err)
	}
	return copyAll(dst, out) // which costs nothing unless the library has moved them
}

func decodeSnappy(dst, src []byte) (int, error) {
	if size, err := snappy.DecodedLen(src); err != nil || size > len(dst) {
		return 0, errDamaged
	}
	out, err := snappy.Decode(dst, src)
	if err != nil {
		return 0, errDamaged
	}
	return len(out), nil
}

func decodeLZ4(dst, src []byte) (int, error) {
	n, err := lz4.UncompressBlock(src, dst)
	if err != nil {
		return 0, errDamaged
	}
	return n, nil
}

func decodeSizedLZ4(dst, src []byte) (int, error) {
	if len(src) < 4 {
		return 0, errTruncated
	}
	size := int(binary.LittleEndian.Uint32(src))
	if size > len(dst) {
		return 0, errTooLong
	}
	return size, decoder(decodeLZ4).fill(dst[:size], src[4:])
}

func decodeLZ4Blocks(dst, src []byte) (int, error) {
	dst, blockSize, src, err := cutHeader(dst, src)
	if err != nil {
		return 0, err
	}
	for block := range slices.Chunk(dst, max(blockSize, 1)) {
		if src, err = decoder(decodeLZ4).fillOrCopy(block, src, binary.BigEndian); err != nil {
			return 0, err
		}
	}
	if len(src) > 0 {
		return 0, errTrailing
	}
	return len(dst), nil
}

// cutHeader reads the sizes that HDF5's LZ4 and bitshuffle filters start with, and cuts dst to the stated one.
func cutHeader(dst, src []byte) (out []byte, blockSize int, rest []byte, err error) {
	if len(src) < 12 {
		return nil, 0, nil, errTruncated
	}
	size := binary.BigEndian.Uint64(src)
	if size > uint64(len(dst)) {
		return nil, 0, nil, errTooLong
	}
	return dst[:size], int(binary.BigEndian.Uint32(src[8:])), src[12:], nil
}

// cutBlock takes a block off src, where it follows its 4-byte length.
func cutBlock(src []byte, order binary.ByteOrder) (block, rest []byte, err error) {
	if len(src) < 4 || int(order.Uint32(src)) > len(src)-4 {
		return nil, nil, errTruncated
	}
	end := 4 + int(order.Uint32(src))
	return src[4:end], src[end:], nil
}

// fillOrCopy decodes the first block of src, which is stored as it is if that is no longer.
func (decode decoder) fillOrCopy(dst, src []byte, order binary.ByteOrder) (rest []byte, err error) {
	block, rest, err := cutBlock(src, order)
	if err != nil {
		return nil, err
	}
	if len(block) == len(dst) {
		decode = copyAll
	}
	return rest, decode.fill(dst, block)
}
