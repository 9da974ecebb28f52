package hdf5index

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"os"
)

// undefined is the address of what was never written.
const undefined = -1

// maxBlockBytes is far more than any block of an index has.
const maxBlockBytes = 64 << 20

// A cursor is the bytes of a block that are still to be read. Past its end, all is empty and undefined.
type cursor []byte

func (c *cursor) take(size int) cursor {
	if size < 0 || size > len(*c) {
		*c = nil
		return nil
	}
	taken := (*c)[:size]
	*c = (*c)[size:]
	return taken
}

func (c cursor) from(offset int) *cursor {
	c.take(offset)
	return &c
}

// item returns the nth of those with a size.
func (c cursor) item(nth int64, size int) cursor { return c.from(int(nth) * size).take(size) }

// number reads a little-endian one.
func (c *cursor) number(size int) (n int64) {
	b := c.take(size)
	if len(b) >= 8 {
		return int64(binary.LittleEndian.Uint64(b))
	}
	for i, digit := range b {
		n |= int64(digit) << (8 * i)
	}
	if b == nil {
		return undefined
	}
	return n
}

// readAddress is number for an address, which is undefined where all its bits are set.
func (x *Index) readAddress(c *cursor) int64 {
	address := c.number(x.addressSize)
	if x.addressSize < 8 && address == 1<<(8*x.addressSize)-1 {
		return undefined
	}
	return address
}

func (c cursor) startsWith(signature string) bool {
	return string(c.take(len(signature))) == signature
}

// hasBit counts from the high bit of the first byte.
func (c cursor) hasBit(nth int64) bool { return c.from(int(nth/8)).number(1)&(0x80>>(nth%8)) != 0 }

// has reports whether the file may have so many bytes at an address.
func (x *Index) has(address, size int64) bool {
	end := x.file.Version.Size - x.base
	if x.Growing {
		end = 1 << 62
	}
	return address >= 0 && size >= 0 && address <= end && size <= end-address
}

// read returns bytes of the file.
func (x *Index) read(address, size int64) cursor {
	return x.readChecked(address, size, func(cursor) bool { return true })
}

// block returns what a block has between its signature, version and type, and its checksum. A page has no signature.
func (x *Index) block(signature string, address int64, size int) cursor {
	start := 0
	if signature != "" {
		start = len(signature) + 2
	}
	c := x.readChecked(address, int64(start+size+4), func(c cursor) bool {
		return c.startsWith(signature) && int64(Checksum(c.take(start+size))) == c.number(4)
	})
	return c.from(start).take(size)
}

func (x *Index) readChecked(address, size int64, sound func(cursor) bool) cursor {
	if data, ok := x.blocks[[2]int64{address, size}]; ok || x.err != nil {
		return data
	}
	// Blocks do not overlap, so a file cannot have more of them than it has bytes, but for the starts that are read twice.
	if x.held += size; size > maxBlockBytes || !x.has(address, size) || x.held > 2*x.file.Version.Size+maxBlockBytes {
		x.fail(errors.New("truncated or damaged: the index of its chunks is not within the file"))
		return nil
	}
	data := make([]byte, size)
	x.fail(x.file.Use(func(file *os.File) error {
		const attempts = 100 // as libhdf5 makes, since the writer may be in the middle of this block
		for range attempts {
			if _, err := file.ReadAt(data, x.base+address); err != nil || sound(data) {
				return err
			}
			if !x.Growing {
				break
			}
		}
		return errDamaged
	}))
	if x.err != nil {
		return nil
	}
	x.blocks[[2]int64{address, size}] = data
	return data
}

// Checksum is Bob Jenkins's lookup3.
func Checksum(data []byte) uint32 {
	seed := 0xdeadbeef + uint32(len(data))
	state := [3]uint32{seed, seed, seed}
	for len(data) > 0 {
		var words [12]byte
		data = data[copy(words[:], data):]
		for i := range state {
			state[i] += binary.LittleEndian.Uint32(words[4*i:])
		}
		a, b, c := state[0], state[1], state[2]
		if len(data) == 0 {
			for _, turn := range [...]int{14, 11, 25, 16, 4, 14, 24} {
				a, b, c = b, (c^b)-bits.RotateLeft32(b, turn), a
			}
			return b
		}
		for _, turn := range [...]int{4, 6, 8, 16, 19, 4} {
			a, b, c = b, c+b, (a-c)^bits.RotateLeft32(c, turn)
		}
		state = [3]uint32{a, b, c}
	}
	return seed
}
