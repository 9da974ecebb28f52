package arrayfile

import (
	"errors"
	"io"
	"os"
	"sort"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// span is a range of a file that has stored elements, from the byte start of them on.
type span struct{ start, offset, size int64 }

// appendSpan adds the next range, which it joins to the last where it follows on.
func appendSpan(spans []span, offset, size int64) []span {
	if spans == nil {
		return []span{{0, offset, size}}
	}
	last := &spans[len(spans)-1]
	if last.offset+last.size == offset {
		last.size += size
		return spans
	}
	return append(spans, span{last.start + last.size, offset, size})
}

// uncompressed is elements that lie in spans, in C order.
type uncompressed struct {
	spans   []span
	section int64 // the bytes of each but the last
}

// storedIn returns the source of such elements.
func (f *File) storedIn(spans []span) source {
	f.offset, f.contiguous = spans[0].offset, len(spans) == 1
	item, last := int64(f.from.size), spans[len(spans)-1]
	u := &uncompressed{spans, max(threshold.DecodeSectionBytes/item, 1) * item}
	for cut := u.section; cut < last.start+last.size; cut += u.section {
		f.cuts = append(f.cuts, cut)
	}
	return u
}

func (u *uncompressed) read(w io.Writer, file *os.File, nth int) error {
	start, end := int64(nth)*u.section, int64(nth+1)*u.section
	first := sort.Search(len(u.spans), func(i int) bool { return u.spans[i].start+u.spans[i].size > start })
	for _, s := range u.spans[first:] {
		if s.start >= end {
			break
		}
		from, to := max(start-s.start, 0), min(end-s.start, s.size)
		if err := copyExactly(w, io.NewSectionReader(file, s.offset+from, to-from), to-from); err != nil {
			return err
		}
	}
	return nil
}

func copyExactly(w io.Writer, r io.Reader, size int64) error {
	_, err := io.CopyN(w, r, size)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Range reports whether what WriteTo writes is one range of the file, with
// nothing to decode or convert, and where that starts.
func (f *File) Range() (offset int64, ok bool) {
	return f.offset, f.contiguous && f.unchanged()
}

// unchanged reports whether the stored elements are the input's own.
func (f *File) unchanged() bool {
	return f.from.swaps == nil && (f.input.Type == graph.Record || dtypeOf(f.input.Type).code() == f.from.code())
}
