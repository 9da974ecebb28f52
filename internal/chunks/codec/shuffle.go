package codec

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks/scratch"
)

func decodeShuffle(dst, src []byte, args []int) (int, error) {
	if len(src) > len(dst) {
		return 0, errTooLong
	}
	unshuffle(dst, src, args[0])
	return len(src), nil
}

// unshuffle makes items of src, which has a plane for each of their bytes, and then what was left over.
func unshuffle(dst, src []byte, itemSize int) {
	items := len(src) / itemSize
	if itemSize == 1 || items == 0 {
		copy(dst, src)
		return
	}
	done := unshuffleWide(dst, src, items, itemSize)
	for plane := range itemSize {
		for i, b := range src[plane*items:][done:items] {
			dst[(done+i)*itemSize+plane] = b
		}
	}
	copy(dst[items*itemSize:], src[items*itemSize:])
}

// unshuffleBits makes items of src, which has a row for each of their bits. Their number
// is a multiple of 8. It overwrites planes, which is as long as src. Dst may be src.
func unshuffleBits(dst, src, planes []byte, itemSize int) {
	items := len(src) / itemSize
	for at := 0; at < len(src); at += items {
		joinBits(planes[at:at+items], src[at:at+items])
	}
	unshuffle(dst, planes, itemSize)
}

// joinBits makes bytes of eight rows, which each have one bit of every byte.
func joinBits(dst, rows []byte) {
	width := len(rows) / 8
	for i := joinBitsWide(dst, rows); i < width; i++ {
		var x uint64
		for row := range 8 {
			x |= uint64(rows[row*width+i]) << (8 * row)
		}
		// This transposes 8 by 8 bits: within squares of two, then of four, then of eight.
		x = swapBits(x, 0x00aa00aa00aa00aa, 7)
		x = swapBits(x, 0x0000cccc0000cccc, 14)
		x = swapBits(x, 0x00000000f0f0f0f0, 28)
		binary.LittleEndian.PutUint64(dst[8*i:], x)
	}
}

// swapBits exchanges the bits of a mask with those that lie a distance above them.
func swapBits(x, mask uint64, distance int) uint64 {
	differ := (x ^ x>>distance) & mask
	return x ^ differ ^ differ<<distance
}

func decodeBitshuffle(dst, src []byte, args []int) (int, error) {
	if len(src) > len(dst) {
		return 0, errTooLong
	}
	return decodeBitBlocks(dst[:len(src)], src, args[0], args[1], func(room, src []byte) (rows, rest []byte, err error) {
		return src[:len(room)], src[len(room):], nil
	})
}

func compressedBitshuffle(decompress decoder) func(dst, src []byte, args []int) (int, error) {
	next := func(room, src []byte) (rows, rest []byte, err error) {
		block, rest, err := cutBlock(src, binary.BigEndian)
		if err != nil {
			return nil, nil, err
		}
		return room, rest, decompress.fill(room, block)
	}
	return func(dst, src []byte, args []int) (int, error) {
		dst, blockSize, src, err := cutHeader(dst, src)
		if err != nil {
			return 0, err
		}
		if blockSize%args[0] != 0 {
			return 0, errDamaged
		}
		return decodeBitBlocks(dst, src, args[0], blockSize/args[0], next)
	}
}

// A blockReader takes the next block off src. It has as many bytes as room, and may be put there.
type blockReader func(room, src []byte) (rows, rest []byte, err error)

// decodeBitBlocks fills dst from bitshuffle's blocks. Up to seven last items follow them as they are.
func decodeBitBlocks(dst, src []byte, itemSize, blockItems int, next blockReader) (int, error) {
	if blockItems == 0 {
		blockItems = max(8192/itemSize&^7, 128)
	}
	if blockItems%8 != 0 || len(dst)%itemSize != 0 {
		return 0, errors.New("its sizes do not fit those of its items")
	}
	shuffled := len(dst) - len(dst)%(8*itemSize)
	blockSize := min(blockItems*itemSize, shuffled)
	buffer := scratch.Borrow(2 * blockSize)
	defer buffer.Release()
	room := buffer.Bytes
	for block := range slices.Chunk(dst[:shuffled], max(blockSize, 1)) {
		rows, rest, err := next(room[:len(block)], src)
		if err != nil {
			return 0, err
		}
		unshuffleBits(block, rows, room[blockSize:][:len(block)], itemSize)
		src = rest
	}
	return len(dst), decoder(copyAll).fill(dst[shuffled:], src)
}
