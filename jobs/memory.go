package jobs

import (
	"sync"

	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Memory is shared memory. In a transient run, workers of this machine and user
// read an input that lies there with no copy. Such an input must not change
// until its job's result has been read. Any other run copies it, as usual.
type Memory struct {
	client *Client
	block  *files.Shared
}

// Alloc returns size bytes of zeros, which last until Release or the client's Close.
func (c *Client) Alloc(size int64) (*Memory, error) {
	block, err := c.store.Records.Access.Memory.Alloc(string(records.NewTransientKey()), size)
	if err != nil {
		return nil, err
	}
	m := &Memory{c, block}
	c.memories.change(func(all map[*Memory]bool) { all[m] = true })
	return m, nil
}

// Bytes must not be used after Release.
func (m *Memory) Bytes() []byte { return m.block.Data }

// File returns where another process of this user can map the Bytes.
func (m *Memory) File() (path string, offset int64) { return m.block.File, m.block.Offset }

// Release frees the memory. A second call does nothing.
func (m *Memory) Release() {
	m.client.memories.change(func(all map[*Memory]bool) {
		if all[m] {
			m.block.Release()
		}
		delete(all, m)
	})
}

// memories is all the Memory of a client.
type memories struct {
	mu  sync.Mutex
	all map[*Memory]bool
}

func (ms *memories) change(f func(map[*Memory]bool)) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.all == nil {
		ms.all = map[*Memory]bool{}
	}
	f(ms.all)
}

// find returns where data lies, if that is in shared memory and it is worth a reference.
func (ms *memories) find(data []byte) (r files.Range, ok bool) {
	if len(data) < threshold.SpooledBytes {
		return r, false
	}
	ms.change(func(all map[*Memory]bool) {
		for m := range all {
			if !ok {
				r, ok = m.block.Find(data)
			}
		}
	})
	return r, ok
}

func (ms *memories) releaseAll() {
	ms.change(func(all map[*Memory]bool) {
		for m := range all {
			m.block.Release()
		}
		clear(all)
	})
}

// lend lets the arrays of a transient run that lie in shared memory stay there.
func (ms *memories) lend(l *layout) {
	for _, parts := range l.parts {
		for i, p := range parts {
			if r, ok := ms.find(p.Bytes); ok {
				parts[i].lent = &r
			}
		}
	}
}
