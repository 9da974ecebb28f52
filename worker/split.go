package worker

import (
	"slices"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// fan is how many pieces keep a fleet that holds so many batches busy until the
// remainder comes round again. More would make other runs wait for their turn.
// Pieces that each take very few seconds come in greater numbers, which saves splits.
func fan(held int, seconds float64) int64 {
	if seconds == 0 {
		return int64(min(held, threshold.SplitBatches))
	}
	return int64(min(max(float64(2*held), 4, slice.Seconds()/4/seconds), threshold.SplitBatches))
}

// cut takes up to fan pieces of size jobs off the front, and leaves a remainder.
// That queues in the middle, so that the fleet has work while it is cut in turn.
// The range must have more than size jobs.
func cut(s records.Range, size, fan int64) []records.Range {
	if pieces := (s.Count() + size - 1) / size; pieces <= fan+1 {
		return divide(s, pieces)
	}
	head := records.Range{First: s.First, Last: s.First + fan*size - 1}
	return slices.Insert(divide(head, fan), int(fan+1)/2, records.Range{First: head.Last + 1, Last: s.Last})
}

// cutAlong is cut for jobs that come in bands like the one of their first, and keeps those whole, so that
// no two workers decode the same chunks. The range must have more jobs than a band, too.
func cutAlong(band, s records.Range, size, fan int64) []records.Range {
	step := band.Count()
	pieces := cut(records.Range{Last: (s.Last - band.First) / step}, max(size/step, 1), fan)
	for i, p := range pieces {
		pieces[i] = s.Overlap(records.Range{First: band.First + p.First*step, Last: band.First + (p.Last+1)*step - 1})
	}
	return pieces
}

// bandBytes is the size of a band of jobs that have so many bytes, or 0 if it is too large to be one batch.
func bandBytes(band records.Range, job, memory int64) int64 {
	if band.Count() > memory/4/job {
		return 0
	}
	return band.Count() * job
}

// divide makes up to n pieces of equal size.
func divide(s records.Range, n int64) []records.Range {
	n = min(n, s.Count())
	pieces := make([]records.Range, n)
	for i := range n {
		pieces[i] = records.Range{First: s.First + i*s.Count()/n, Last: s.First + (i+1)*s.Count()/n - 1}
	}
	return pieces
}

// spread puts one job of each stratum of a run first, to learn soon whether any
// part of the run works. It returns nil for a range within one stratum.
func spread(s records.Range, runJobs int64) []records.Range {
	var probes, rest []records.Range
	for first := s.First; first <= s.Last && runJobs >= runstore.Strata; {
		next := ((first*runstore.Strata/runJobs+1)*runJobs + runstore.Strata - 1) / runstore.Strata
		probes = append(probes, records.Range{First: first, Last: first})
		if last := min(next-1, s.Last); last > first {
			rest = append(rest, records.Range{First: first + 1, Last: last})
		}
		first = next
	}
	if len(probes) < 2 {
		return nil
	}
	return append(probes, rest...)
}
