package runstore

import (
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/internal/threshold"
)

// ReducedBatchBytes is how large a batch may be if its jobs have so many bytes, some of which
// are reduced. It stores partial results that are larger than one job's arrays.
func ReducedBatchBytes(job int64) int64 {
	const most = 384 << 20
	return min(threshold.ReducedBatchJobs*job, most)
}

// PartialJobs estimates how many jobs of a group share a batch's stored reductions, or is 0 without any.
// It is for batches that are cut by their bytes. Those of slow jobs are shorter, and store more.
func (r *Root) PartialJobs(g *table.Group) int64 {
	if g.ReducedBytes == 0 {
		return 0
	}
	each := g.ValueBytes + g.OutputBytes + g.ReducedBytes
	jobs := max(max(ReducedBatchBytes(each), threshold.BatchBytes)/each*2/3, 1) // a split leaves slack
	if r.Open() {
		return jobs
	}
	return min(jobs, r.Jobs)
}

// PartialBytes estimates one job's share of those reductions.
func (r *Root) PartialBytes(plan *graph.Plan, g *table.Group) (bytes float64) {
	jobs := r.PartialJobs(g)
	if jobs == 0 {
		return 0
	}
	axes := r.Axes()
	for _, info := range plan.Reductions() {
		rows := axes[info.Over].RowsOf(jobs)
		bytes += float64(rows) * float64(reduce.RowBytes(info.Op, g.Arrays[info.Array])) / float64(jobs)
	}
	return bytes
}
