package memory

import (
	"cmp"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/internal/refcache"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const maxResidents = 256

// A Name identifies an input's data by a hash of it or else, within one request, by its address.
type Name struct {
	Key     string
	Request uint64
	Address uintptr
	Shape   string // arrays that start alike may differ in that
}

// A resident is an input on the device that outlives a piece. No kernel that
// may write is given one: its jobs get copies.
type resident struct {
	buffer *opencl.Buffer
	image  *opencl.Image
}

type residentKey struct {
	name  Name
	size  int64
	image opencl.ImageDesc
}

func (r resident) free() {
	r.buffer.Release()
	r.image.Release()
}

// resident returns an input's copy on the device, which the loaded piece then holds.
func (w *Workspace) resident(start *Start, image opencl.ImageDesc) (resident, error) {
	data := start.Strips[0].Data
	key := residentKey{start.Name, int64(len(data)), image}
	ref, err := w.store.residents.Get(w.queues.Context(), key, key.size, func() (r resident, err error) {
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
		if err := cmp.Or(q.Finish(), err); err != nil {
			r.free()
			return r, err
		}
		return r, nil
	})
	if err != nil {
		return resident{}, err
	}
	w.residents = append(w.residents, ref)
	return ref.Value(), nil
}

// Forget drops the inputs that only one request knew.
func (s *Store) Forget(request uint64) {
	s.residents.Drop(func(key residentKey) bool { return key.name.Request == request })
}

// Residents describes the inputs that are kept on the device.
func (s *Store) Residents() refcache.Stats { return s.residents.Stats() }
