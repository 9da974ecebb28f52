// Package tiffdir reads the directories of tags that a TIFF, a BigTIFF or an EXIF block has.
// Whatever a file claims, time and memory grow no faster than its size.
package tiffdir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
)

// A Tag is the number of an entry.
type Tag uint16

// A Reader is at one directory of a file. As with a bufio.Scanner, its first error is kept for Err.
type Reader struct {
	BigEndian bool
	Position  int64 // of the directory

	file    io.ReaderAt
	size    int64
	word    int // the bytes of an offset
	next    int64
	seen    map[int64]bool
	entries []byte
	// budget is how many more bytes may be read, since all directories could share one huge value.
	budget   int64
	window   []byte // the bytes that were read last
	windowAt int64
	err      error
}

// Open reads the header. The Reader is then before the first directory.
func Open(file io.ReaderAt, size int64) (*Reader, error) {
	r := &Reader{file: file, size: size, seen: map[int64]bool{}, budget: 4*size + 1<<20}
	magic := string(r.read(0, 4))
	r.word = map[string]int{"II*\x00": 4, "MM\x00*": 4, "II+\x00": 8, "MM\x00+": 8}[magic]
	if r.err == nil && r.word == 0 {
		return nil, errors.New("not a TIFF, whatever its name says")
	}
	r.BigEndian = strings.HasPrefix(magic, "MM")
	r.next = r.number(r.read(int64(r.word), int64(r.word)))
	return r, r.err
}

// Err returns the first error of any method.
func (r *Reader) Err() error { return r.err }

func (r *Reader) damaged(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("truncated or damaged: "+format, args...)
	}
}

// read returns nil after an error.
func (r *Reader) read(offset, length int64) []byte {
	if length > r.size-offset {
		r.damaged("its tags run past the end of the file")
	} else if r.budget -= length; r.budget < 0 {
		r.damaged("its tags overlap")
	}
	if r.err != nil {
		return nil
	}
	if offset < r.windowAt || offset+length > r.windowAt+int64(len(r.window)) {
		const readAhead = 1024 // has most directories, with their values
		r.window, r.windowAt = make([]byte, min(max(length, readAhead), r.size-offset)), offset
		if _, r.err = r.file.ReadAt(r.window, offset); r.err != nil {
			return nil
		}
	}
	return r.window[offset-r.windowAt:][:length]
}

// number reads an unsigned integer of up to 8 bytes. It caps those that no file can mean, so that sums do not overflow.
func (r *Reader) number(b []byte) int64 {
	var padded [8]byte
	copy(padded[:], b)
	if r.BigEndian {
		slices.Reverse(padded[:len(b)])
	}
	return int64(min(binary.LittleEndian.Uint64(padded[:]), math.MaxInt64>>8))
}

func (r *Reader) entrySize() int { return 4 + 2*r.word }

// Next moves to the next directory, and reports whether there is one.
func (r *Reader) Next() bool {
	if r.next == 0 {
		return false
	}
	if r.seen[r.next] {
		r.damaged("its pages form a loop")
	}
	r.Position, r.seen[r.next] = r.next, true
	countSize := int64(2)
	if r.word == 8 {
		countSize = 8
	}
	count := r.number(r.read(r.Position, countSize))
	if count == 0 || count > math.MaxUint16 {
		r.damaged("a page has %d tags", count)
	}
	length := count * int64(r.entrySize())
	r.entries = r.read(r.Position+countSize, length)
	r.next = r.number(r.read(r.Position+countSize+length, int64(r.word)))
	return r.err == nil
}

func (r *Reader) find(tag Tag) []byte {
	first, second := byte(tag), byte(tag>>8)
	if r.BigEndian {
		first, second = second, first
	}
	for entry := range slices.Chunk(r.entries, r.entrySize()) {
		if entry[0] == first && entry[1] == second {
			return entry
		}
	}
	return nil
}

// Count is how many values a tag has, or 0 if the directory lacks it.
func (r *Reader) Count(tag Tag) int {
	entry := r.find(tag)
	if entry == nil {
		return 0
	}
	return int(r.number(entry[4:][:r.word]))
}

// valueSizes has the bytes of each type of text or integer.
var valueSizes = map[int64]int{1: 1, 2: 1, 3: 2, 4: 4, 6: 1, 7: 1, 8: 2, 9: 4, 13: 4, 16: 8, 17: 8, 18: 8}

// maxValueBytes bounds the values of one tag.
const maxValueBytes = 1 << 30

func (r *Reader) values(tag Tag) (data []byte, size int) {
	entry := r.find(tag)
	if entry == nil {
		return nil, 1
	}
	size = valueSizes[r.number(entry[2:4])]
	length, field := r.number(entry[4:][:r.word])*int64(size), entry[4+r.word:]
	switch {
	case size == 0 || length > maxValueBytes:
		r.damaged("its tag %d has the wrong type or size", tag)
		return nil, 1
	case length <= int64(len(field)):
		return field[:length], size
	}
	return r.read(r.number(field), length), size
}

// Ints returns the values of a tag, none of which is negative.
func (r *Reader) Ints(tag Tag) []int64 {
	data, size := r.values(tag)
	all := make([]int64, len(data)/size)
	for i := range all {
		all[i] = r.number(data[i*size:][:size])
	}
	return all
}

// Int returns the first value of a tag, if the directory has it.
func (r *Reader) Int(tag Tag, otherwise int) int {
	data, size := r.values(tag)
	if len(data) == 0 {
		return otherwise
	}
	return int(r.number(data[:size]))
}

// Text returns the first string of a tag.
func (r *Reader) Text(tag Tag) string {
	data, _ := r.values(tag)
	text, _, _ := strings.Cut(string(data), "\x00")
	return text
}
