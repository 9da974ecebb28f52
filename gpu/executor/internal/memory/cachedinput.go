package memory

import (
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/internal/refcache"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const maxCachedInputs = 256

// A Name identifies an input's data by a hash of it or else, within one request, by its address.
type Name struct {
	Key     string
	Request uint64
	Address uintptr
	Shape   string // arrays that start alike may differ in that
}

// A cachedInput is an input on the device that outlives a chunk. No kernel that
// may write is given one: its jobs get copies.
type cachedInput struct {
	buffer *opencl.Buffer
	image  *opencl.Image
}

type cachedInputKey struct {
	name  Name
	size  int64
	image opencl.ImageDesc
}

func (r cachedInput) free() {
	r.buffer.Release()
	r.image.Release()
}

// cachedInput returns an input's copy on the device, which the loaded chunk then holds.
func (w *Workspace) cachedInput(start *Start, image opencl.ImageDesc) (cachedInput, error) {
	data := start.Ranges[0].Data
	key := cachedInputKey{start.Name, int64(len(data)), image}
	ref, err := w.store.cachedInputs.Get(w.queues.Context(), key, key.size, func() (r cachedInput, err error) {
		q := w.queues.Main()
		if image.Width > 0 {
			r.image, err = w.newImage(image)
		} else {
			r.buffer, err = w.store.acc.NewBuffer(key.size, opencl.MemOptions{})
		}
		switch {
		case err != nil:
			return r, err
		case r.image != nil:
			err = writeImage(q, r.image, data)
		default:
			err = q.Write(queues.Command{}, r.buffer, 0, data)
		}
		// Other queues will use it without knowing of this one.
		if err := q.FinishAfter(err); err != nil {
			r.free()
			return r, err
		}
		return r, nil
	})
	if err != nil {
		return cachedInput{}, err
	}
	w.cachedInputs = append(w.cachedInputs, ref)
	return ref.Value(), nil
}

// Forget drops the inputs that only one request knew.
func (s *Store) Forget(request uint64) {
	s.cachedInputs.Drop(func(key cachedInputKey) bool { return key.name.Request == request })
}

// CachedInputs describes the inputs that are kept on the device.
func (s *Store) CachedInputs() refcache.Stats { return s.cachedInputs.Stats() }
