package runstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A Settlement is consecutive jobs that one record was the first to give an
// outcome. That is all of the record's jobs, except where a store was restored
// under live workers, which then cut the same jobs into other batches.
type Settlement struct {
	Jobs     records.Range
	Failures bool // the record has some

	stored records.Range   // the record's jobs
	record *records.Record // nil where only its headers were read
}

// Results is what a Settlement holds.
type Results struct {
	Outcome Outcome
	Pieces  []Piece
	Body    records.Body
	// Whole is false if the record has jobs beyond those of the Pieces. Its reductions have them too.
	Whole bool
}

// Piece is the jobs of a Settlement that are in one Part.
type Piece struct {
	Jobs    records.Range
	Failure *Fault
	Outputs []Output
}

// Output is where the arrays of a Piece's jobs lie in the body, back to back.
type Output struct {
	Like         graph.Array
	Offset, Size int64
}

// Read decodes a settlement, and checks it against the run.
func (r *Run) Read(ctx context.Context, s Settlement) (results Results, err error) {
	defer func() {
		if err != nil {
			results, err = Results{}, fmt.Errorf("the outcome of jobs %d to %d: %w", s.stored.First, s.stored.Last, err)
		}
	}()
	if s.record == nil {
		if s.record, err = r.store.Records.Await(ctx, r.Root.Key.Outcome(s.stored)); err != nil {
			return results, err
		}
	}
	outcome, body, err := records.Decode[Outcome](ctx, s.record)
	if err != nil {
		return results, err
	}
	results = Results{Outcome: outcome, Body: body.Through(r.Access), Whole: s.Jobs == s.stored}
	results.Pieces, err = r.pieces(results, s)
	return results, err
}

var errMisfit = fmt.Errorf("%w: it does not fit the run", records.ErrMalformed)

func (r *Run) pieces(results Results, s Settlement) ([]Piece, error) {
	declared := r.Plan.Outputs()
	var pieces []Piece
	next, offset := s.stored.First, int64(0)
	for _, p := range results.Outcome.Parts {
		if p.Count < 1 || p.Count > s.stored.Last-next+1 || p.Failure == nil && len(p.Outputs) != len(declared) {
			return nil, errMisfit
		}
		piece := Piece{Jobs: s.Jobs.Overlap(records.Range{First: next, Last: next + p.Count - 1}), Failure: p.Failure}
		for i := 0; p.Failure == nil && i < len(declared); i++ {
			like := p.Outputs[i]
			each := like.Size()
			if like.Type.Stored() != declared[i].Type.Stored() || each < 0 || each > (results.Body.Size()-offset)/p.Count {
				return nil, errMisfit
			}
			piece.Outputs = append(piece.Outputs, Output{like, offset + (piece.Jobs.First-next)*each, piece.Jobs.Count() * each})
			offset += each * p.Count
		}
		if piece.Jobs.Count() > 0 {
			pieces = append(pieces, piece)
		}
		next += p.Count
	}
	if reduced := results.Outcome.Reduced; next != s.stored.Last+1 || reduced < 0 || reduced > results.Body.Size()-offset {
		return nil, errMisfit
	}
	return pieces, nil
}

const (
	// idleCheck is how long a reader waits for an outcome before it looks whether one can still come.
	idleCheck = time.Second
	// lostAfter is how many such waits in a complete run show that its outcomes are not all there.
	lostAfter = 30
)

// Follow visits each job's settlement once, in the order they were stored, until the run is
// complete or visit returns false. With headersOnly, results are fetched only if they are Read.
func (r *Run) Follow(ctx context.Context, headersOnly bool, visit func(Settlement) bool) error {
	if r.Root.Transient {
		return ErrTransient
	}
	return r.follow(ctx, headersOnly, Progress{}, visit, nil)
}

// follow starts after the records that p has counted. counted, if set, is told of each record that is done with.
func (r *Run) follow(ctx context.Context, headersOnly bool, p Progress, visit func(Settlement) bool, counted func(*Progress) error) error {
	cursor := r.store.Records.Follow(records.Query{Filter: r.Root.Key.Outcomes(), HeadersOnly: headersOnly, After: p.Seq})
	defer cursor.Close()
	defer r.remember(&p)
	visited := slices.Clone(p.Covered) // unlike p, it outlasts a store that goes back
	for !r.covers(&p) {
		record, err := r.await(ctx, cursor)
		if errors.Is(err, records.ErrRewound) {
			p = Progress{}
			continue
		}
		if err != nil {
			return err
		}
		if record == nil {
			continue
		}
		settled, err := r.countRecord(ctx, &p, record)
		if err != nil {
			return err
		}
		for _, s := range settled {
			if !headersOnly {
				s.record = record
			}
			for _, unseen := range visited.Gaps(s.Jobs) {
				visited.Add(unseen)
				s.Jobs = unseen
				if !visit(s) {
					return nil
				}
			}
		}
		if counted != nil {
			if err := counted(&p); err != nil {
				return err
			}
		}
	}
	return nil
}

// await returns a cursor's next record, or nil if the run has been sealed meanwhile.
func (r *Run) await(ctx context.Context, cursor *records.Cursor) (*records.Record, error) {
	_, wasSealed := r.Jobs()
	for complete := 0; complete < lostAfter; {
		record, err := cursor.Next(ctx, idleCheck)
		var state State
		if errors.Is(err, records.ErrIdle) {
			state, err = r.nudge(ctx)
		}
		if r.store.Outage(err) {
			continue
		}
		if record != nil || err != nil || state.Sealed && !wasSealed {
			return record, err
		}
		if state.Phase == Complete {
			complete++
		}
	}
	return nil, fmt.Errorf("%w: run %s was complete, and the store has lost some of its outcomes; replay it", records.ErrMissing, r.Root.ID)
}

// nudge does for a quiet run whatever a process that died left undone, so
// that waiting for it ends even when no worker is up.
func (r *Run) nudge(ctx context.Context) (State, error) {
	state, err := r.State(ctx)
	if err != nil {
		return state, err
	}
	if state.Phase == Aborted {
		_, err = r.Advance(ctx)
	} else {
		err = r.store.Reconcile(ctx)
	}
	if errors.Is(err, records.ErrFull) {
		return state, nil
	}
	return state, err
}
