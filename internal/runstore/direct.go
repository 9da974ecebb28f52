package runstore

import (
	"context"
	"sync"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A Direct is a batch that a client gives to a worker of its own process. Neither it nor its outcome is stored.
type Direct struct {
	// Run has the graph, the options and the shared values. It may have been deleted.
	Run     *Run
	Segment *Segment

	ending  sync.Once
	ended   chan struct{}
	results *Results // nil if the batch was handed back
}

// NewDirect returns the Direct of a segment that was not added to its run.
func (r *Run) NewDirect(s *Segment) *Direct {
	return &Direct{Run: r, Segment: s, ended: make(chan struct{})}
}

// Complete gives the client the outcome of all the jobs.
func (d *Direct) Complete(o Outcome, body records.Body) (err error) {
	results := Results{Outcome: o, Body: body, Whole: true}
	results.Pieces, err = d.Run.pieces(results, Settlement{Jobs: d.Segment.Jobs, stored: d.Segment.Jobs})
	if err != nil {
		d.HandBack()
		return err
	}
	d.end(&results)
	return nil
}

// HandBack leaves the jobs to the fleet. It does nothing to a batch that has ended.
func (d *Direct) HandBack() { d.end(nil) }

func (d *Direct) end(results *Results) {
	d.ending.Do(func() {
		d.results = results
		close(d.ended)
	})
}

// Wait returns the outcome, or nil if the batch was handed back or ctx has ended.
func (d *Direct) Wait(ctx context.Context) *Results {
	select {
	case <-d.ended:
		return d.results
	case <-ctx.Done():
		return nil
	}
}
