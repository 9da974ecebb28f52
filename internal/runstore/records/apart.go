package records

import (
	"context"
	"strings"
)

// apartPrefix starts the name of each blob of a Block that lies apart, so that those of dead attempts can be found.
const apartPrefix = "apart-"

// Blobs has the number of chunks of some of a run's blobs, by name.
type Blobs map[string]int64

// BlobsApart lists a stored run's blobs that lie apart, whether or not a record names them.
func (s *Streams) BlobsApart(ctx context.Context, key Key) (Blobs, error) {
	subjects, err := s.subjects(ctx, key.chunk("*", "*"))
	blobs := Blobs{}
	for _, subject := range subjects {
		tokens := strings.Split(subject, ".")
		if name := tokens[len(tokens)-2]; strings.HasPrefix(name, apartPrefix) {
			blobs[name]++
		}
	}
	return blobs, err
}

// Bytes is the most that they hold.
func (all Blobs) Bytes() (bytes int64) {
	for _, chunks := range all {
		bytes += chunks * maxChunk
	}
	return bytes
}

// Spare takes a body's blobs off the list.
func (all Blobs) Spare(b Body) {
	for _, e := range b.extents {
		if e.blob != nil {
			delete(all, e.blob.name)
		}
	}
}

// PurgeBlobs deletes some of a run's blobs.
func (s *Streams) PurgeBlobs(ctx context.Context, key Key, blobs Blobs) error {
	for name := range blobs {
		if err := s.Purge(ctx, key.chunk(name, "*")); err != nil {
			return err
		}
	}
	return nil
}
