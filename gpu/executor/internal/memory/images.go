package memory

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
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
	pixels := make([]Pixels, 0, len(start.Images))
	for _, arrayRange := range start.Ranges {
		for i := range arrayRange.Count {
			image, desc := &w.images[array][arrayRange.Job+i], start.Images[arrayRange.Job+i]
			if *image == nil || (*image).Desc() != desc {
				(*image).Release()
				if *image, err = w.newImage(desc); err != nil {
					return err
				}
			}
			p := Pixels{Image: *image}
			if arrayRange.Data != nil {
				p.Data = arrayRange.Data[int64(i)*arrayRange.step():][:arrayRange.Size]
			}
			pixels = append(pixels, p)
		}
	}
	if pixels[0].Data != nil && together(pixels) {
		return w.WriteImages(w.queues.Main(), nil, pixels)
	}
	for _, p := range pixels {
		if err := writeImage(w.queues.Main(), p.Image, p.Data); err != nil {
			return err
		}
	}
	return nil
}

// together reports whether images are small enough to cross the bus in one copy.
func together(pixels []Pixels) bool {
	return len(pixels) > threshold.OwnCommandMoves && len(pixels[0].Data) < threshold.OwnCommandBytes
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

// scratchForImages returns scratch memory for images, and the part of it for each.
func (w *Workspace) scratchForImages(pixels []Pixels) (all scratchBytes, parts []scratchBytes, err error) {
	var size int64
	for _, p := range pixels {
		size += roundUp(int64(len(p.Data)), widest)
	}
	if all, err = w.allocScratch(size); err != nil {
		return all, nil, err
	}
	var at int64
	for _, p := range pixels {
		parts = append(parts, all.part(at, int64(len(p.Data))))
		at += roundUp(int64(len(p.Data)), widest)
	}
	return all, parts, nil
}

// WriteImages fills images with one copy from the host. The data is free once it returns.
func (w *Workspace) WriteImages(q *queues.Queue, n *graph.Node, pixels []Pixels) error {
	all, parts, err := w.scratchForImages(pixels)
	if err != nil {
		return err
	}
	for i, part := range parts {
		copy(part.data, pixels[i].Data)
	}
	if err := w.arena.publish(q, all); err != nil {
		return err
	}
	for i, part := range parts {
		if err := copyImage(q, n, pixels[i].Image, nil, part.place); err != nil {
			return err
		}
	}
	return nil
}

// ReadImages copies images to the host's memory. The data is there once q has finished.
func (w *Workspace) ReadImages(q *queues.Queue, pixels []Pixels) error {
	if !together(pixels) {
		for _, p := range pixels {
			what := queues.Command{Direction: opencl.FromDevice, Bytes: int64(len(p.Data))}
			if err := q.Do(what, func(q *opencl.Queue, s opencl.Sync) error { return q.ReadImage(p.Image, p.Data, s) }); err != nil {
				return err
			}
		}
		return nil
	}
	all, parts, err := w.scratchForImages(pixels)
	if err != nil {
		return err
	}
	for i, part := range parts {
		if err := copyImage(q, nil, nil, pixels[i].Image, part.place); err != nil {
			return err
		}
	}
	q.Then(func() {
		for i, part := range parts {
			copy(pixels[i].Data, part.data)
		}
	})
	return w.arena.collect(q, all)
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
