package records

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// apartPrefix starts the name of each blob of a Block that lies apart, so that those of dead attempts can be found.
const apartPrefix = "apart-"

// Blobs has the number of chunks of some of a run's blobs, by name.
type Blobs map[string]int64

// BlobsApart lists a stored run's blobs that lie apart, whether or not a record names them.
func (s *Streams) BlobsApart(ctx context.Context, key Key) (Blobs, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	stream, err := s.conn.JS.Stream(ctx, dataStream.Name)
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(key.chunk("*", "*")))
	if err != nil {
		return nil, err
	}
	blobs := Blobs{}
	for subject := range info.State.Subjects {
		tokens := strings.Split(subject, ".")
		if name := tokens[len(tokens)-2]; strings.HasPrefix(name, apartPrefix) {
			blobs[name]++
		}
	}
	return blobs, nil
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
