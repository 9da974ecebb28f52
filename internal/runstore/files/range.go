// Package files keeps a run's bytes in files: the spool's, and the user's own.
//
// A path in a record is a submitter's text, so every file is opened through an
// [Access], which knows what this process may touch.
package files

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/clfleet/clfleet/internal/threshold"
)

var (
	// ErrOutOfReach means that this process cannot read a file now. Another one may.
	ErrOutOfReach = errors.New("is out of reach")
	// ErrChanged means that a file has gone, or no longer has the bytes that a record names.
	ErrChanged = errors.New("has changed")
)

// An Error is an ErrOutOfReach or ErrChanged, with its file.
type Error struct {
	Path   string
	Kind   error
	Detail string // what is known of why
}

func (e *Error) Error() string { return fmt.Sprintf("%s %v: %s", e.Path, e.Kind, e.Detail) }
func (e *Error) Unwrap() error { return e.Kind }

// A Range is bytes of a file. A user's file is checked by its version, and one of ours by its sums.
type Range struct {
	Path         string // absolute, or one that Spool.Path gave
	Offset, Size int64
	Version      Version
	Sums         []byte // the CRC-32C of each Block of the range
}

// CheckedVersion is the version that a read asks for. Sums need none.
func (r Range) CheckedVersion() Version {
	if r.Sums != nil {
		return Version{}
	}
	return r.Version
}

// Block is the bytes that one checksum covers.
const Block = threshold.ChecksumBytes

// SumsSize is the length of the sums of so many bytes.
func SumsSize(size int64) int64 { return (size + Block - 1) / Block * crc32.Size }

// summer computes the sums of what is written to it.
type summer struct {
	sums  []byte
	block Sum
}

func (s *summer) add(p []byte) {
	for len(p) > 0 {
		n, _ := s.block.Write(p[:min(int64(len(p)), Block-s.block.Bytes)])
		p = p[n:]
		if s.block.Bytes == Block {
			s.endBlock()
		}
	}
}

func (s *summer) endBlock() {
	if s.block.Bytes > 0 {
		s.sums = binary.LittleEndian.AppendUint32(s.sums, s.block.CRC)
	}
	s.block = Sum{}
}

// A Source fills p from an offset of a file, or fails unless that has the version before and after.
type Source func(path string, version Version, p []byte, offset int64) error

// Read fills p from an offset within the range, and checks what it read.
func (r Range) Read(from Source, p []byte, offset int64) error {
	if r.Sums == nil {
		return from(r.Path, r.Version, p, r.Offset+offset)
	}
	for len(p) > 0 {
		n := len(p)
		if offset+int64(n) < r.Size {
			n -= n % Block
		}
		var err error
		if offset%Block == 0 && n > 0 {
			err = r.readBlocks(from, p[:n], offset)
		} else {
			n, err = r.readWithinBlock(from, p, offset)
		}
		if err != nil {
			return err
		}
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

func (r Range) readWithinBlock(from Source, p []byte, offset int64) (int, error) {
	buffer := NewBuffer()
	defer buffer.Release()
	start := offset - offset%Block
	block := buffer.Bytes[:min(Block, r.Size-start)]
	if err := r.readBlocks(from, block, start); err != nil {
		return 0, err
	}
	return copy(p, block[offset-start:]), nil
}

func (r Range) readBlocks(from Source, p []byte, offset int64) error {
	if err := from(r.Path, Version{}, p, r.Offset+offset); err != nil {
		return err
	}
	var s summer
	s.add(p)
	s.endBlock()
	if !bytes.HasPrefix(r.Sums[SumsSize(offset):], s.sums) {
		return &Error{r.Path, ErrChanged, "its bytes do not have the checksum that they were written with"}
	}
	return nil
}

// Copy writes the whole range to w.
func (r Range) Copy(from Source, w io.Writer) error {
	return Copy(w, r.Size, func(p []byte, offset int64) error { return r.Read(from, p, offset) })
}

// Copy writes so many bytes to w, which read gives a Buffer at a time.
func Copy(w io.Writer, size int64, read func(p []byte, offset int64) error) error {
	buffer := NewBuffer()
	defer buffer.Release()
	for offset := int64(0); offset < size; offset += BufferSize {
		piece := buffer.Bytes[:min(BufferSize, size-offset)]
		if err := read(piece, offset); err != nil {
			return err
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}
