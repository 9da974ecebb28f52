package arrayfile

import (
	"io"
	"os"

	"github.com/clfleet/clfleet/gpu/graph"
)

// span is a range of a file's bytes.
type span struct{ offset, size int64 }

// appendSpan joins s to the last of spans where it follows on.
func appendSpan(spans []span, s span) []span {
	if last := len(spans) - 1; last >= 0 && spans[last].offset+spans[last].size == s.offset {
		spans[last].size += s.size
		return spans
	}
	return append(spans, s)
}

// storedIn returns the source of elements that lie uncompressed, and in C order, in spans.
func (f *File) storedIn(file *os.File, spans []span) source {
	f.offset, f.contiguous = spans[0].offset, len(spans) == 1
	parts := make([]io.Reader, len(spans))
	var size int64
	for i, s := range spans {
		parts[i] = io.NewSectionReader(file, s.offset, s.size)
		size += s.size
	}
	return &stored{Closer: file, data: io.MultiReader(parts...), size: size}
}

// Stamp returns the file's size and its modification time in Unix nanoseconds, as Open found them.
func (f *File) Stamp() (size, modified int64) { return f.stamp.size, f.stamp.modified }

// Range reports whether what WriteTo writes is one range of the file, with
// nothing to decode or convert, and where that starts.
func (f *File) Range() (offset int64, ok bool) {
	return f.offset, f.contiguous && f.unchanged()
}

// unchanged reports whether the stored elements are the input's own.
func (f *File) unchanged() bool {
	return f.from.swaps == nil && (f.input.Type == graph.Record || dtypeOf(f.input.Type).code() == f.from.code())
}
