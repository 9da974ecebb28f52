package executor

import (
	"errors"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// errNotFetched stops the evaluation of a job until its data has come from the device.
var errNotFetched = errors.New("the value is still on the device")

// scalarReads holds what a step has read of its jobs' arrays. Jobs mostly want the same
// element, so what the first asks for is fetched for all. What they want beyond
// that comes in one copy too, once all of them have asked.
type scalarReads struct {
	job   int           // that is being evaluated
	last  int           // that will be
	queue *queues.Queue // of the step

	common []memory.Range
	own    map[int][]memory.Range // by job
	wanted []memory.Range
	err    error  // of a fetch
	bytes  []byte // holds the ranges' data
}

// forget is called when the arrays may change.
func (k *scalarReads) forget() {
	k.common, k.bytes = k.common[:0], k.bytes[:0]
	k.own = nil
}

// find returns bytes of a job's array, if one of some ranges has them.
func find(ranges []memory.Range, job, storage int, from, size int64) ([]byte, bool) {
	for i := range ranges {
		s := &ranges[i]
		if s.Array == storage && s.Job <= job && job < s.Job+s.Count && s.Offset <= from && from+size <= s.Offset+s.Size {
			return s.Data[int64(job-s.Job)*s.Size+from-s.Offset:][:size], true
		}
	}
	return nil, false
}

// want adds a range to those that the next fetch gets.
func (k *scalarReads) want(s memory.Range) memory.Range {
	// Earlier ranges keep the old memory if this outgrows it.
	used := len(k.bytes)
	k.bytes = append(k.bytes, make([]byte, int64(s.Count)*s.Size)...)
	s.Data = k.bytes[used:]
	k.wanted = append(k.wanted, s)
	return s
}

// wantOwn is want for a range of one job.
func (k *scalarReads) wantOwn(s memory.Range) {
	if k.own == nil {
		k.own = map[int][]memory.Range{}
	}
	k.own[s.Job] = append(k.own[s.Job], k.want(s))
}

// fetchWhole gets an array of some jobs, which the rest of the step then reads as it is now.
func (p *chunk) fetchWhole(q *queues.Queue, jobs []int, array int) error {
	p.scalarReads.queue = q
	for _, job := range jobs {
		p.scalarReads.wantOwn(memory.Range{Array: p.storage(job, array), Job: job, Count: 1, Size: p.array(job, array).Size()})
	}
	return p.fetch()
}

// readScalar answers buffer[i].
func (p *chunk) readScalar(array int, index int64) (graph.Value, error) {
	t := p.array(p.scalarReads.job, array).Type
	size := int64(t.Size())
	element, err := p.excerpt(p.scalarReads.job, p.programGroup.schedule.Arrays[array].Owner, index*size, size)
	if err != nil {
		return graph.Value{}, err
	}
	return t.Get(element), nil
}

// excerpt returns bytes of a job's array, or errNotFetched.
func (p *chunk) excerpt(job, storage int, from, size int64) ([]byte, error) {
	k := &p.scalarReads
	// A job's own come first, as fetchWhole's are older than any other.
	if data, found := find(k.own[job], job, storage, from, size); found {
		return data, nil
	}
	if data, found := find(k.common, job, storage, from, size); found {
		return data, nil
	}
	if p.untouched(storage) {
		return p.request.source(p.rangeOf(job), storage)[from:][:size], nil
	}
	arrayRange := memory.Range{Array: storage, Job: job, Count: 1, Offset: from, Size: size}
	if whole := p.array(job, storage).Size(); whole <= threshold.WholeReadBytes || len(k.own[job]) >= threshold.ScalarReads {
		arrayRange.Offset, arrayRange.Size = 0, whole
	}
	if len(k.common) == threshold.ScalarReads {
		k.wantOwn(arrayRange)
		return nil, errNotFetched
	}
	arrayRange.Count = k.last + 1 - job
	k.common = append(k.common, k.want(arrayRange))
	if p.fetch() != nil {
		return nil, errNotFetched // evaluate learns of it from the next fetch
	}
	return p.excerpt(job, storage, from, size)
}

// fetch gets what jobs have asked for, once the step's queue has come that far.
func (p *chunk) fetch() error {
	k := &p.scalarReads
	if len(k.wanted) == 0 || k.err != nil {
		return k.err
	}
	wanted := k.wanted
	k.wanted = k.wanted[:0]
	// A driver may spin in a read that has to wait, so the wait comes first.
	if k.err = k.queue.Finish(); k.err != nil {
		return k.err
	}
	k.err = k.queue.FinishAfter(p.workspace.Read(k.queue, wanted))
	return k.err
}
