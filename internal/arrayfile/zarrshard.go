package arrayfile

import (
	"context"
	"encoding/binary"
	"math"
	"sync"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/codec"
	"github.com/clfleet/clfleet/internal/chunks/scratch"
)

// entryBytes is the size of a chunk's offset and length in a shard's index.
const entryBytes = 16

// zarrShards finds chunks in shards, each of which is a file with an index.
type zarrShards struct {
	axes        []int // the array's axis for each of the index's
	counts      []int // of chunks, along the index's axes
	size        int64 // of an index, without checksums
	indexFirst  bool
	indexType   chunks.Type
	indexCodecs []codec.Codec // checksums of four bytes each

	opened sync.Map // has a func() (shard, error) for each path, so that each index is read once
}

type shard struct {
	file       *chunks.File // nil if it was never written
	index      []byte       // nil if it is damaged
	start, end uint64       // of the room for chunks
}

// locate finds the chunk with an index, which it overwrites with the shard's.
func (s *zarrShards) locate(index []int, pathOf func([]int) string) (chunks.Location, error) {
	nth := 0
	for i, axis := range s.axes {
		nth = nth*s.counts[i] + index[axis]%s.counts[i]
		index[axis] /= s.counts[i]
	}
	path := pathOf(index)
	open, ok := s.opened.Load(path)
	if !ok {
		open, _ = s.opened.LoadOrStore(path, sync.OnceValues(func() (shard, error) { return s.open(path) }))
	}
	found, err := open.(func() (shard, error))()
	if err != nil || found.file == nil {
		return chunks.Location{}, err
	}
	return found.entry(nth), nil
}

func (s *zarrShards) open(path string) (shard, error) {
	file, err := statZarrFile(path)
	size := s.size + 4*int64(len(s.indexCodecs))
	if file == nil || file.Version.Size < size {
		return shard{file: file}, err
	}
	found := shard{file: file, end: uint64(file.Version.Size - size)}
	offset := int64(found.end)
	if s.indexFirst {
		offset, found.start, found.end = 0, uint64(size), uint64(file.Version.Size)
	}
	stored := scratch.Borrow(size)
	defer stored.Release()
	if err := (chunks.Files{}).ReadAt(context.Background(), stored.Bytes, file, offset); err != nil {
		return found, err
	}
	index := make([]byte, s.size)
	if _, err := codec.Decode(index, stored.Bytes, s.indexCodecs); err == nil {
		s.indexType.ToLittleEndian(index)
		found.index = index
	}
	return found, nil
}

func (s shard) entry(nth int) chunks.Location {
	lost := chunks.Location{File: s.file, Skipped: chunks.Lost}
	if s.index == nil {
		return lost
	}
	entry := s.index[nth*entryBytes:]
	offset, size := binary.LittleEndian.Uint64(entry), binary.LittleEndian.Uint64(entry[8:])
	switch {
	case offset == math.MaxUint64 && size == math.MaxUint64:
		return chunks.Location{}
	case offset < s.start || offset > s.end || size == 0 || size > s.end-offset:
		return lost
	}
	return chunks.Location{File: s.file, Offset: int64(offset), Size: int64(size)}
}
