package memory

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// ErrImage means that the device has no image of some size or format.
var ErrImage = errors.New("the device cannot make an image")

// Pixels is the bytes of an image in the host's memory.
type Pixels struct {
	Image *opencl.Image
	Data  []byte
}

// Image returns a job's image.
func (w *Workspace) Image(array, job int) *opencl.Image { return w.images[array][job] }

func (w *Workspace) newImage(desc opencl.ImageDesc) (*opencl.Image, error) {
	image, err := w.store.acc.NewImage(desc)
	if err != nil && !errors.Is(err, opencl.ErrOutOfMemory) && !errors.Is(err, opencl.ErrPoisoned) {
		return nil, fmt.Errorf("%w: %w", ErrImage, err)
	}
	return image, err
}

// loadImages keeps the images of the last chunk where they have the right size.
func (w *Workspace) loadImages(array int, start *Start) (err error) {
	if w.layout.Arrays[array].Kind == SharedImage {
		r, err := w.cachedInput(start, start.Images[0])
		w.images[array] = slices.Repeat([]*opencl.Image{r.image}, len(start.Images))
		return err
	}
	if w.images[array] == nil {
		w.images[array] = make([]*opencl.Image, w.layout.Jobs)
	}
	for _, arrayRange := range start.Ranges {
		for i := range arrayRange.Count {
			image, desc := &w.images[array][arrayRange.Job+i], start.Images[arrayRange.Job+i]
			if *image == nil || (*image).Desc() != desc {
				(*image).Release()
				if *image, err = w.newImage(desc); err != nil {
					return err
				}
			}
			var data []byte
			if arrayRange.Data != nil {
				data = arrayRange.Data[int64(i)*arrayRange.step():][:arrayRange.Size]
			}
			if err := writeImage(w.queues.Main(), *image, data); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeImage writes zeros if data is nil.
func writeImage(q *queues.Queue, image *opencl.Image, data []byte) error {
	what := queues.Command{Direction: opencl.ToDevice, Bytes: image.Desc().Size()}
	if data == nil {
		what.Direction = opencl.Filling
	}
	return q.Do(what, func(q *opencl.Queue, s opencl.Sync) error {
		if data == nil {
			return q.ClearImage(image, s)
		}
		return q.WriteImage(image, data, s)
	})
}

// WriteImage fills an image with data that the host has made, as a step. The data is free once it returns.
func (w *Workspace) WriteImage(q *queues.Queue, n *graph.Node, image *opencl.Image, data []byte) error {
	room, err := w.allocScratch(int64(len(data)))
	if err != nil {
		return err
	}
	copy(room.data, data)
	if err := w.arena.publish(q, room); err != nil {
		return err
	}
	return copyImage(q, n, image, nil, room.place)
}

// ReadImages copies images to the host's memory. The data is there once q has finished.
func ReadImages(q *queues.Queue, pixels []Pixels) error {
	for _, p := range pixels {
		what := queues.Command{Direction: opencl.FromDevice, Bytes: int64(len(p.Data))}
		if err := q.Do(what, func(q *opencl.Queue, s opencl.Sync) error { return q.ReadImage(p.Image, p.Data, s) }); err != nil {
			return err
		}
	}
	return nil
}

// CopyImage copies between two images or, where one is nil, between the other and a place.
func (w *Workspace) CopyImage(q *queues.Queue, n *graph.Node, to, from *opencl.Image, place Place) error {
	if to != nil && from != nil {
		return copyImage(q, n, to, from, Place{})
	}
	bounded, err := w.arena.within(place, cmp.Or(to, from).Desc().Size())
	if err != nil {
		return err
	}
	if bounded.Buffer != place.Buffer {
		defer bounded.Buffer.Release()
	}
	return copyImage(q, n, to, from, bounded)
}

func copyImage(q *queues.Queue, n *graph.Node, to, from *opencl.Image, place Place) error {
	what := queues.Command{Node: n, Direction: opencl.OnDevice, Bytes: cmp.Or(to, from).Desc().Size()}
	return q.Do(what, func(q *opencl.Queue, s opencl.Sync) error {
		switch {
		case from == nil:
			return q.CopyToImage(to, place.Buffer, place.At, s)
		case to == nil:
			return q.CopyFromImage(place.Buffer, place.At, from, s)
		default:
			return q.CopyImage(to, from, s)
		}
	})
}
