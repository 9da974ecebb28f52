package jobs

import (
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
	c.memories.add(m, block)
	return m, nil
}

// Bytes must not be used after Release.
func (m *Memory) Bytes() []byte { return m.block.Data }

// File returns where another process of this user can map the Bytes.
func (m *Memory) File() (path string, offset int64) { return m.block.File, m.block.Offset }

// Release frees the memory. A second call does nothing.
func (m *Memory) Release() {
	if block, found := m.client.memories.take(m); found {
		block.Release()
	}
}

// findShared returns where data lies, if that is in a Memory and it is worth a reference.
func (c *Client) findShared(data []byte) (files.Range, bool) {
	if len(data) < threshold.SpooledBytes {
		return files.Range{}, false
	}
	for _, m := range c.memories.keys() {
		if r, ok := m.block.Find(data); ok {
			return r, true
		}
	}
	return files.Range{}, false
}

// lend lets the arrays of a transient run that lie in shared memory stay there.
func (c *Client) lend(l *layout) {
	for _, parts := range l.parts {
		for i, p := range parts {
			if r, ok := c.findShared(p.Bytes); ok {
				parts[i].lent = &r
			}
		}
	}
}
