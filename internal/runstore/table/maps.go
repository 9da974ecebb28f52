package table

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A Map says that an input's arrays lie in chunks, which workers decode. It is part of the stored format.
//
// The column's bytes are an index, and then ranges of files with the chunks as they were. The index starts
// with an entry for each stack. Tables of locations and the stacks' descriptions follow. Entries and
// locations have fixed sizes, so a batch reads only its own. All numbers are little-endian.
type Map struct {
	Stacks     int64 `msgpack:"n"`
	IndexBytes int64 `msgpack:"i"`
	ChunkBytes int64 `msgpack:"c"`
}

const (
	// An entry is a stack's first item, and the offset and size of its description, in 8 bytes each.
	entrySize = 24
	// A location is an offset among the chunks in 8 bytes, and then a size and the skipped codecs in 4 each.
	locationSize = 16
	// leftOut is the offset of a chunk that none of the run's jobs needs.
	leftOut = -1
)

// A description has each part encoded by itself, since a message may have only so many values.
type description struct {
	Shape   []int `msgpack:"s"`
	Leading int   `msgpack:"l,omitempty"`
	Parts   Texts `msgpack:"p"`
}

// A MapWriter makes the bytes of a column that has a Map.
type MapWriter struct {
	// Items are those that jobs take.
	Items *Subset
	// InPlace makes one range of each file, since what lies between its chunks costs nothing.
	InPlace bool

	Map    Map
	Index  []byte
	Ranges []chunks.Location
}

// Write fills in the Map, the Index and the Ranges for an input's stacks.
func (w *MapWriter) Write(stacks []*chunks.Stack) error {
	w.Index = make([]byte, entrySize*len(stacks))
	var first int64
	for i, s := range stacks {
		var encoded []byte
		if taken := (records.Range{First: w.Items.Below(first), Last: w.Items.Below(first+s.Items()) - 1}); taken.Count() > 0 {
			var err error
			if encoded, err = w.addStack(s, w.needed(s, first, taken)); err != nil {
				return err
			}
		}
		for field, n := range []int64{first, int64(len(w.Index)), int64(len(encoded))} {
			binary.LittleEndian.PutUint64(w.Index[i*entrySize+8*field:], uint64(n))
		}
		w.Index = append(w.Index, encoded...)
		first += s.Items()
	}
	w.Map.Stacks, w.Map.IndexBytes = int64(len(stacks)), int64(len(w.Index))
	return nil
}

// needed marks the chunks of each part that some of the Items have.
func (w *MapWriter) needed(s *chunks.Stack, first int64, nths records.Range) [][]bool {
	marks := make([][]bool, len(s.Array.Parts))
	for i, p := range s.Array.Parts {
		marks[i] = slices.Repeat([]bool{nths.Count() == s.Items()}, len(p.Locations))
	}
	for some := range w.Items.Ranges(nths) {
		if some.Count() < s.Items() {
			s.EachChunk(some.First-first, some.Count(), func(part int, nth int64) { marks[part][nth] = true })
		}
	}
	return marks
}

// A stored is a chunk that the run has, and where the index has its location.
type stored struct {
	*chunks.Location
	entry int
}

// addStack adds a stack's tables and ranges, and returns its description.
func (w *MapWriter) addStack(s *chunks.Stack, needed [][]bool) ([]byte, error) {
	d := description{Shape: s.Array.Shape, Leading: s.Leading}
	var files []*chunks.File
	byFile := map[*chunks.File][]stored{}
	for i, p := range s.Array.Parts {
		if p.Locations != nil {
			p.Table = int64(len(w.Index))
		}
		for nth := range p.Locations {
			at, offset := &p.Locations[nth], int64(0)
			if !needed[i][nth] {
				offset = leftOut
			} else if at.Size > 0 {
				if byFile[at.File] == nil {
					files = append(files, at.File)
				}
				byFile[at.File] = append(byFile[at.File], stored{at, len(w.Index)})
			}
			w.Index = binary.LittleEndian.AppendUint64(w.Index, uint64(offset))
			w.Index = binary.LittleEndian.AppendUint32(w.Index, uint32(at.Size))
			w.Index = binary.LittleEndian.AppendUint32(w.Index, at.Skipped)
		}
		encoded, err := records.Encode(p)
		if err != nil {
			return nil, err
		}
		d.Parts = append(d.Parts, string(encoded))
	}
	for _, file := range files {
		w.addRanges(byFile[file])
	}
	return records.Encode(d)
}

// addRanges adds the ranges that have some chunks of one file, and gives those their offsets.
func (w *MapWriter) addRanges(all []stored) {
	slices.SortFunc(all, func(a, b stored) int { return cmp.Compare(a.Offset, b.Offset) })
	var last *chunks.Location
	for _, c := range all {
		if last == nil || !w.InPlace && c.Offset > last.Offset+last.Size+threshold.ChunkGapBytes {
			w.Ranges = append(w.Ranges, chunks.Location{File: c.File, Offset: c.Offset})
			last = &w.Ranges[len(w.Ranges)-1]
		}
		start := w.Map.ChunkBytes - last.Size
		last.Size = max(last.Size, c.Offset+c.Size-last.Offset)
		w.Map.ChunkBytes = start + last.Size
		binary.LittleEndian.PutUint64(w.Index[c.entry:], uint64(start+c.Offset-last.Offset))
	}
}
