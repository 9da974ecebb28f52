package jobs

import (
	"bytes"
	"context"
	"errors"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore"
)

// runAlone gives a call a run of its own. A transient one may take several, each for some of the jobs that have
// no outcome yet: as many as fit in memory, or those that were lost with the broker's. What memory cannot take is stored.
func (c *Call) runAlone() error {
	spec, most := c.spec, c.layout.root.Jobs
	for i, src := range c.layout.sources {
		if src != nil && c.layout.parts[i] == nil { // it can be read only once, and whole
			spec.Transient = false
		}
	}
	var settled runstore.Coverage
	for {
		spec.Only = c.unsettled(settled, most)
		count := spec.Only.Len()
		if count == 0 || c.ctx.Err() != nil {
			return nil //nolint:nilerr // whoever ended the call has given the reason
		}
		if failure := c.doom.Load(); failure != nil {
			for jobs := range c.unsettled(settled, MaxJobs).All() {
				c.show(&Outcome{First: jobs.First, Count: jobs.Count(), Failure: failure})
			}
			return nil
		}
		if count == c.Space.Jobs {
			spec.Only = nil
		}
		lost := c.program.client.watchBroker()
		switch err := c.runOnce(spec, &settled); {
		case err == nil:
		case !spec.Transient:
			return err
		case errors.Is(err, ErrFull) && count > 1:
			most = (count + 1) / 2
		case errors.Is(err, ErrFull), errors.Is(err, runstore.ErrNoMemory):
			spec.Transient, most = false, MaxJobs
		case !lost(err):
			return err
		}
	}
}

// unsettled returns the call's first jobs that have no outcome, up to so many.
func (c *Call) unsettled(settled runstore.Coverage, most int64) *Subset {
	left := &Subset{}
	for jobs := range c.Space.Only.Ranges(span(0, c.layout.root.Jobs)) {
		for _, gap := range settled.Gaps(jobs) {
			if left.Len() < most {
				left.Add(gap.First, min(gap.Count(), most-left.Len()))
			}
		}
	}
	return left
}

// runOnce submits a run, shows its outcomes and deletes it.
func (c *Call) runOnce(spec Spec, settled *runstore.Coverage) error {
	run, err := c.program.client.Submit(c.ctx, spec)
	if err != nil {
		return err
	}
	c.taken()
	err = c.program.follow(c.ctx, run, func(o *Outcome) error {
		settled.Add(span(o.First, o.Count))
		if o.reduced != nil {
			o.reduced.ofCall = true
		}
		c.show(o)
		return context.Cause(c.ctx)
	})
	remove := func() { c.program.end(run, run.Delete) }
	switch {
	case err == nil && spec.Transient && spec.Only == nil && spec.ID == "": // nothing waits for its room or its id
		c.program.client.streams.tasks.Go(remove)
	case c.spec.Transient || !errors.Is(context.Cause(c.ctx), ErrDetached):
		remove()
	}
	return err
}

// watchBroker returns a function that reports whether a transient run's error is due to a restart of the broker from now on.
func (c *Client) watchBroker() (lost func(error) bool) {
	before := c.Conn().NATS.Stats().Reconnects
	return func(err error) bool {
		// Once a worker has cleared a lost run away, it looks like one that somebody has deleted.
		return errors.Is(err, runstore.ErrLost) || err != nil && c.Conn().NATS.Stats().Reconnects != before
	}
}

// keepValues copies the arrays that a caller may change once they are taken, since a run that is lost needs them again.
func (c *Call) keepValues() error {
	l := c.layout
	if c.alone { // while errors can still name its files
		if _, err := l.check(c.ctx); err != nil {
			return err
		}
	}
	for nth := len(c.program.shared.Set); nth < len(c.spec.Set); nth++ {
		src := l.sources[nth]
		if src == nil || c.lasts(src) {
			continue
		}
		like, _ := src.Describe(0)
		data := bytes.NewBuffer(make([]byte, 0, like.Size()))
		if err := l.write(data, nth, like.Size(), src.WriteTo); err != nil {
			return err
		}
		like.Data = data.Bytes()
		arg := &c.spec.Set[nth]
		arg.arrays, arg.source = []graph.Array{like}, nil
		l.sources[nth], l.parts[nth] = oneArray{arg.arrays}, arg.arrays.Parts()
	}
	return nil
}

// lasts reports whether a source needs no copy: it lies in a Memory, an open run holds its Batch, or its file is to stay as it is.
func (c *Call) lasts(src Source) bool {
	switch src := src.(type) {
	case oneArray:
		_, lent := c.program.client.findShared(src.arrays[0].Data)
		return lent
	case BatchSource:
		return !c.alone
	}
	return c.spec.Placement.Applies(c.layout.size)
}
