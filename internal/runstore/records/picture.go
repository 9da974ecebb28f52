package records

import (
	"context"
	"fmt"

	"github.com/clfleet/clfleet/internal/pngfile"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A picture is an array that is stored as the PNG file which it is to become.
// That takes half the room or less, and the file can be the output itself.
type picture struct {
	shape pngfile.Shape
	file  files.Range
}

// fits reports whether the picture can be an extent of this size.
func (p *picture) fits(size int64) bool {
	s := p.shape
	return s.Valid() && size <= threshold.StoredPictureBytes && int64(s.Height)*int64(s.Width) <= size &&
		int64(s.Height*s.Width*s.Channels*s.SampleSize) == size && p.file.Size > 0 && p.file.Size <= 4*threshold.StoredPictureBytes
}

// fillPicture is fillFile for a file that takes what is filled in as a picture.
func (s *Streams) fillPicture(file *files.File, shape pngfile.Shape, size int64, fill Fill) (Body, error) {
	written, err := commit(file, pngfile.Encode(file, shape, fill))
	if err != nil {
		return Body{}, err
	}
	return s.Join(s.body(extent{size: size, picture: &picture{shape, written}})), nil
}

// PNG returns the file that just these n bytes of the body are stored as, if there is one.
func (b Body) PNG(offset, n int64) (Body, bool) {
	if e, ok := b.exactly(offset, n); ok && e.picture != nil {
		return b.streams.Refer(e.picture.file).Through(b.access), true
	}
	return Body{}, false
}

func (b Body) readPicture(ctx context.Context, e *extent, p []byte, offset int64) error {
	samples, known := b.streams.pictures.Get(e.picture)
	if !known {
		encoded, _ := b.PNG(e.start, e.size)
		file, err := encoded.Slice(ctx, 0, encoded.Size())
		if err != nil {
			return err
		}
		samples, err = pngfile.Samples(file, e.picture.shape)
		if err != nil {
			return fmt.Errorf("%w: %s: %w", ErrMalformed, e.picture.file.Path, err)
		}
	}
	if n := copy(p, samples[offset:]); offset+int64(n) < e.size {
		b.streams.pictures.Add(e.picture, samples)
	} else {
		b.streams.pictures.Remove(e.picture)
	}
	return nil
}

// saved is how much less room the body takes than its size.
func (b Body) saved() (bytes int64) {
	for _, e := range b.extents {
		if e.picture != nil {
			bytes += e.size - e.picture.file.Size
		}
	}
	return bytes
}
