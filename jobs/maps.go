package jobs

import (
	"slices"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// A mappedSource has arrays in chunks of files, which workers can decode. Package sweep makes them.
type mappedSource interface {
	// Stacks returns the maps of all arrays, in order. It returns none if the
	// Parts are ranges of files already, or if only this process can read some.
	Stacks() ([]*chunks.Stack, error)
}

// mapped returns the layout with maps of chunks for the inputs that workers are to decode.
// Those that several jobs share are decoded once, here, and stored as they are taken.
func (l *layout) mapped(inPlace bool) (*layout, error) {
	return l.withMaps(func(nth int, stacks []*chunks.Stack) (*table.MapWriter, error) {
		column := &l.root.Columns[nth]
		if column.Len == 1 && l.root.Numbered() != 1 && column.Cut == nil {
			return nil, nil
		}
		w := &table.MapWriter{Items: column.Stored, InPlace: inPlace}
		err := w.Write(stacks)
		// Bytes that need no decoding have to be read to be copied, and may be fewer as jobs take them.
		if !inPlace && column.Size() <= w.Map.ChunkBytes && !slices.ContainsFunc(stacks, (*chunks.Stack).Encoded) {
			return nil, err
		}
		return w, err
	})
}

// mappedLike returns the layout with maps for the same inputs as some columns have.
func (l *layout) mappedLike(columns []Column) (*layout, error) {
	return l.withMaps(func(nth int, stacks []*chunks.Stack) (*table.MapWriter, error) {
		if nth >= len(columns) || columns[nth].Map == nil {
			return nil, nil
		}
		w := &table.MapWriter{Items: l.root.Columns[nth].Stored, InPlace: isOfFiles(wayOf(columns[nth].Hash))}
		return w, w.Write(stacks)
	})
}

// withMaps returns a copy of the layout, with the maps that write makes for its columns.
func (l *layout) withMaps(write func(nth int, stacks []*chunks.Stack) (*table.MapWriter, error)) (*layout, error) {
	own := *l
	own.root.Columns, own.sources, own.parts = slices.Clone(l.root.Columns), slices.Clone(l.sources), slices.Clone(l.parts)
	for nth, stacksOf := range l.stacks {
		stacks, err := stacksOf()
		var w *table.MapWriter
		if stacks != nil && err == nil {
			w, err = write(nth, stacks)
		}
		if err != nil {
			return nil, &InvalidError{err}
		}
		if w == nil {
			continue
		}
		parts := []Part{{Size: w.Map.IndexBytes, Bytes: w.Index}}
		for _, r := range w.Ranges {
			parts = append(parts, filePart(r.File.Path, r.File.Version, r.Offset, r.Size))
		}
		own.root.Columns[nth].Map, own.sources[nth], own.parts[nth] = &w.Map, someParts{l.sources[nth], parts}, parts
	}
	own.setOffsets()
	return &own, nil
}
