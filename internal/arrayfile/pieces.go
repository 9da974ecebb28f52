package arrayfile

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/disk"
)

// A Piece is an array that a run has written, so that more is known of it than its file may say.
type Piece struct {
	Path string
	Rank int
	// Raw has the type and shape of elements that lie at Offset with no header, and Fields those of a record.
	Raw    *graph.Array
	Offset int64
	Fields string
}

// Open reads the header of a piece, for Compose.
func (p Piece) Open() (*File, error) {
	f := &File{Path: p.Path, input: Input{Rank: p.Rank}}
	var err error
	switch {
	case p.Raw != nil:
		err = p.readRaw(f)
	case f.Raw():
		err = errors.New("an earlier clfleet wrote it, and did not note its shape; repeat that command with --overwrite")
	default:
		err = f.readHeader()
	}
	if err != nil {
		return nil, f.fail(err)
	}
	return f, nil
}

func (p Piece) readRaw(f *File) error {
	info, err := os.Stat(p.Path)
	if err != nil {
		return err
	}
	f.file, f.from = chunks.File{Path: p.Path, Version: disk.VersionOf(info)}, chunks.TypeOf(p.Raw.Type)
	if p.Raw.Type == graph.Record {
		f.from = chunks.Type{Kind: 'V', Size: p.Raw.ItemSize, Fields: p.Fields}
	}
	f.array = chunks.Whole(chunks.Raw(p.Path, &f.file, p.Offset, p.Raw.Shape, f.from))
	return nil
}

// A Composition says how pieces make the array of an input.
type Composition struct {
	Path, Key string // name it
	// NewAxis stacks the pieces along a new first axis. Otherwise they are joined along their first.
	NewAxis bool
	// Index is taken of the result.
	Index string
	// Leading is how many axes count jobs, where the Index has no star.
	Leading int
}

// Compose returns opened pieces as one array. If that has an axis too many
// for the input, and its last has one element, it is a column, and loses that.
func Compose(c Composition, pieces []*File, in Input) (*File, error) {
	f := &File{Path: c.Path, key: c.Key, input: in, from: pieces[0].from}
	if err := f.compose(c, pieces); err != nil {
		return nil, f.fail(err)
	}
	return f, nil
}

func (f *File) compose(c Composition, pieces []*File) error {
	arrays := make([]chunks.Array, len(pieces))
	for i, p := range pieces {
		arrays[i] = p.array
		if c.NewAxis {
			arrays[i] = p.array.WithFirstAxis()
		}
		if i > 0 && (!slices.Equal(arrays[i].Shape[1:], arrays[0].Shape[1:]) || p.from.Size != f.from.Size) {
			return fmt.Errorf("its jobs' arrays have the shapes %s and %s, so they do not make one array",
				chunks.FormatShape(arrays[0].Shape[1:]), chunks.FormatShape(arrays[i].Shape[1:]))
		}
		f.others = append(append(f.others, &p.file), p.others...)
	}
	f.array = arrays[0]
	if len(arrays) > 1 {
		f.array = chunks.Join(arrays)
	}
	x, err := parseIndex(c.Index)
	if err != nil {
		return err
	}
	if x != nil {
		if _, err := f.cut(x); err != nil {
			return err
		}
	}
	if last := len(f.array.Shape) - 1; last == f.input.Rank+max(f.Stars, c.Leading) && f.array.Shape[last] == 1 {
		f.array = f.array.Rearrange(chunks.Axes(last))
	}
	if err := f.locate(); err != nil {
		return err
	}
	return f.checkType()
}

// FirstAxis is what an index says of an array's first axis, and of the others.
type FirstAxis struct {
	chunks.Range
	Number, Star bool // neither for a slice
	// NewAxes is how many the index puts in front of it.
	NewAxes int
	rest    []string
}

// SplitFirstAxis reads an index for an array that has so many axes, and items in the first.
func SplitFirstAxis(text string, rank, items int) (FirstAxis, error) {
	first := FirstAxis{Range: chunks.Span(0, items)}
	x, err := parseIndex(text)
	if x == nil {
		return first, err
	}
	first.rest = strings.Split(text[1:len(text)-1], ",")[:len(x.terms)]
	for _, t := range x.terms {
		switch {
		case t.kind == ellipsisTerm && x.count(sliceTerm, numberTerm, starTerm) < rank:
			return first, nil
		case t.kind == newAxisTerm:
			first.NewAxes++
		case t.kind == numberTerm && (*t.start < -items || *t.start >= items):
			return first, fmt.Errorf("its first axis has %d items, so it has no index %d", items, *t.start)
		case t.kind == numberTerm:
			first.Range, first.Number = chunks.Span((*t.start+items)%items, 1), true
		case t.kind == sliceTerm:
			first.Range = t.slice(items)
		}
		first.rest, first.Star = first.rest[1:], t.kind == starTerm
		if t.kind != newAxisTerm && t.kind != ellipsisTerm {
			break
		}
	}
	return first, nil
}

// Rest returns the index of the other axes, or nothing.
func (a FirstAxis) Rest() string {
	if len(a.rest) == 0 {
		return ""
	}
	return "[" + strings.TrimSpace(strings.Join(a.rest, ",")) + "]"
}

// With returns the index with another term for the first axis.
func (a FirstAxis) With(term string) string {
	return "[" + strings.Join(slices.Concat(slices.Repeat([]string{"None"}, a.NewAxes), []string{term}, a.rest), ",") + "]"
}
