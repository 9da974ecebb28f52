package jobs

import (
	"slices"
	"sync"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// takeDirect offers a batch to a worker. If that takes it, stop ends it early, and must be called.
type takeDirect = func(*runstore.Direct) (stop func(), taken bool)

// ownWorkers is the workers that were started with a client.
type ownWorkers struct{ sync.Map } // of *takeDirect

// AddWorker is for package worker. The client offers take its small transient calls, until remove is called.
func (c *Client) AddWorker(take func(*runstore.Direct) (stop func(), taken bool)) (remove func()) {
	c.workers.Store(&take, nil)
	return func() { c.workers.Delete(&take) }
}

func (ws *ownWorkers) offer(d *runstore.Direct) (stop func(), taken bool) {
	for take := range ws.Range {
		if stop, taken := (*take.(*takeDirect))(d); taken {
			return stop, true
		}
	}
	return nil, false
}

// runDirect gives all of a small call to a worker of this process, which spares it the trips through the
// broker. It reports whether that has settled the jobs. If not, nothing has come of them.
func (c *Call) runDirect(b graph.Batch) (settled bool) {
	client, run := c.program.client, c.program.latest.Load()
	if run == nil || c.ownBytes > threshold.ShortCallBytes || int64(b.Count) < c.Space.Jobs {
		return false
	}
	columns, data := slices.Clone(c.layout.root.Columns[len(c.program.shared.Set):]), slices.Clip(c.layout.values)
	for i, column := range columns {
		if column.IsInput() {
			columns[i].Offset = int64(len(data))
			data = append(data, b.Inputs[column.Name].Data...)
		}
	}
	segment, err := run.stored.NewSegment(span(0, c.Space.Jobs), columns, records.Inline(data))
	if err != nil {
		return false
	}
	direct := run.stored.NewDirect(segment)
	stop, taken := client.workers.offer(direct)
	if !taken {
		return false
	}
	defer stop()
	c.taken()
	results := direct.Wait(c.ctx)
	if results == nil {
		return false
	}
	for _, o := range run.outcomesOf(*results) {
		c.show(o)
	}
	return true
}
