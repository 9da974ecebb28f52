package runstore

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/pngfile"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Results is where workers write the run's large results, if it has an output folder.
func (r *Root) Results() files.Results {
	return files.Results{Folder: r.Place.Folder, Key: string(r.Key)}
}

// StoredResults is how many of so many bytes of results the store must find room for.
func (r *Root) StoredResults(bytes int64) int64 {
	if r.Place.Folder != "" {
		return 0
	}
	return bytes
}

// Block describes the nth output of some jobs, for records.Streams.UploadResults.
func (r *Run) Block(nth int, like graph.Array, jobs records.Range, write func(w io.Writer, offset, n int64) error) records.Block {
	block := records.Block{Count: jobs.Count(), Each: like.Size(), Write: write}
	if outputs := r.Plan.Outputs(); nth < len(outputs) {
		encodes := r.Root.ForFiles && !r.Root.Transient
		switch outputs[nth].Format {
		case "npy", "tif", "h5":
			block.Raw, block.Gap = true, disk.Page
		case "bin":
			block.Raw = true
		case "png":
			if shape, err := pngfile.ShapeOf(like); err == nil && encodes && block.Each >= threshold.OwnFileBytes {
				block.Encoding = records.Picture(shape)
			}
		case "zarr":
			if encodes && block.Each >= threshold.SpooledBytes {
				chunk := chunks.Corner{Shape: like.Shape, Chunk: like.Shape, ElementSize: like.ElementSize()}
				if tiles := r.Root.Tiles; tiles != nil {
					chunk.Chunk = tiles.Tile(r.Root.Only.Nth(jobs.First)).Place(outputs[nth].Cut, like.Shape).Chunk
				}
				block.Encoding = records.ZarrChunk{Corner: chunk}
			}
		}
	}
	return block
}

// CreateSharedResults returns a file in shared memory for so many bytes of results, and its path. It returns nil
// unless the run is transient and they are large, or if there is no room. They then go through the broker.
func (r *Run) CreateSharedResults(size int64) (*os.File, string) {
	if !r.Root.Transient || size < threshold.SpooledBytes {
		return nil, ""
	}
	path := r.Access.Memory.Path(string(r.Root.Key), string(records.NewKey()))
	file, err := r.Access.CreateInMemory(path, size)
	if err != nil {
		return nil, ""
	}
	return file, path
}

// secretFile is in the home. Anyone on a broker can write a root with any path,
// so a command trusts only the paths that come with a proof made from this secret.
const secretFile = "files.key"

// secret returns the user's secret, which it makes first if asked to.
func (s *Store) secret(create bool) ([]byte, error) {
	if s.Conn.Home == "" {
		return nil, errors.New("a run in place needs a home folder: set CLFLEET_HOME")
	}
	path := filepath.Join(s.Conn.Home, secretFile)
	secret, err := os.ReadFile(path)
	if create && errors.Is(err, fs.ErrNotExist) {
		if err := files.WriteOnce(path, []byte(rand.Text())); err != nil {
			return nil, err
		}
		secret, err = os.ReadFile(path)
	}
	if err == nil && len(secret) == 0 {
		err = fmt.Errorf("%s is empty: delete it", path)
	}
	return secret, err
}

func newProof(secret []byte, of string, key records.Key) hash.Hash {
	mac := hmac.New(sha256.New, secret)
	_, _ = fmt.Fprintln(mac, of, key) // a hash takes every write
	return mac
}

func folderProof(secret []byte, root *Root) string {
	mac := newProof(secret, "folder", root.Key)
	mac.Write([]byte(root.Place.Folder))
	return hex.EncodeToString(mac.Sum(nil))
}

func inputsProof(secret []byte, root *Root, body records.Body) string {
	mac := newProof(secret, "inputs", root.Key)
	for r := range body.InPlace() {
		_, _ = fmt.Fprintln(mac, len(r.Path), r.Path, r.Offset, r.Size, r.Version.Size, r.Version.Modified, len(r.Sums))
	}
	return hex.EncodeToString(mac.Sum(nil))
}

// prove marks the paths of a new root as this user's own.
func (s *Store) prove(root *Root, body records.Body, ownInputs bool) error {
	root.Place = Place{Folder: root.Place.Folder}
	ownInputs = ownInputs && body.Stored() < body.Size()
	if root.Place.Folder == "" && !ownInputs {
		return nil
	}
	secret, err := s.secret(true)
	if err != nil {
		return err
	}
	if root.Place.Folder != "" {
		root.Place.FolderProof = folderProof(secret, root)
	}
	if ownInputs {
		root.Place.InputsProof = inputsProof(secret, root, body)
	}
	return nil
}

// ownAccess is that of the process that makes a root.
func (s *Store) ownAccess(root *Root) *files.Access {
	access := *s.Records.Access
	access.Results = root.Results()
	return &access
}

// accessOf returns the files that this process may open for a stored root.
func (s *Store) accessOf(root *Root, body records.Body) *files.Access {
	if !s.Owner || root.Place.IsZero() {
		return s.Records.Access
	}
	access := *s.Records.Access
	secret, err := s.secret(false)
	if err != nil {
		return &access
	}
	if hmac.Equal([]byte(root.Place.FolderProof), []byte(folderProof(secret, root))) {
		access.Results = root.Results()
	}
	if root.Place.InputsProof == "" {
		return &access
	}
	proved := *root
	paths := sync.OnceValue(func() map[string]bool { // a list of runs has no use for it
		paths := map[string]bool{}
		if hmac.Equal([]byte(proved.Place.InputsProof), []byte(inputsProof(secret, &proved, body))) {
			for r := range body.InPlace() {
				paths[r.Path] = true
			}
		}
		return paths
	})
	access.Inputs = func(path string) bool { return paths()[path] }
	return &access
}

// ownsInputs reports whether this user gave the paths of the run's inputs.
func (r *Run) ownsInputs() bool {
	for first := range r.body.InPlace() {
		return r.Access.Inputs != nil && r.Access.Inputs(first.Path)
	}
	return false
}

// InPlace reports whether any of the run's inputs or results are in the user's own files.
func (r *Run) InPlace() bool { return r.Root.Place.Folder != "" || r.body.Stored() < r.body.Size() }

// CheckInputs names the first input in place that has changed, of those that this process can reach.
func (r *Run) CheckInputs(ctx context.Context) error {
	for input := range r.body.InPlace() {
		if err := r.Access.ReadAt(input.Path, input.Version, nil, 0); errors.Is(err, files.ErrChanged) || ctx.Err() != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return nil
}

// Serve reads the run's files for the processes that cannot reach them, until stop is called.
func (r *Run) Serve() (stop func(), err error) {
	if (r.Access.Disk.Dir == "" || r.Root.Transient) && !r.InPlace() { // a transient run's lease serves its memory
		return func() {}, nil
	}
	return r.store.Records.Serve(r.Access)
}
