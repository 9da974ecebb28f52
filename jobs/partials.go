package jobs

import (
	"bytes"
	"context"
	"io"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// reduced is the end of a batch's body, where its reductions are.
type reduced struct {
	run   *Run
	body  records.Body
	size  int64
	whole bool

	// These are for reductions that lie apart. A worker deletes those once a later outcome has taken them in.
	name     string
	replaces []string
	ofCall   bool              // the run is deleted after its last outcome
	copied   *io.SectionReader // or nil
}

func (r *reduced) open(ctx context.Context) *io.SectionReader {
	if r.copied != nil {
		return r.copied
	}
	return r.body.Tail(ctx, r.size)
}

// A Copier returns a copy of some bytes that are about to go away.
type Copier func(*io.SectionReader) (*io.SectionReader, error)

func inMemory(from *io.SectionReader) (*io.SectionReader, error) {
	// Only bytes that are there may make the buffer large.
	if _, err := from.ReadAt(make([]byte, 1), from.Size()-1); err != nil {
		return nil, err
	}
	data := make([]byte, from.Size())
	_, err := from.ReadAt(data, 0)
	return io.NewSectionReader(bytes.NewReader(data), 0, from.Size()), err
}

// partials is a set of reductions that lie apart, by name.
type partials struct {
	current  map[string]*reduced // those that no other has taken in
	replaces map[string][]string // of all
	next     map[string]string   // which has taken each in

	// stored is all that the run had at the bookmark.
	stored   *partials
	bookmark Bookmark
}

func newPartials() *partials {
	return &partials{current: map[string]*reduced{}, replaces: map[string][]string{}, next: map[string]string{}}
}

func (p *partials) has(name string) bool {
	_, found := p.replaces[name]
	return found
}

func (p *partials) add(r *reduced) {
	if p.has(r.name) {
		return
	}
	if p.next[r.name] == "" {
		own := *r
		p.current[r.name] = &own
	}
	p.replaces[r.name] = r.replaces
	for _, name := range r.replaces {
		p.next[name] = r.name
		delete(p.current, name)
	}
}

// complete reports whether the set has all that its members have taken in.
func (p *partials) complete() bool {
	for name := range p.next {
		if !p.has(name) {
			return false
		}
	}
	return true
}

// catchUp brings stored up to date.
func (p *partials) catchUp(ctx context.Context, run *Run) error {
	if p.stored == nil {
		p.stored, p.bookmark = newPartials(), Bookmark{}
	}
	err := run.OutcomesSince(ctx, &p.bookmark, func(batch []*Outcome) bool {
		if r := batch[0].reduced; r != nil && r.name != "" && r.whole {
			p.stored.add(r)
		}
		return true
	})
	if err != nil {
		p.stored = nil
	}
	return err
}

// addStored adds one of the run's, and all that it has taken in.
func (p *partials) addStored(name string) {
	if !p.stored.has(name) {
		return
	}
	r := p.stored.current[name]
	if r == nil { // it is gone, and only leads to the next
		r = &reduced{name: name, replaces: p.stored.replaces[name]}
	}
	missing := slices.DeleteFunc(slices.Clone(r.replaces), p.has)
	p.add(r)
	for _, earlier := range missing {
		p.addStored(earlier)
	}
}

// copyAll copies the current ones. In place of one that has been deleted, it takes that which has its jobs now.
func (p *partials) copyAll(ctx context.Context, run *Run, copyOf Copier) error {
	for {
		all := slices.Collect(maps.Values(p.current))
		i := slices.IndexFunc(all, func(r *reduced) bool { return r.copied == nil })
		if i < 0 {
			return nil
		}
		if err := p.copyOrReplace(ctx, run, all[i], copyOf); err != nil {
			return err
		}
	}
}

func (p *partials) copyOrReplace(ctx context.Context, run *Run, r *reduced, copyOf Copier) error {
	if err := p.catchUp(ctx, run); err != nil {
		return err
	}
	p.addStored(r.name)
	if p.stored.next[r.name] == "" {
		copied, err := copyOf(r.open(ctx))
		if err == nil {
			r.copied = copied
			return nil
		}
		if p.catchUp(ctx, run) != nil || p.stored.next[r.name] == "" {
			return err
		}
	}
	latest := r.name
	for steps := 0; p.stored.next[latest] != ""; steps++ {
		if latest = p.stored.next[latest]; steps > len(p.stored.next) {
			return runstore.ErrReducedTwice
		}
		p.addStored(latest)
	}
	return nil
}

// Snapshot is OutcomesSoFar for a reader that wants the reductions of just the outcomes that
// it gets. Workers replace large ones as they go, so it copies those first.
func (r *Run) Snapshot(ctx context.Context, copyOf Copier) (iter.Seq2[*Outcome, error], error) {
	apart := newPartials()
	if r.Plan().Reductions() != nil {
		if err := apart.catchUp(ctx, r); err != nil {
			return nil, err
		}
		for name := range apart.stored.current {
			apart.addStored(name)
		}
		if err := apart.copyAll(ctx, r, copyOf); err != nil {
			return nil, err
		}
	}
	return r.outcomesSoFar(ctx, math.MaxInt, anyBatch, apart.giveCopy), nil
}

// giveCopy gives a batch's first outcome the copy of its reductions. It reports false for one that came after the copies were made.
func (p *partials) giveCopy(first *Outcome) bool {
	r := first.reduced
	if r == nil || r.name == "" || !r.whole {
		return true
	}
	if current := p.current[r.name]; current != nil {
		r.copied = current.copied
	}
	return p.has(r.name)
}
