package jobs

import (
	"context"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// Shapes returns the types and shapes of one job's arrays and outputs, whether or not it has run.
// The group has only an Err if the job fails its checks.
func (s *Space) Shapes(ctx context.Context, job int64) (shapes graph.Group, _ error) {
	if err := s.checkRuns(job); err != nil {
		return shapes, err
	}
	err := s.eachTable(ctx, span(job, 1), func(t table.Table, one records.Range) error {
		t.Only = nil // the job has its own number, not its place among those that run
		for g, err := range t.Groups(ctx, s.Plan, one) {
			if err != nil {
				return err
			}
			shapes = g.Group
		}
		return nil
	})
	return shapes, err
}

// ShapesMayDiffer is ShapesDiffer without a look at each job, and so may say yes where they do not.
func (s *Space) ShapesMayDiffer(nth int) bool {
	names := s.Plan.Outputs()[nth].DependsOn
	return s.Open() && len(names) > 0 || s.table.Varies(names)
}
