package catalog

import (
	"fmt"
	"path/filepath"
	"slices"
	"sort"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
)

// A Source is an output, and where its data lies.
type Source struct {
	Output
	*Catalog
	// Pieces follow each other along the first axis.
	Pieces []Piece

	Dir string
	// table is the file that shows a TableColumn.
	table *File
}

// A Piece has the arrays of consecutive jobs, or is all of an output.
type Piece struct {
	arrayfile.Piece
	First, Count int64
	File         *File
}

func (m *manifest) source(dir string, o Output) (*Source, error) {
	switch c := m.Catalog; {
	case c.Failed > 0:
		return nil, fmt.Errorf("%d of the folder's %d jobs have failed, as its failed.jsonl says; mend them, and %s", c.Failed, c.Jobs, repeatUpdate)
	case c.Unfinished > 0:
		return nil, fmt.Errorf("%d of the folder's %d jobs are unfinished; %s", c.Unfinished, c.Jobs, repeatUpdate)
	}
	s := &Source{Output: o, Catalog: &m.Catalog, Dir: dir}
	for _, f := range m.Files {
		switch {
		case f.Kind == LeftoverFile || f.Kind == OutdatedFile:
		case o.Form == FilePerJob && f.Kind == JobFile && f.Output == o.File:
			s.add(f, f.Job, 1)
		case o.Form == TableColumn && f.Kind == RowsFile:
			s.addBlocks(f, m.Rows)
		case o.Form == TableColumn && f.Name == o.File:
			s.table = f
		case f.Name == o.File:
			s.add(f, 0, s.Jobs)
		}
	}
	slices.SortFunc(s.Pieces, func(a, b Piece) int { return int(a.First - b.First) })
	if s.Pieces == nil || o.Form == FilePerJob && int64(len(s.Pieces)) != s.Jobs || o.Form == TableColumn && s.table == nil {
		return nil, fmt.Errorf("the run that wrote the folder could not make all of it; %s", repeatUpdate)
	}
	return s, nil
}

func (s *Source) add(f *File, first, count int64) {
	p := arrayfile.Piece{Path: filepath.Join(s.Dir, f.Name), Rank: s.Rank}
	if s.Form == Stack {
		p.Rank++
	}
	if filepath.Ext(f.Name) == ".bin" && (f.Shape != nil || s.Rank == 0) {
		p.Raw = &graph.Array{Type: s.Type, Shape: f.Shape}
		if s.Type == graph.Record {
			p.Raw.ItemSize, p.Fields = int(f.Sum.Bytes/max(p.Raw.Len(), 1)), s.Fields
		}
	}
	s.Pieces = append(s.Pieces, Piece{p, first, count, f})
}

func (s *Source) addBlocks(f *File, index RowIndex) {
	for _, b := range index.Blocks {
		like, offset := index.Likes[b.Like], b.Offset
		for _, before := range like[:s.Array] {
			offset += b.Count * before.Size()
		}
		raw := like[s.Array]
		raw.Shape = append([]int{int(b.Count)}, raw.Shape...)
		p := arrayfile.Piece{Path: filepath.Join(s.Dir, f.Name), Raw: &raw, Offset: offset}
		s.Pieces = append(s.Pieces, Piece{p, b.First, b.Count, f})
	}
}

// Check returns an error unless a piece's file is as the run left it.
func (s *Source) Check(p Piece) error {
	for _, f := range []*File{p.File, s.table} {
		if f != nil && f.IntactIn(s.Dir) == nil {
			return fmt.Errorf("%s has been changed or removed since the run wrote it; %s and --overwrite, or name the files", filepath.Join(s.Dir, f.Name), repeatUpdate)
		}
	}
	return nil
}

// Identity returns a text that only the result of one job has, and that updates which keep the result leave
// alone. A TableColumn has none: its values are few, and can speak for themselves.
func (s *Source) Identity(p Piece, job int64) []byte {
	f := p.File
	if s.Form == FilePerJob {
		if f.Version.Inode == 0 { // all files of one fetch have one time
			return fmt.Append(nil, f.Version.Unlinked(), f.Sum, f.Name)
		}
		return fmt.Append(nil, f.Version.Unlinked(), f.Sum)
	}
	rows := f.Rows[sort.Search(len(f.Rows), func(i int) bool { return f.Rows[i].First+f.Rows[i].Count > job })]
	return fmt.Append(nil, rows.Stack, " ", rows.From+job-rows.First)
}
