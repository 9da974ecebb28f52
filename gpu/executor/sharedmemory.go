package executor

import (
	"os"

	"github.com/clfleet/clfleet/gpu/executor/internal/child"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
)

// Memory is shared memory. Input data that lies in it reaches any Process
// without a copy.
type Memory struct {
	segment *shm.Segment
	bytes   []byte
}

// Alloc returns size bytes of shared memory, which may hold earlier data.
// Released memory is kept for reuse, within a bound and for a few seconds.
func Alloc(size int64) (*Memory, error) {
	segment, err := child.Inputs.Get(size)
	if err != nil {
		return nil, err
	}
	return &Memory{segment, segment.Bytes()[:size:size]}, nil
}

// Margin is the bytes at each end of a file that Map leaves out. Kernels may read a little past an array.
const Margin = shm.Margin

// Map is Alloc for a file in shared memory, which it takes over. The file must be open for
// reading and writing, and keep its size. One that is mapped again and again costs little.
func Map(file *os.File) (*Memory, error) {
	segment, err := child.Inputs.Adopt(file)
	if err != nil {
		return nil, err
	}
	return &Memory{segment, segment.Bytes()}, nil
}

// Bytes is valid until Release.
func (m *Memory) Bytes() []byte { return m.bytes }

// Release gives the memory back. No request may still be using it. A second
// call does nothing.
func (m *Memory) Release() {
	if m.segment != nil {
		m.segment.Release()
		m.segment = nil
	}
}
