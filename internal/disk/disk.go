// Package disk says where files truly are, whether they have changed, and how much of a disk the store may take.
package disk

import "math"

// Page is the alignment of memory, offset and size with which a write can go around the system's cache.
const Page = 4096

// StateFolder is the hidden folder within an output folder.
const StateFolder = ".clfleet"

// MaxReserve is the Reserve of any but a small disk.
const MaxReserve = 32 << 20

// unknown is the free space of a disk that does not tell its size. It leaves room for arithmetic.
const unknown = math.MaxInt64 >> 8

// Space is the size of a disk, and how much of it this user may still fill.
type Space struct {
	Size, Free int64
	ID         [2]int32 // is the same for the folders of one disk
}

// Reserve is left for the broker's small records, without which nothing can be deleted.
func (s Space) Reserve() int64 { return min(MaxReserve, s.Size/8) }

// Room is how much a run's data may still take.
func (s Space) Room() int64 { return s.Free - s.Reserve() }
