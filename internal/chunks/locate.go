package chunks

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/clfleet/clfleet/internal/panics"
)

// chunks returns the least box of chunks that has all of the part's.
func (p *Part) chunks() []Range {
	box := make([]Range, len(p.From))
	for axis, r := range p.From {
		least, greatest := r.bounds()
		size := p.Grid.Chunk[axis]
		box[axis] = Span(least/size, greatest/size-least/size+1)
	}
	return box
}

// Located returns the array with the locations of its chunks, which it needs to be read. It is no longer sliced after that.
func (a Array) Located() (Array, error) {
	if err := a.Check(); err != nil {
		return a, err
	}
	a.Parts = slices.Clone(a.Parts)
	var total int64
	for i := range a.Parts {
		p := &a.Parts[i]
		if p.Grid.Locate == nil || p.Grid.Produce != nil {
			continue
		}
		p.Listed = p.chunks()
		count := elements(ShapeOf(p.Listed))
		if total += count; total > MaxChunks {
			return a, Unsupported("it has more than the limit of %d chunks; take a slice of it, or save it in larger ones", MaxChunks)
		}
		p.Locations = make([]Location, count)
		if err := p.locateAll(); err != nil {
			return a, err
		}
	}
	return a, nil
}

// locateAll uses all cores, since each chunk may be a file.
func (p *Part) locateAll() error {
	const together = 1024
	count := len(p.Locations)
	return panics.Each((count+together-1)/together, runtime.GOMAXPROCS(0), func(i int) error {
		return p.locate(i*together, min((i+1)*together, count))
	})
}

func (p *Part) locate(first, end int) (err error) {
	shape := ShapeOf(p.Listed)
	for nth := first; nth < end; nth++ {
		index, needed := Unravel(int64(nth), shape), true
		for axis, size := range p.Grid.Chunk {
			index[axis] += p.Listed[axis].Start
			needed = needed && p.From[axis].between(index[axis]*size, (index[axis]+1)*size-1).Count > 0
		}
		if !needed { // a step passes over it
			continue
		}
		if p.Locations[nth], err = p.Grid.Locate(index); err != nil {
			return err
		}
		switch at := p.Locations[nth]; {
		case at.Size < 0 || at.Size > 2*MaxChunkBytes || at.Offset < 0:
			return fmt.Errorf("damaged: one of its chunks claims %d bytes at %d", at.Size, at.Offset)
		case at.Size > 0 && at.Offset > at.File.Version.Size-at.Size && !at.File.Growing:
			return fmt.Errorf("truncated or damaged: a chunk lies past the end of %s", filepath.Base(at.File.Path))
		}
	}
	return nil
}

// Range returns where a file has just the array's elements, in C order and in the type of its grid, if one has.
func (a Array) Range() (_ Location, ok bool) {
	if len(a.Parts) != 1 || a.Parts[0].Grid.whole == nil {
		return Location{}, false
	}
	p := &a.Parts[0]
	size := int64(p.Grid.Type.Size)
	start, loops := p.walk(p.From, p.Grid.Shape, a.Shape)
	if len(loops) > 1 || loops[0].from != 1 {
		return Location{}, false
	}
	return Location{File: p.Grid.whole.File, Offset: p.Grid.whole.Offset + start*size, Size: elements(a.Shape) * size}, true
}

// Produced reports whether only this process can read the array.
func (a Array) Produced() bool {
	return slices.ContainsFunc(a.Parts, func(p Part) bool { return p.Grid.Produce != nil })
}
