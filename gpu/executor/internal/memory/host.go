package memory

import (
	"os"
	"sync/atomic"

	"github.com/clfleet/clfleet/gpu/executor/internal/guardpages"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/internal/threshold"
)

const (
	// slotSpacing lies between the slots of one job. It also bounds the number
	// of mappings, of which Linux allows a process 65,530.
	slotSpacing = 11 << 28
	// stagger keeps slots from competing for the same entries of caches and page tables.
	stagger = 16<<20 + 36<<10
)

// host is the backend of a device whose kernels work in the host's memory. Slots
// are windows in a zone of guard pages, and inputs stay where they are.
type host struct {
	store          *Store
	inputsReadOnly bool
	longLoops      bool
	waits          atomic.Int64
}

// Host returns the backend for the host's memory, for a device that can use it. If
// no kernel can change the memory that inputs are in, even small ones stay there.
// A driver without long loops gets none of ours, which it would end early too.
func (s *Store) Host(inputsReadOnly, longLoops bool) (Backend, error) {
	return &host{store: s, inputsReadOnly: inputsReadOnly, longLoops: longLoops}, guardpages.Start()
}

func (h *host) ReadsInPlace(data []byte, size int64) bool {
	align := alignment(size)
	aligned := shm.Address(data)%uintptr(align) == 0 && (int64(len(data)) == size || size%align == 0)
	return aligned && size > 0 && (h.inputsReadOnly || len(data) >= threshold.CachedInputBytes)
}

func (h *host) Share(...[]byte) {}

var pageSize = int64(os.Getpagesize())

// windowSize leaves a large array room to start anywhere in a page, as a small one can.
func windowSize(room int64) int64 { return roundUp(max(room+min(room/2, pageSize/2), 1), pageSize) }

func (h *host) plan(d Demand, limit int64) Layout {
	l := Layout{Arrays: d.Arrays, Streams: h.store.acc.Info().ComputeUnits + 1, reach: int64(min(max(d.Widest, 4), widest)) << 32}
	shared := bytesOf(d.Arrays, Shared, SharedImage)
	slots, perJob := 0, bytesOf(d.Arrays, ReadOnly, Image)
	for _, a := range d.Arrays {
		if a.Kind == Slotted {
			slots++
			perJob += windowSize(a.Room)
		}
	}
	// Jobs that read a large input together gain more from that than they lose.
	target := max(threshold.HostChunkBytes, min(shared, 16*threshold.HostChunkBytes))
	cached := min(target/max(bytesOf(d.Arrays, Slotted, ReadOnly, Image), 1), (limit-shared)/max(perJob, 1))
	addressed := min(guardpages.Size()/3/l.stride(), threshold.HostChunkJobs, int64(threshold.HostChunkArrays/max(slots, 1)))
	if h.longLoops && d.inScratchSlots() && cached > 1 {
		return h.planScratchSlots(l, int(min(cached, int64(d.Jobs))), int(addressed))
	}
	if addressed < cached {
		l.Streams = l.Streams/4 + 2 // as they compete for address space
	}
	l.Jobs = max(min(int(min(cached, addressed)), d.Jobs), 1)
	l.Footprint = shared + int64(l.Jobs)*perJob
	return l
}

// spacing is the distance from one slot of a job to its next. An index may be
// negative, which reaches half as far as an unsigned one.
func (l *Layout) spacing() int64 {
	if own := l.reach * 3 / 2; l.exact() && own*int64(len(l.Arrays)) < guardpages.Size()/16 {
		return own
	}
	return slotSpacing
}

// stride is the distance from one job's first slot to the next job's.
func (l *Layout) stride() int64 {
	stride := l.reach + stagger - l.spacing()
	for _, a := range l.Arrays {
		if a.Kind == Slotted {
			stride += windowSize(a.Room) + l.spacing()
		}
	}
	return roundUp(max(stride, l.reach), pageSize)
}
