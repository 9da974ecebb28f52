package results

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sort"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

func jobBytes(like []graph.Array) (size int64) {
	for _, a := range like {
		size += a.Size()
	}
	return size
}

// rows holds the arrays of tables, which come in any order, until they can be read in job order.
type rows struct {
	catalog.RowIndex
	outputs []int // which of the plan's they are
	file    rowFile
	out     *bufio.Writer
	size    int64
	likeOf  map[string]int // by the shapes

	key, data []byte // these only save allocations
}

type rowFile interface {
	io.Writer
	io.ReaderAt
}

func newRows(file rowFile, outputs []int) *rows {
	return &rows{outputs: outputs, file: file, out: bufio.NewWriter(file), likeOf: map[string]int{}}
}

// tabled lists the outputs that tables have.
func tabled(plan *graph.Plan) (outputs []int) {
	for _, t := range plan.Tables() {
		for _, c := range t.Columns {
			if !t.HasRows() && !slices.Contains(outputs, c.Index) {
				outputs = append(outputs, c.Index)
			}
		}
	}
	return outputs
}

// add stores count jobs from first. read fills dst with the arrays of one output, from the nth of those jobs on.
func (s *rows) add(first, count int64, like []graph.Array, read func(dst []byte, output int, nth int64) error) error {
	known := s.intern(like)
	step := max(1, min(threshold.TableBlockJobs, threshold.TableBlockBytes/max(1, jobBytes(like))))
	for nth := int64(0); nth < count; nth += step {
		b := catalog.Block{First: first + nth, Count: min(step, count-nth), Offset: s.size, Like: known}
		s.Blocks = append(s.Blocks, b)
		for i, a := range like {
			size := b.Count * a.Size()
			s.data = slices.Grow(s.data[:0], int(size))[:size]
			if err := read(s.data, i, nth); err != nil {
				return err
			}
			if _, err := s.out.Write(s.data); err != nil {
				return err
			}
			s.size += size
		}
	}
	return nil
}

func (s *rows) intern(like []graph.Array) int {
	s.key = s.key[:0]
	for _, a := range like {
		for _, size := range a.Shape {
			s.key = binary.AppendVarint(s.key, int64(size))
		}
	}
	known, seen := s.likeOf[string(s.key)]
	if !seen {
		known = len(s.Likes)
		s.likeOf[string(s.key)], s.Likes = known, append(s.Likes, slices.Clone(like))
	}
	return known
}

// addOutcome stores those outputs of jobs that have succeeded which tables have.
func (s *rows) addOutcome(ctx context.Context, o *jobs.Outcome) error {
	if s.outputs == nil {
		return nil
	}
	like := make([]graph.Array, len(s.outputs))
	for i, output := range s.outputs {
		like[i] = o.Outputs[output].Array
	}
	return s.add(o.First, o.Count, like, func(dst []byte, i int, nth int64) error {
		return o.Outputs[s.outputs[i]].Jobs(nth, o.Count-nth).ReadInto(ctx, dst)
	})
}

// addEarlier stores count jobs of an earlier file, from the job from on, as the jobs from first on.
func (s *rows) addEarlier(old catalog.RowIndex, file io.ReaderAt, from, first, count int64) error {
	at := sort.Search(len(old.Blocks), func(i int) bool { return old.Blocks[i].First+old.Blocks[i].Count > from })
	for ; count > 0; at++ {
		if at == len(old.Blocks) || old.Blocks[at].First > from {
			return errors.New("the folder's record of its tables is damaged; run the command without --update")
		}
		b := old.Blocks[at]
		like, skipped := old.Likes[b.Like], from-b.First
		n := min(count, b.Count-skipped)
		if err := s.add(first, n, like, func(dst []byte, i int, nth int64) error {
			_, err := file.ReadAt(dst, b.Offset+b.Count*jobBytes(like[:i])+(skipped+nth)*like[i].Size())
			return err
		}); err != nil {
			return err
		}
		from, first, count = from+n, first+n, count-n
	}
	return nil
}

// finish makes the rows ready to be read.
func (s *rows) finish() error {
	slices.SortFunc(s.Blocks, func(a, b catalog.Block) int { return cmp.Compare(a.First, b.First) })
	return s.out.Flush()
}

// read visits blocks with the data of each output.
func (s *rows) read(blocks []catalog.Block, visit func(b catalog.Block, arrays []graph.Array) error) error {
	var data []byte
	for _, b := range blocks {
		arrays := slices.Clone(s.Likes[b.Like])
		size := b.Count * jobBytes(arrays)
		data = slices.Grow(data[:0], int(size))[:size]
		if _, err := s.file.ReadAt(data, b.Offset); err != nil && size > 0 {
			return err
		}
		rest := data
		for i, a := range arrays {
			arrays[i].Data, rest = rest[:b.Count*a.Size()], rest[b.Count*a.Size():]
		}
		if err := visit(b, arrays); err != nil {
			return err
		}
	}
	return nil
}

// portions cuts the blocks into groups that are each worth a goroutine.
func (s *rows) portions() (all [][]catalog.Block) {
	start, size := 0, int64(0)
	for i, b := range s.Blocks {
		size += b.Count * jobBytes(s.Likes[b.Like])
		if size >= threshold.TableBlockBytes || b.First+b.Count-s.Blocks[start].First >= threshold.TableBlockJobs || i == len(s.Blocks)-1 {
			all, start, size = append(all, s.Blocks[start:i+1]), i+1, 0
		}
	}
	return all
}
