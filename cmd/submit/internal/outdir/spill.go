package outdir

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"sort"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// spillIndex says where a file has the arrays that go into tables.
type spillIndex struct {
	Blocks []block
	Likes  [][]graph.Array // one job's types and shapes, for each output in Layout.tabled
}

// block is consecutive jobs: all their arrays of one output, then those of the next.
type block struct {
	First, Count, Offset int64
	Like                 int
}

func jobBytes(like []graph.Array) (size int64) {
	for _, a := range like {
		size += a.Size()
	}
	return size
}

// spill holds the arrays of tables, which come in any order, until they can be written in job order.
type spill struct {
	spillIndex
	file   *os.File
	out    *bufio.Writer
	size   int64
	likeOf map[string]int // by the shapes

	key, data []byte // these only save allocations
}

func newSpill(path string) (*spill, error) {
	f, err := os.Create(path)
	return &spill{file: f, out: bufio.NewWriterSize(f, threshold.TableBlockBytes), likeOf: map[string]int{}}, err
}

// add stores count jobs from first. read fills dst with the arrays of one output, from the nth of those jobs on.
func (s *spill) add(first, count int64, like []graph.Array, read func(dst []byte, output int, nth int64) error) error {
	known := s.intern(like)
	step := max(1, min(threshold.TableBlockJobs, threshold.TableBlockBytes/max(1, jobBytes(like))))
	for nth := int64(0); nth < count; nth += step {
		b := block{First: first + nth, Count: min(step, count-nth), Offset: s.size, Like: known}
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

func (s *spill) intern(like []graph.Array) int {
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

// addOutputs stores those of an outcome's outputs that are listed in tabled.
func (s *spill) addOutputs(ctx context.Context, first, count int64, outputs []jobs.Output, tabled []int) error {
	like := make([]graph.Array, len(tabled))
	for i, output := range tabled {
		like[i] = outputs[output].Array
	}
	return s.add(first, count, like, func(dst []byte, i int, nth int64) error {
		return outputs[tabled[i]].Jobs(nth, count-nth).ReadInto(ctx, dst)
	})
}

// addEarlier stores count jobs of an earlier spill, from the job from on, as the jobs from first on.
func (s *spill) addEarlier(old spillIndex, file io.ReaderAt, from, first, count int64) error {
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

// finish makes the spill ready to be read.
func (s *spill) finish() error {
	slices.SortFunc(s.Blocks, func(a, b block) int { return cmp.Compare(a.First, b.First) })
	return s.out.Flush()
}

// read visits blocks with the data of each output. Neighbours in the file are read together.
func (s *spill) read(blocks []block, visit func(b block, arrays []graph.Array) error) error {
	var data []byte
	var arrays []graph.Array
	for len(blocks) > 0 {
		n, end := 0, blocks[0].Offset
		for ; n < len(blocks) && blocks[n].Offset == end; n++ {
			end += blocks[n].Count * jobBytes(s.Likes[blocks[n].Like])
		}
		size := int(end - blocks[0].Offset)
		data = slices.Grow(data[:0], size)[:size]
		if _, err := s.file.ReadAt(data, blocks[0].Offset); err != nil {
			return err
		}
		rest := data
		for _, b := range blocks[:n] {
			arrays = append(arrays[:0], s.Likes[b.Like]...)
			for i, a := range arrays {
				arrays[i].Data, rest = rest[:b.Count*a.Size()], rest[b.Count*a.Size():]
			}
			if err := visit(b, arrays); err != nil {
				return err
			}
		}
		blocks = blocks[n:]
	}
	return nil
}

// portions cuts the blocks into groups that are each worth a goroutine.
func (s *spill) portions() (all [][]block) {
	start, size := 0, int64(0)
	for i, b := range s.Blocks {
		size += b.Count * jobBytes(s.Likes[b.Like])
		if size >= threshold.TableBlockBytes || b.First+b.Count-s.Blocks[start].First >= threshold.TableBlockJobs || i == len(s.Blocks)-1 {
			all, start, size = append(all, s.Blocks[start:i+1]), i+1, 0
		}
	}
	return all
}
