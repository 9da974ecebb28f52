package chunks

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/internal/chunks/codec"
	"github.com/clfleet/clfleet/internal/chunks/scratch"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A Store has the bytes of chunks.
type Store interface {
	// Locate returns the nth of a part's locations.
	Locate(ctx context.Context, p *Part, nth int64) (Location, error)
	// ReadAt fills dst from an offset.
	ReadAt(ctx context.Context, dst []byte, file *File, offset int64) error
}

// An Error is the fault of a chunk: it is damaged, or has a value that does not fit.
type Error struct {
	Err error
	// OfAll says that every item of the Reading has this fault.
	OfAll bool
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// A Reading is items to be read. It decodes each chunk under them once, on all cores.
type Reading struct {
	Store Store
	// Cache, if set, keeps the chunks of a stored map for other Readings.
	Cache *Cache
	// Misfits, if set, takes the faults of values that do not fit. Their items are left unfinished.
	Misfits *Misfits

	under, over []*task
	boxes       int
}

// A task is one chunk, and all that is taken from it.
type task struct {
	reading *Reading
	order   int // among its tasks

	stack  *Stack
	part   *Part
	copier copier
	corner []int
	nth    int64 // among the part's locations
	pastes []paste
	ofAll  bool // every item of its last box needs it
	spent  bool // no later tile needs it

	at Location
}

// Add asks for count items of a stack, from the first on. dst must be just as large as they are.
func (r *Reading) Add(dst []byte, s *Stack, first, count int64) {
	r.addBoxes(dst, s, boxes(s.Array.Shape, s.Leading, first, count))
}

// addBoxes asks for boxes of a stack's array, one after another.
func (r *Reading) addBoxes(dst []byte, s *Stack, all [][]Range) {
	type key struct {
		part int
		nth  int64
	}
	tasks := map[key]*task{}
	for _, box := range all {
		r.boxes++
		shape := ShapeOf(box)
		uncovered, under := elements(shape), len(r.under)
		for i := range s.Array.Parts {
			whole := &s.Array.Parts[i]
			part, ok := whole.slice(box)
			if !ok {
				continue
			}
			list := &r.under
			if !part.Under {
				list = &r.over
				uncovered -= elements(ShapeOf(part.To))
			}
			copier := copier{part.Grid.Type.CastTo(s.Type), int64(part.Grid.Type.Size), int64(s.ElementSize)}
			part.eachChunk(dst, shape, s, func(corner []int, p paste, ofAll bool) {
				at := key{i, whole.numberOf(corner)}
				t := tasks[at]
				if t == nil || part.Under {
					t = &task{reading: r, order: len(*list), stack: s, part: whole, copier: copier, corner: slices.Clone(corner), nth: at.nth}
					tasks[at], *list = t, append(*list, t)
				}
				t.pastes, t.ofAll = append(t.pastes, p), ofAll
			})
		}
		if uncovered == 0 {
			r.under = r.under[:under]
		}
		dst = dst[elements(shape)*int64(s.ElementSize):]
	}
}

// numberOf returns the place of the chunk at a corner among those that are listed, or else in the grid.
func (p *Part) numberOf(corner []int) (nth int64) {
	for axis, size := range p.Grid.Chunk {
		listed := Span(0, (p.Grid.Shape[axis]+size-1)/size)
		if p.Listed != nil {
			listed = p.Listed[axis]
		}
		nth = nth*int64(listed.Count) + int64(corner[axis]/size-listed.Start)
	}
	return nth
}

// eachChunk visits the chunks under a part of an array that has a shape, and lies in dst.
func (p *Part) eachChunk(dst []byte, shape []int, s *Stack, visit func(corner []int, _ paste, ofAll bool)) {
	// Along each axis, the part's indexes fall into runs that share a chunk.
	runs, counts := make([][]Range, len(p.From)), make([]int, len(p.From))
	for axis, r := range p.From {
		size := p.Grid.Chunk[axis]
		for place := 0; place < r.Count; {
			corner := r.at(place) / size * size
			run := r.between(corner, corner+size-1)
			runs[axis], place = append(runs[axis], run), place+run.Count
		}
		counts[axis] = len(runs[axis])
	}
	corner, box := make([]int, len(runs)), make([]Range, len(runs))
	for index := range Indexes(counts) {
		for axis, i := range index {
			box[axis] = p.From[axis].pick(runs[axis][i])
			corner[axis] = box[axis].Start / p.Grid.Chunk[axis] * p.Grid.Chunk[axis]
			box[axis].Start -= corner[axis]
		}
		offset, ofAll := int64(0), true
		for axis, own := range p.Axes {
			run := Span(0, 1)
			if own != NewAxis {
				run = runs[own][index[own]]
			}
			offset = offset*int64(shape[axis]) + int64(p.To[axis].at(run.Start))
			ofAll = ofAll && (axis >= s.Leading || run.Count == shape[axis])
		}
		start, loops := p.walk(box, p.Grid.Chunk, shape)
		visit(corner, paste{dst[offset*int64(s.ElementSize):], start, loops}, ofAll)
	}
}

// Run fills all that was asked for. Of several faults, it returns that of the first chunk.
func (r *Reading) Run(ctx context.Context) error {
	if err := r.runTasks(ctx, r.under, (*task).run); err != nil {
		return err
	}
	return r.runTasks(ctx, r.over, (*task).run)
}

// An action is what is done with the chunk of a task, whose bytes it can read.
type action func(t *task, read func(dst []byte, offset int64) error) error

func (r *Reading) runTasks(ctx context.Context, tasks []*task, do action) (err error) {
	largest := int64(1)
	for _, t := range tasks {
		if t.part.Locations != nil || t.part.Table != 0 {
			if t.at, err = r.Store.Locate(ctx, t.part, t.nth); err != nil {
				return err
			}
		}
		largest = max(largest, t.part.Grid.chunkBytes())
	}
	groups := groupTasks(tasks)
	cores := min(runtime.GOMAXPROCS(0), int(hostmemory.Fit(MaxChunkBytes, 8)/largest))
	return panics.Each(len(groups), cores, func(i int) error {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		return r.runGroup(ctx, groups[i], do)
	})
}

// groupTasks puts small chunks that lie close together into one read, since each read opens a file.
func groupTasks(tasks []*task) (groups [][]*task) {
	start, bytes := 0, int64(0)
	for i, t := range tasks {
		bytes += max(t.part.Grid.chunkBytes(), t.at.Size)
		if i+1 < len(tasks) && bytes+tasks[i+1].part.Grid.chunkBytes() <= threshold.ChunkReadBytes {
			next := tasks[i+1].at
			if gap := next.Offset - t.at.Offset - t.at.Size; t.at.Size > 0 && next.Size > 0 && next.File == t.at.File && gap >= 0 && gap <= threshold.ChunkGapBytes {
				bytes += gap
				continue
			}
		}
		groups, start, bytes = append(groups, tasks[start:i+1]), i+1, 0
	}
	return groups
}

func (r *Reading) runGroup(ctx context.Context, group []*task, do action) error {
	first, last := group[0].at, group[len(group)-1].at
	read := func(dst []byte, offset int64) error { return r.Store.ReadAt(ctx, dst, first.File, offset) }
	if len(group) > 1 {
		stored := scratch.Borrow(last.Offset + last.Size - first.Offset)
		defer stored.Release()
		readAlone := read
		readAll := sync.OnceValue(func() error { return readAlone(stored.Bytes, first.Offset) }) // a Cache may have them all
		read = func(dst []byte, offset int64) error {
			if readAll() != nil { // each is read alone, to find whose fault it is
				return readAlone(dst, offset)
			}
			copy(dst, stored.Bytes[offset-first.Offset:])
			return nil
		}
	}
	for _, t := range group {
		if err := do(t, read); err != nil {
			if fault, ok := errors.AsType[*Error](err); ok {
				fault.OfAll = fault.OfAll && r.boxes == 1
			}
			return err
		}
	}
	return nil
}

// run decodes the chunk straight into its place where nothing else has to be done.
func (t *task) run(read func(dst []byte, offset int64) error) error {
	g := t.part.Grid
	if cache := t.reading.Cache; cache != nil && !g.raw() && t.at.Size > 0 {
		decode := func(dst []byte) error { return t.load(dst, 0, read) }
		return cache.use(t, decode, func(chunk []byte) error { return t.paste(t.pastes, chunk, 0) })
	}
	size := int64(g.Type.Size)
	first, end := int64(0), g.chunkBytes()/size
	if g.raw() && t.at.Size > 0 {
		first, end = end, 0
		for _, p := range t.pastes {
			from, to := p.span()
			first, end = min(first, from), max(end, to)
		}
	}
	if p := t.pastes[0]; len(t.pastes) == 1 && p.straight() && p.loops[0].count == end-first && g.Type.Is(t.stack.Type) {
		return t.load(p.dst[:(end-first)*size], first*size, read)
	}
	chunk := scratch.Borrow((end - first) * size)
	defer chunk.Release()
	if err := t.load(chunk.Bytes, first*size, read); err != nil {
		return err
	}
	return t.paste(t.pastes, chunk.Bytes, first)
}

// paste copies from the chunk, of which elements has those from the first on.
func (t *task) paste(pastes []paste, elements []byte, first int64) error {
	for _, p := range pastes {
		if misfit := t.copier.copy(p, elements, first); misfit != nil {
			if err := t.passOver(misfit, p, elements, first); err != nil {
				return err
			}
		}
	}
	return nil
}

// passOver carries out a paste but for the items that have misfits, if the Reading collects those.
func (t *task) passOver(misfit *Misfit, p paste, elements []byte, first int64) error {
	g, misfits := t.part.Grid, t.reading.Misfits
	fault := func() error {
		return fmt.Errorf("%s: %w", g.Name, misfit.In(t.place(Unravel(int64(misfit.Index), g.Chunk)), t.stack.Input, t.stack.Type))
	}
	if misfits == nil || t.part.Under { // which other parts may cover in some items
		return &Error{Err: fault()}
	}
	item, ok := misfits.itemOf(p, t.copier.to)
	if !ok {
		return t.paste(p.halves(t.copier.to), elements, first)
	}
	if !misfits.add(item, itemFault{t.order, fault()}) {
		return &Error{Err: fault()}
	}
	return nil
}

// load fills dst with little-endian elements of the chunk: all of them or, if it is raw, those from an offset on.
func (t *task) load(dst []byte, offset int64, read func(dst []byte, offset int64) error) (err error) {
	g := t.part.Grid
	switch {
	case g.Produce != nil:
		if err = g.Produce(dst, t.corner); err != nil {
			return fmt.Errorf("%s: %w", g.Name, err)
		}
	case t.at.Size == 0 && t.at.Skipped == Lost:
		return t.damaged(errors.New("its file is empty, or has a damaged index"))
	case t.at.Size == 0 && len(g.Fill) == 0:
		clear(dst)
	case t.at.Size == 0:
		for done := copy(dst, g.Fill); done < len(dst); {
			done += copy(dst[done:], dst[:done])
		}
	case g.raw():
		if err := t.checkLength(t.at.Size); err != nil {
			return err
		}
		err = read(dst, t.at.Offset+offset)
	default:
		err = t.decode(dst, read)
	}
	g.Type.ToLittleEndian(dst)
	return err
}

func (t *task) decode(dst []byte, read func(dst []byte, offset int64) error) error {
	stored := scratch.Borrow(t.at.Size)
	defer stored.Release()
	if err := read(stored.Bytes, t.at.Offset); err != nil {
		return err
	}
	var applied []codec.Codec
	for i, c := range t.part.Grid.Codecs {
		if t.at.Skipped>>i&1 == 0 {
			applied = append(applied, c)
		}
	}
	n, err := codec.Decode(dst, stored.Bytes, applied)
	if err != nil {
		return t.damaged(err)
	}
	return t.checkLength(int64(n))
}

func (t *task) checkLength(n int64) error {
	if least := t.part.Grid.leastBytes(t.corner); n < least || n > t.part.Grid.chunkBytes() {
		return t.damaged(fmt.Errorf("it has %d bytes, where %d are due", n, least))
	}
	return nil
}

func (t *task) damaged(err error) error {
	corner := FormatShape(t.place(make([]int, len(t.corner))))
	return &Error{fmt.Errorf("%s: the chunk at %s is damaged: %w", t.part.Grid.Name, corner, err), t.ofAll}
}

// place turns an index in the chunk into one in the file's array.
func (t *task) place(index []int) []int {
	for axis, start := range t.corner {
		index[axis] += start
	}
	return picked(index, t.part.Named, 0)
}
