package shm

import (
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

type counter struct{ freed int }

func (c *counter) Freed(*Segment) { c.freed++ }

func get(t *testing.T, p *Pool, size int64) *Segment {
	t.Helper()
	s := must.Get(p.Get(size))
	if int64(len(s.Bytes())) < size {
		t.Fatalf("got %d bytes, want %d", len(s.Bytes()), size)
	}
	return s
}

func TestAnotherMappingSeesTheSameBytes(t *testing.T) {
	var p Pool
	s, other := get(t, &p, 100_000), get(t, &p, 1)
	m, err := Map(s.File(), false)
	must.Succeed(t, err)
	defer m.Unmap()
	if s.Bytes()[99_999] = 7; m.Bytes()[99_999] != 7 || s.File().Truncate(0) == nil {
		t.Error("the segment is not shared, or can shrink")
	}
	for _, want := range []*Segment{s, other} {
		if got, offset := p.Find(want.Bytes()[10:]); got != want || offset != 10 {
			t.Errorf("found segment %p at %d", got, offset)
		}
	}
	if got, _ := p.Find(make([]byte, 10)); got != nil {
		t.Error("found memory that is not in a segment")
	}
}

func TestPoolReusesWithinItsBounds(t *testing.T) {
	var p Pool
	var watcher counter
	var all []*Segment
	for range maxIdle + 3 {
		all = append(all, get(t, &p, 1))
	}
	for _, s := range all {
		if !s.Watch(&watcher) || s.Watch(&watcher) {
			t.Error("a watcher is new once")
		}
		s.Release()
	}
	if again := get(t, &p, 2); again != all[len(all)-1] || watcher.freed != 3 {
		t.Errorf("%d were freed", watcher.freed)
	}
	for _, s := range []*Segment{get(t, &p, 2*maxIdleBytes), get(t, &p, 2*maxIdleBytes)} {
		s.Release()
	}
	if len(p.idle) != 1 {
		t.Errorf("%d segments are idle, of %d bytes", len(p.idle), p.idleBytes)
	}
}
