//go:build !linux

package shm

import (
	"errors"
	"os"
)

var errLinuxOnly = errors.New("shared memory for executor processes needs Linux")

func create(size int, private bool) (*os.File, Mapping, error) {
	if !private {
		return nil, nil, errLinuxOnly
	}
	return nil, make(Mapping, size+2*Margin), nil
}

// Map fails: shared segments exist on Linux only.
func Map(*os.File, bool) (Mapping, error) { return nil, errLinuxOnly }

// Unmap has nothing to give back.
func (Mapping) Unmap() {}

// Adopt works only on Linux.
func (*Pool) Adopt(file *os.File) (*Segment, error) {
	return nil, errors.Join(errors.ErrUnsupported, file.Close())
}
