package sweep

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
)

// readAheadBytes bounds the memory of the files that are decoded before their turn.
const readAheadBytes = 64 << 20

// fileSet is the arrays of one input. It is a jobs.RepeatableSource.
type fileSet struct {
	files   []*arrayfile.File
	shapes  [][]int // of one job's array, by file
	pattern bool
	stacked bool  // there is one file, whose first axis counts the jobs
	rows    int64 // the length of that axis
}

func (s *fileSet) Len() int64 {
	if s.stacked {
		return s.rows
	}
	return int64(len(s.files))
}

func (*fileSet) Repeatable() {}

func (s *fileSet) Describe(i int64) (graph.Array, string) {
	if s.stacked {
		i = 0
	}
	a := s.files[i].Array()
	a.Shape = s.shapes[i]
	return a, s.files[i].String()
}

// WriteTo streams the files in order, while it decodes the next few side by side.
func (s *fileSet) WriteTo(w io.Writer) (written int64, err error) {
	if len(s.files) == 1 {
		return s.files[0].WriteTo(w)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var decoders errgroup.Group
	decoders.SetLimit(1 + readers())
	defer func() {
		cancel()
		_ = decoders.Wait() // each error travels with its group
	}()

	room := semaphore.NewWeighted(readAheadBytes)
	queue := make(chan *group, 2*readers())
	decoders.Go(func() error {
		defer close(queue)
		for rest := s.files; len(rest) > 0; {
			next := nextGroup(rest)
			rest = rest[len(next.files):]
			if err := room.Acquire(ctx, next.memory); err != nil {
				return err
			}
			if next.decoded != nil {
				decoders.Go(next.decode)
			}
			select {
			case queue <- next:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	for next := range queue {
		n, err := next.WriteTo(w)
		written += n
		if err != nil {
			return written, err
		}
		room.Release(next.memory)
	}
	return written, nil
}

// group is neighbouring files that one goroutine reads.
type group struct {
	files   []*arrayfile.File
	size    int64
	memory  int64
	decoded chan error // nil for one large file, which is streamed in its turn
	data    bytes.Buffer
}

// nextGroup takes small files by the dozen, since handing one over would cost
// as much as reading it.
func nextGroup(files []*arrayfile.File) *group {
	const enoughFiles, enoughBytes = 64, 256 << 10
	s := &group{}
	for n, f := range files {
		size := f.Array().Size()
		memory := size + f.Memory()
		if n == 0 && memory > readAheadBytes {
			return &group{files: files[:1], memory: readAheadBytes}
		}
		if n == enoughFiles || n > 0 && s.memory+memory > enoughBytes {
			break
		}
		s.files, s.size, s.memory = files[:n+1], s.size+size, s.memory+memory
	}
	s.decoded = make(chan error, 1)
	return s
}

func (s *group) decode() error {
	s.data.Grow(int(s.size))
	var err error
	for _, f := range s.files {
		_, err = f.WriteTo(&s.data)
		if err != nil {
			break
		}
	}
	s.decoded <- err
	return err
}

func (s *group) WriteTo(w io.Writer) (int64, error) {
	if s.decoded == nil {
		return s.files[0].WriteTo(w)
	}
	if err := <-s.decoded; err != nil {
		return 0, err
	}
	return s.data.WriteTo(w)
}

func (s *fileSet) paths() []string {
	paths := make([]string, len(s.files))
	for i, f := range s.files {
		paths[i] = f.Path
	}
	return paths
}

// fields is the description of a record that all the files share, if they do.
func (s *fileSet) fields() string {
	fields := s.files[0].Fields()
	if slices.ContainsFunc(s.files, func(f *arrayfile.File) bool { return f.Fields() != fields }) {
		return ""
	}
	return fields
}

// notes has one line for each kind of conversion, however many files need it.
func (s *fileSet) notes(input string) []string {
	var notes []string
	first, count := map[string]*arrayfile.File{}, map[string]int{}
	for _, f := range s.files {
		for _, note := range f.Notes() {
			count[note]++
			if count[note] == 1 {
				first[note], notes = f, append(notes, note)
			}
		}
	}
	for i, note := range notes {
		where := first[note].String()
		if count[note] > 1 {
			where += fmt.Sprintf(" and %d more", count[note]-1)
		}
		notes[i] = fmt.Sprintf("%s: %s for %s", where, note, input)
	}
	return notes
}
