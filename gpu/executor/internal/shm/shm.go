// Package shm is pooled memory that a parent process shares with its children.
//
// A Segment is an anonymous file mapped into the parent. A child is sent its
// descriptor once and keeps the mapping until the segment is freed, so in steady
// state bulk data crosses between the two with no copy and no system call.
package shm

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/sizeclass"
)

const (
	// Margin is mapped on both sides of a segment's bytes. Kernels on a CPU
	// device work on segments in place, and many read a little past an array
	// without using the value. Untouched margins cost no memory. Their outer
	// edges fault, so a write that runs on never reaches another segment.
	Margin = 1 << 20

	smallest     = 64 << 10
	largest      = 1 << 44
	maxIdleBytes = 1 << 30
	maxIdle      = 128
	idleLifetime = 5 * time.Second
)

var lastID atomic.Uint64

// Segment is one block of shared memory.
type Segment struct {
	id      uint64
	pool    *Pool
	file    *os.File
	mapping Mapping
	adopted fs.FileInfo // set if the file is not the pool's own

	// Guarded by pool.mu.
	users     int // of an adopted one
	idleSince time.Time
	watchers  map[Watcher]struct{}
}

// Watcher is told just before a segment that it uses ceases to exist.
type Watcher interface{ Freed(*Segment) }

// ID is unique in this process and never used again.
func (s *Segment) ID() uint64 { return s.id }

// File is what a child passes to Map.
func (s *Segment) File() *os.File { return s.file }

// Bytes is the whole segment, which may be longer than was asked for.
func (s *Segment) Bytes() []byte { return s.mapping.Bytes() }

// Watch registers w, and reports whether w is new to this segment.
func (s *Segment) Watch(w Watcher) bool {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	_, known := s.watchers[w]
	s.watchers[w] = struct{}{}
	return !known
}

// Release returns the segment to its pool.
func (s *Segment) Release() {
	p := s.pool
	p.mu.Lock()
	s.users = max(s.users-1, 0)
	if s.users == 0 {
		s.idleSince = time.Now()
		p.idle = append(p.idle, s)
		p.idleBytes += s.owned()
	}
	p.trimAndUnlock()
}

// Adopted reports whether the segment is from Adopt.
func (s *Segment) Adopted() bool { return s.adopted != nil }

// owned is the bytes that freeing the segment would give back.
func (s *Segment) owned() int {
	if s.Adopted() {
		return 0
	}
	return len(s.Bytes())
}

// Pool hands out segments and keeps released ones, within a bound and for a
// few seconds. The zero Pool is ready to use.
type Pool struct {
	// Private segments have no File and stay in this process. They can use huge pages.
	Private bool

	mu        sync.Mutex
	all       []*Segment // by address
	idle      []*Segment // oldest first
	idleBytes int
	sweeping  bool // a timer is set
}

// Get returns a segment of at least size bytes. It may hold earlier data.
func (p *Pool) Get(size int64) (*Segment, error) {
	if size < 0 || size > largest {
		return nil, fmt.Errorf("cannot allocate %d bytes of shared memory", size)
	}
	class := sizeClass(int(size))
	if s := p.reuse(class); s != nil {
		return s, nil
	}
	file, mapping, err := create(class, p.Private)
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes of shared memory: %w", size, err)
	}
	return p.add(&Segment{file: file, mapping: mapping}), nil
}

func (p *Pool) add(s *Segment) *Segment {
	s.id, s.pool, s.watchers = lastID.Add(1), p, map[Watcher]struct{}{}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.all = slices.Insert(p.all, p.after(s.Bytes()), s)
	return s
}

func (p *Pool) reuse(class int) *Segment {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, s := range slices.Backward(p.idle) {
		if s.owned() == class {
			p.idle = slices.Delete(p.idle, i, i+1)
			p.idleBytes -= class
			return s
		}
	}
	return nil
}

// Find returns the segment that holds all of data and data's offset in it, or nil.
func (p *Pool) Find(data []byte) (*Segment, int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := p.after(data); i > 0 {
		if offset, ok := Offset(p.all[i-1].Bytes(), data); ok {
			return p.all[i-1], offset
		}
	}
	return nil, 0
}

// Forget stops telling w about segments.
func (p *Pool) Forget(w Watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.all {
		delete(s.watchers, w)
	}
}

// after is the index of the first segment that starts after data does.
func (p *Pool) after(data []byte) int {
	i, _ := slices.BinarySearchFunc(p.all, Address(data), func(s *Segment, at uintptr) int {
		if Address(s.Bytes()) <= at {
			return -1
		}
		return 1
	})
	return i
}

func (p *Pool) sweep() {
	p.mu.Lock()
	p.sweeping = false
	p.trimAndUnlock()
}

// trimAndUnlock frees what is over the bounds. Unmapping and telling watchers
// are slow, so they happen outside the lock.
func (p *Pool) trimAndUnlock() {
	var freed []*Segment
	for len(p.idle) > 0 {
		s := p.idle[0]
		// The newest stays whatever its size, as the next job of a run would take seconds to get its pages.
		fits := int64(p.idleBytes) <= hostmemory.Fit(maxIdleBytes, 16) || len(p.idle) == 1
		fits = fits && p.idleAdopted() <= hostmemory.Limit()/16
		if fits && len(p.idle) <= maxIdle && time.Since(s.idleSince) < idleLifetime {
			break
		}
		p.idle = slices.Delete(p.idle, 0, 1)
		p.idleBytes -= s.owned()
		p.remove(s)
		freed = append(freed, s)
	}
	if len(p.idle) > 0 && !p.sweeping {
		p.sweeping = true
		time.AfterFunc(idleLifetime, p.sweep)
	}
	p.mu.Unlock()
	for _, s := range freed {
		s.free()
	}
}

// idleAdopted is the bytes that only a mapping may keep alive, since their files' owner may have removed them.
func (p *Pool) idleAdopted() (bytes int64) {
	for _, s := range p.idle {
		bytes += int64(len(s.Bytes()) - s.owned())
	}
	return bytes
}

func (p *Pool) remove(s *Segment) {
	i := p.after(s.Bytes())
	p.all = slices.Delete(p.all, i-1, i)
}

// free ends a segment that is in no pool.
func (s *Segment) free() {
	for w := range s.watchers {
		w.Freed(s)
	}
	s.mapping.Unmap()
	if s.file != nil {
		_ = s.file.Close()
	}
}

// sizeClass rounds up to one of four sizes between powers of two, so that
// similar requests share segments and at most a fifth of one is unused.
func sizeClass(size int) int {
	return int(sizeclass.Round(int64(max(size, smallest)), 4, 1))
}

// Mapping is a segment as one process sees it, margins included.
type Mapping []byte

// Bytes is the part between the margins.
func (m Mapping) Bytes() []byte { return m[Margin : len(m)-Margin : len(m)-Margin] }

// Address is where data starts.
func Address(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

// Offset reports where part starts in whole, if all of it lies there.
func Offset(whole, part []byte) (int, bool) {
	offset := Address(part) - Address(whole)
	return int(offset), offset <= uintptr(len(whole)) && len(part) <= len(whole)-int(offset)
}
