package executor

import (
	"context"
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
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

	stores  []store        // by array
	steps   []stepState    // by node
	block   *shm.Segment   // of the slabs that the host lays out
	mirror  *opencl.Buffer // its copy, on a device with memory of its own
	laid    []byte         // the part of block in use
	scratch scratch
	owned   []*opencl.Buffer

	args   []opencl.Arg // of the launch being made
	values []byte       // its arguments that all jobs share
	table  []byte       // and those that they do not

	launches int64
	fused    bool
}

func newPiece(r *run, lease streams.Lease) *piece {
	p := &piece{run: r}
	p.open(r, lease)
	return p
}

func (p *piece) close() { p.shrink(0) }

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
	p.grow(want, s.schedule.Events)
	err := p.stages()
	if failed := p.finish(); failed != nil {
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
	if len(p.all) > 1 {
		// This is quicker than making every queue wait for the first.
		if err := p.finish(); err != nil {
			return err
		}
	}
	if err := p.walk(p.schedule.Tasks); err != nil {
		return err
	}
	// Reading behind the kernels saves a wait, but blocks in the driver, which may
	// spin, unless the memory is pinned. Several queues are joined quickest here.
	if p.inHost || len(p.all) > 1 || !p.pins.has(p.results) {
		if err := p.finish(); err != nil {
			return err
		}
	}
	start = p.span("run", start, p.count)
	defer p.span("read back", start, p.count)
	return p.download()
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
	p.owned, p.stores, p.mirror = p.owned[:0], p.stores[:0], nil
	p.dropScratch()
	if p.block != nil {
		p.block.Release()
		p.block = nil
	}
	p.shrink(1)
}

// background is for waits that must not be abandoned: until they end, the device
// may still use the memory.
var background = context.Background()
