package executor

import (
	"cmp"
	"errors"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
)

const (
	// smallPeek is the size up to which an array is fetched whole for one element.
	smallPeek = 16
	// fewPeeks is how many single elements a job gets in one step, before whole arrays.
	fewPeeks = 4
)

// errNotFetched stops the evaluation of a job until its data has come from the device.
var errNotFetched = errors.New("the value is still on the device")

// peeks holds what a step has read of its jobs' arrays. What all of them want
// comes in one copy.
type peeks struct {
	job    int         // that is being evaluated
	known  [][]excerpt // by job
	asked  []int       // the jobs that have any
	wanted []memory.Strip
	bytes  []byte // holds small excerpts
}

// An excerpt is bytes of an array's storage.
type excerpt struct {
	storage int
	from    int64
	data    []byte
}

// forget is called when the arrays may change.
func (k *peeks) forget() {
	for _, job := range k.asked {
		k.known[job] = k.known[job][:0]
	}
	k.asked, k.bytes = k.asked[:0], k.bytes[:0]
}

// peek answers buffer[i].
func (p *piece) peek(array int, index int64) (graph.Value, error) {
	t := p.array(p.peeks.job, array).Type
	size := int64(t.Size())
	element, err := p.excerpt(p.peeks.job, p.family.schedule.Arrays[array].Owner, index*size, size)
	if err != nil {
		return graph.Value{}, err
	}
	return t.Get(element), nil
}

// excerpt returns bytes of a job's array, or errNotFetched.
func (p *piece) excerpt(job, storage int, from, size int64) ([]byte, error) {
	if p.untouched(storage) {
		return p.source(p.spanOf(job), storage)[from:][:size], nil
	}
	k := &p.peeks
	for len(k.known) <= job {
		k.known = append(k.known, nil)
	}
	for _, e := range k.known[job] {
		if e.storage == storage && e.from <= from && from+size <= e.from+int64(len(e.data)) {
			return e.data[from-e.from:][:size], nil
		}
	}
	if whole := p.array(job, storage).Size(); whole <= smallPeek || len(k.known[job]) >= fewPeeks {
		from, size = 0, whole
	}
	// Earlier excerpts keep the old memory if this outgrows it.
	k.bytes = append(k.bytes, make([]byte, size)...)
	data := k.bytes[int64(len(k.bytes))-size:]
	k.known[job] = append(k.known[job], excerpt{storage, from, data})
	k.asked = append(k.asked, job)
	k.wanted = append(k.wanted, memory.Strip{Array: storage, Job: job, Count: 1, Offset: from, Size: size, Data: data})
	return nil, errNotFetched
}

// fetch gets what jobs have asked for, once q has come that far.
func (p *piece) fetch(q *queues.Queue) error {
	wanted := p.peeks.wanted
	if len(wanted) == 0 {
		return nil
	}
	p.peeks.wanted = wanted[:0]
	// A driver may spin in a read that has to wait, so the wait comes first.
	if err := q.Finish(); err != nil {
		return err
	}
	return cmp.Or(p.workspace.Read(q, wanted), q.Finish())
}
