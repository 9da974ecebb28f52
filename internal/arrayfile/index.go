package arrayfile

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/internal/chunks"
)

// An index is NumPy's, with a star for each axis that counts jobs.
type index struct {
	text  string // with its brackets
	terms []term
}

// A term is what an index has between commas.
type term struct {
	kind              termKind
	start, stop, step *int // of a slice; a number has only a start
}

type termKind int

const (
	sliceTerm termKind = iota
	numberTerm
	starTerm
	ellipsisTerm
	newAxisTerm
)

var wordTerms = map[string]termKind{"*": starTerm, "...": ellipsisTerm, "None": newAxisTerm}

func (x *index) String() string {
	if x == nil {
		return ""
	}
	return x.text
}

func (x *index) count(kinds ...termKind) (n int) {
	for _, t := range x.terms {
		if slices.Contains(kinds, t.kind) {
			n++
		}
	}
	return n
}

// parseIndex returns nil for no text.
func parseIndex(text string) (*index, error) {
	if text == "" {
		return nil, nil //nolint:nilnil // that is all of the array
	}
	x := &index{text: text}
	for word := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(text[1:len(text)-1]), ","), ",") {
		t, ok := parseTerm(strings.TrimSpace(word))
		if !ok {
			return nil, fmt.Errorf("%q is not an index; write a number, a slice such as 10:20 or ::2, an ellipsis or a star", strings.TrimSpace(word))
		}
		if t.step != nil && *t.step == 0 {
			return nil, errors.New("a slice's step cannot be 0")
		}
		x.terms = append(x.terms, t)
	}
	if x.count(ellipsisTerm) > 1 {
		return nil, errors.New("an index can have ... only once")
	}
	return x, nil
}

func parseTerm(word string) (t term, ok bool) {
	if kind, ok := wordTerms[word]; ok {
		return term{kind: kind}, true
	}
	fields, numbers := strings.Split(word, ":"), []**int{&t.start, &t.stop, &t.step}
	if len(fields) == 1 {
		t.kind = numberTerm
	}
	if len(fields) > len(numbers) || word == "" {
		return t, false
	}
	for i, field := range fields {
		if field = strings.TrimSpace(field); field == "" {
			continue
		}
		n, err := strconv.ParseInt(field, 10, 62)
		if err != nil {
			return t, false
		}
		*numbers[i] = new(int(n))
	}
	return t, true
}

// eachFirst reports whether the index only asks for a job for each item of the first axis.
func (x *index) eachFirst() bool { return len(x.terms) == 1 && x.terms[0].kind == starTerm }

// wanted is the input that a format may fit its shape to. An index that picks from the file's axes takes them as they are, and its Rank is -1.
func (f *File) wanted() Input {
	x, in := f.index, f.input
	if x != nil && !x.eachFirst() && (x.count(sliceTerm) < len(x.terms) || len(x.terms) >= in.Rank) {
		in.Rank, in.Last = -1, 0
	}
	return in
}

// applyIndex cuts the array down, and puts its starred axes first.
func (f *File) applyIndex() error {
	x, rank := f.index, len(f.array.Shape)
	switch {
	case x == nil:
		return nil
	case f.Raw():
		return errors.New("a raw file has no shape to take an index of; save it with np.save")
	case x.eachFirst() && rank == f.pageRank && rank == f.input.Rank: // it has one page
		f.array = f.array.WithFirstAxis()
	}
	kept, err := f.cut(x)
	if err != nil {
		return err
	}
	before := len(kept) - f.pageRank
	if before < 0 || !slices.Equal(kept[before:], chunks.Axes(rank)[rank-f.pageRank:]) {
		f.pageRank = min(f.pageRank, f.input.Rank) // what is left is an array as any other
	} else if f.pageRank > 0 && f.pageRank == f.input.Rank {
		f.pageAxes = before
	}
	return nil
}

// cut takes an index of the array. It returns the axes that stay and have no star.
func (f *File) cut(x *index) (kept []int, _ error) {
	box, starred, kept, err := x.resolve(f.array.Shape)
	if err != nil {
		return nil, err
	}
	if starred == nil && kept != nil && kept[0] != chunks.NewAxis {
		f.Sliced = box[kept[0]]
	}
	f.array, f.Stars = f.array.Slice(box).Rearrange(append(starred, kept...)), len(starred)
	return kept, nil
}

// resolve returns the box that the index takes of a shape, and the axes of that which stay.
func (x *index) resolve(shape []int) (box []chunks.Range, starred, kept []int, _ error) {
	spare := len(shape) - x.count(sliceTerm, numberTerm, starTerm)
	if spare < 0 {
		return nil, nil, nil, fmt.Errorf("it has the shape %s, and the index has more axes", chunks.FormatShape(shape))
	}
	terms, rest := slices.Clone(x.terms), make([]term, spare)
	if i := slices.IndexFunc(terms, func(t term) bool { return t.kind == ellipsisTerm }); i >= 0 {
		terms = slices.Replace(terms, i, i+1, rest...)
	} else {
		terms = append(terms, rest...)
	}
	for _, t := range terms {
		axis := len(box)
		switch t.kind {
		case newAxisTerm:
			kept = append(kept, chunks.NewAxis)
		case starTerm:
			box, starred = append(box, chunks.Span(0, shape[axis])), append(starred, axis)
		case numberTerm:
			i, size := *t.start, shape[axis]
			if i < -size || i >= size {
				return nil, nil, nil, fmt.Errorf("it has the shape %s, so axis %d has no index %d", chunks.FormatShape(shape), axis, i)
			}
			box = append(box, chunks.Span((i+size)%size, 1))
		default:
			box, kept = append(box, t.slice(shape[axis])), append(kept, axis)
		}
	}
	return box, starred, kept, nil
}

// slice returns the indexes that Python's would take of so many.
func (t term) slice(size int) chunks.Range {
	step := 1
	if t.step != nil {
		step = *t.step
	}
	lowest, highest := 0, size
	start, stop := lowest, highest
	if step < 0 {
		lowest, highest = -1, size-1
		start, stop = highest, lowest
	}
	bound := func(given *int, otherwise int) int {
		switch {
		case given == nil:
			return otherwise
		case *given < 0:
			return max(*given+size, lowest)
		}
		return min(*given, highest)
	}
	start, stop = bound(t.start, start), bound(t.stop, stop)
	count := (stop - start + step - max(min(step, 1), -1)) / step
	if count <= 1 {
		return chunks.Span(max(start, 0), max(count, 0))
	}
	return chunks.Range{Start: start, Step: step, Count: count}
}
