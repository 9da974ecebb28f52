package executor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/executor/internal/slab"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

// A piece is jobs that are on the device together. A runner uses one value for
// all its pieces, one after another.
type piece struct {
	*run
	stretch
	lanes
	env     *graph.Env
	current *lane // of the task being walked

	stores  []store      // by array
	steps   []stepState  // by node
	block   *shm.Segment // of the slabs, if the device works in the host's memory
	scratch scratch
	owned   []*opencl.Buffer

	args   []opencl.Arg // of the launch being made
	values []byte       // its arguments that all jobs share
	table  []byte       // and those that they do not

	launches int64
	fused    bool
}

// A store is one array's storage for all jobs of a piece.
type store struct {
	slab.Layout // with Stride 0 if they share one copy
	buffer      *opencl.Buffer
	image       *opencl.Image
	views       []*opencl.Buffer // each job's part, as it is needed
	host        []byte           // the slab, if the host can see it
	resident    *resident        // which then owns buffer or image
	inResult    *output          // the output that host is part of
}

func newPiece(r *run, lease streams.Lease) *piece {
	p := &piece{run: r}
	p.lanes.open(r, lease)
	return p
}

func (p *piece) close() { p.lanes.shrink(0) }

// execute runs some jobs, and leaves the device idle whatever happens.
func (p *piece) execute(s stretch) error {
	if p.group == nil || p.program != s.program {
		p.env, p.steps = s.program.plan.NewEnv(), make([]stepState, len(s.program.calls))
		p.env.Read = p.peek
	}
	p.stretch, p.launches, p.fused = s, 0, false
	if err := p.env.Bind(s.batch, s.First+s.first, s.count); err != nil {
		return err
	}
	need := min(p.footprint(s.group, s.count, p.separate()), p.limit)
	if s.exclusive {
		need = p.limit
	}
	if err := p.reserve(p.ctx, need); err != nil {
		return err
	}
	defer p.unreserve(need)
	defer p.release()

	want := s.schedule.Queues
	if p.separate() {
		want = max(want, min(s.count, p.width()))
	}
	p.lanes.grow(want, s.schedule.Events)
	err := p.stages()
	if failed := p.lanes.finish(); failed != nil {
		return failed
	}
	p.ran(s.count, p.launches, p.fused && err == nil)
	return err
}

// separate reports whether some kernel needs each job's arrays as buffers of their own.
func (p *piece) separate() bool { return p.count > 1 && (p.mixed || p.unfused) }

func (p *piece) stages() error {
	start := time.Now()
	if err := p.upload(); err != nil {
		return err
	}
	start = p.span("upload", start, p.count)
	if err := cmp.Or(p.lanes.fork(p.main()), p.walk(p.schedule.Tasks)); err != nil {
		return err
	}
	// Reading behind the kernels saves a wait, but blocks in the driver, which may
	// spin, unless the memory is pinned.
	if p.inHost || !p.pins.has(p.results) {
		if err := p.lanes.finish(); err != nil {
			return err
		}
	}
	start = p.span("run", start, p.count)
	defer p.span("read back", start, p.count)
	return p.download()
}

func (p *piece) upload() error {
	p.stores = append(p.stores[:0], make([]store, len(p.uses))...)
	var hosted []int
	for array, u := range p.uses {
		if !u.stored {
			continue
		}
		s := &p.stores[array]
		s.Layout = p.layout(p.group, array, p.count, p.separate())
		var err error
		switch source := p.source(array); {
		case p.program.plan.Arrays()[array].Image != 0:
			err = p.placeImage(array)
		case p.inHost && !u.written && usableInPlace(source, s.Layout):
			s.host = source
		case u.shared && p.worthKeeping(array):
			if s.resident, err = p.resident(array, opencl.ImageDesc{}); err == nil {
				s.buffer = s.resident.buffer
			}
		case p.inHost:
			hosted = append(hosted, array)
		default:
			err = p.placeOnDevice(array)
		}
		if err != nil {
			return err
		}
	}
	if err := p.placeInHost(hosted); err != nil {
		return err
	}
	for array, u := range p.uses {
		if u.shared {
			p.stores[array].Stride = 0
		}
	}
	return nil
}

// small is the size below which copying an array is cheaper than avoiding the copy.
const small = 16 << 10

func usableInPlace(source []byte, l slab.Layout) bool {
	return len(source) >= small && l.Dense() && shm.Address(source)%uintptr(slab.Alignment(l.Size)) == 0
}

// worthKeeping reports whether an input that is one array should outlive the piece.
func (p *piece) worthKeeping(array int) bool {
	u, size := p.uses[array], p.Arrays[array].Size()
	return int64(len(u.data)) == size && size >= small && (u.key != "" || p.batch.Count > 1)
}

// placeInHost lays slabs out in memory that the device works in directly.
func (p *piece) placeInHost(arrays []int) (err error) {
	// The gap lets a long overrun be told from the next array's, and keeps arrays
	// of equal size from competing for the same cache sets.
	const gap = slab.MaxGuard + 256
	var size int64
	for _, array := range arrays {
		if s := &p.stores[array]; !p.placeInResult(array) {
			size += slab.RoundUp(s.Bytes(), 128) + gap
		}
	}
	if p.block, err = p.blocks.Get(size); err != nil {
		return fmt.Errorf("%w: %w", opencl.ErrOutOfMemory, err)
	}
	free := p.block.Bytes()
	for _, array := range arrays {
		s := &p.stores[array]
		if s.inResult == nil {
			s.host, free = free[:s.Bytes()], free[slab.RoundUp(s.Bytes(), 128)+gap:]
		}
		what, start := command{direction: opencl.ToDevice, bytes: s.Size * int64(s.Count)}, p.now()
		if p.source(array) == nil {
			what.direction = opencl.Filling
		}
		s.Lay(s.host, slab.PatternFor(array), p.source(array))
		p.copied(what, start)
	}
	return nil
}

// placeInResult lets a lone job compute a large output where it is to end up.
func (p *piece) placeInResult(array int) bool {
	if p.count > 1 || p.req.Alone || p.uses[array].swapped || !p.uses[array].written {
		return false
	}
	for i, out := range p.program.plan.Outputs() {
		if o := &p.outputs[i]; o.Guarded() && p.schedule.Arrays[out.Array].Owner == array {
			s := &p.stores[array]
			s.Layout = slab.Layout{Count: 1, Size: o.Size, Lead: o.Lead, Stride: o.Stride - o.Lead}
			s.host, s.inResult = p.results[o.at+int64(p.first)*o.Stride:][:s.Bytes()], o
			return true
		}
	}
	return false
}

// storage returns where a name's storage is among the stores.
func (p *piece) storage(array int) int { return p.schedule.Arrays[p.env.Storage(array)].Owner }

// whole returns a store's slab as a buffer.
func (p *piece) whole(s *store) (_ *opencl.Buffer, err error) {
	if s.buffer == nil {
		s.buffer, err = p.own(p.acc.WrapHost(s.host, opencl.ReadWrite))
	}
	return s.buffer, err
}

// view returns a buffer that starts at a job's array.
func (p *piece) view(s *store, job int) (_ *opencl.Buffer, err error) {
	if s.Offset(job) == 0 && (s.Count == 1 || s.host != nil) {
		return p.whole(s)
	}
	if s.views == nil {
		s.views = make([]*opencl.Buffer, s.Count)
	}
	switch size := max(s.Size, 1); { // an empty array still points at its guard
	case s.views[job] != nil:
	case s.host != nil:
		s.views[job], err = p.own(p.acc.WrapHost(s.host[s.Offset(job):][:size], opencl.ReadWrite))
	default:
		s.views[job], err = p.own(s.buffer.Sub(s.Offset(job), size))
	}
	return s.views[job], err
}

// own has a buffer released with the piece.
func (p *piece) own(b *opencl.Buffer, err error) (*opencl.Buffer, error) {
	if err == nil {
		p.owned = append(p.owned, b)
	}
	return b, err
}

// download checks the guards and puts the outputs in the result's memory.
func (p *piece) download() error {
	if err := p.lanes.join(p.main()); err != nil {
		return err
	}
	for i, out := range p.program.plan.Outputs() {
		if err := p.downloadOutput(&p.outputs[i], p.storage(out.Array)); err != nil {
			return err
		}
	}
	damage, err := p.checkGuards()
	if err = cmp.Or(err, p.lanes.finish()); err != nil {
		return err
	}
	for array := range p.stores {
		if d := damage(array); d != 0 {
			return p.outOfBounds(array, d)
		}
	}
	return nil
}

func (p *piece) downloadOutput(o *output, array int) error {
	s := &p.stores[array]
	if s.inResult == o || o.Size == 0 {
		return nil
	}
	// Jobs whose outputs lie back to back are fetched together.
	step := p.count
	if o.Guarded() {
		step = 1
	}
	for job := 0; job < p.count; job += step {
		dst, part := o.of(p.results, p.first+job, step), s.Layout
		part.Count, part.Lead = step, s.Offset(job)
		var err error
		switch start := p.now(); {
		case !p.uses[array].written && p.source(array) != nil:
			slab.Repeat(dst, copy(dst, p.cut(job, step).source(array)))
		case s.image != nil:
			err = p.main().readImage(s.image, dst)
		case s.host != nil:
			part.Pack(dst, s.host)
			p.copied(command{direction: opencl.FromDevice, bytes: int64(len(dst))}, start)
		default:
			err = p.fetchFromDevice(dst, s.buffer, part)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkGuards returns a function that tells, once the queues are done, what
// became of each store's guards.
func (p *piece) checkGuards() (func(array int) slab.Damage, error) {
	if !p.inHost {
		return p.checkOnDevice()
	}
	return func(array int) slab.Damage {
		if s := &p.stores[array]; s.Guarded() && s.host != nil {
			return s.Check(s.host, slab.PatternFor(array))
		}
		return 0
	}, nil
}

func (p *piece) outOfBounds(array int, d slab.Damage) error {
	// Any name that has stood for this storage may be the one.
	names := []int{array}
	for other, place := range p.schedule.Arrays {
		if place.Used && place.Owner == array && other != array {
			names = append(names, other)
		}
	}
	for known := 0; known < len(names); known++ {
		visit(p.schedule.Tasks, func(n *graph.Node) {
			pair := []int{n.Dst.Array, n.Src.Array}
			if i := slices.Index(pair, names[known]); n.Kind == graph.StepSwap && i >= 0 && !slices.Contains(names, pair[1-i]) {
				names = append(names, pair[1-i])
			}
		})
	}
	infos := p.program.plan.Arrays()
	spelt := make([]string, len(names))
	for i, name := range names {
		spelt[i] = infos[name].Name
	}
	who, where := "a kernel", "past the end of"
	if p.count > 1 {
		who, where = fmt.Sprintf("a kernel of one of these %d jobs", p.count), "outside"
	} else if d == slab.Before {
		where = "before the start of"
	}
	return &Failure{OutOfBounds, fmt.Sprintf("%s: %s wrote %s %s, which has %d elements",
		infos[array].Pos, who, where, strings.Join(spelt, " or "), p.Arrays[array].Len())}
}

// release frees the piece's memory. The device must be done with it.
func (p *piece) release() {
	for _, b := range slices.Backward(p.owned) {
		b.Release()
	}
	for i := range p.stores {
		if s := &p.stores[i]; s.resident != nil {
			p.residents.leave(s.resident)
		} else {
			s.image.Release()
		}
	}
	p.owned, p.stores = p.owned[:0], p.stores[:0]
	p.dropScratch()
	if p.block != nil {
		p.block.Release()
		p.block = nil
	}
	p.lanes.shrink(1)
}

// background is for waits that must not be abandoned: until they end, the device
// may still use the memory.
var background = context.Background()
