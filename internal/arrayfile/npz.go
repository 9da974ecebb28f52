package arrayfile

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/internal/chunks"
)

func readNPZ(f *File, file *os.File) error {
	size := f.file.Version.Size
	archive, err := zip.NewReader(file, size)
	if err != nil {
		return fmt.Errorf("truncated, or not written by np.savez: %w", err)
	}
	member, err := f.pick(archive.File)
	if err != nil {
		return err
	}
	limit := uint64(maxInflatedBytes)
	if member.Method == zip.Store {
		limit = uint64(size)
	}
	if member.UncompressedSize64 > limit {
		return fmt.Errorf("it unpacks to %s, past the limit of %s; save it with np.save",
			humanize.IBytes(member.UncompressedSize64), humanize.IBytes(limit))
	}
	r, err := member.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	h, err := readArray(r, int64(member.UncompressedSize64))
	if err != nil {
		return err
	}
	z := zipped{&f.file, slices.Index(archive.File, member), h}
	// Its checksum is of the whole, so it is one chunk.
	grid := &chunks.Grid{Name: f.name(), Shape: h.stored, Chunk: h.stored, Type: h.from}
	grid.Produce = func(dst []byte, _ []int) error {
		return z.use(func(r io.Reader) error {
			_, err := io.ReadFull(r, dst)
			return err
		})
	}
	f.from, f.array = h.from, h.arrange(grid)
	if !h.fortran && f.index == nil {
		f.stream = z.use
	}
	return nil
}

// zipped is an array in a .npz file.
type zipped struct {
	file   *chunks.File
	member int
	header npyHeader
}

// use gives read the stored elements, and verifies them once it has read them all.
func (z zipped) use(read func(io.Reader) error) error {
	return z.file.Use(func(file *os.File) error {
		archive, err := zip.NewReader(file, z.file.Version.Size)
		if err != nil {
			return err
		}
		if z.member >= len(archive.File) {
			return chunks.ErrChanged
		}
		r, err := archive.File[z.member].Open()
		if err != nil {
			return err
		}
		defer r.Close()
		if _, err := io.CopyN(io.Discard, r, z.header.offset); err != nil {
			return err
		}
		if err := read(r); err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, r) // the checksum comes last
		return err
	})
}

// listNPZ returns the keys of all arrays.
func listNPZ(path string) ([]string, error) {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	return keysOf(archive.File), nil
}

func keysOf(members []*zip.File) []string {
	keys := make([]string, len(members))
	for i, m := range members {
		keys[i] = strings.TrimSuffix(m.Name, ".npy")
	}
	return keys
}

// pick finds the array with f's key. Without a key, it is the one that has the
// input's name, or the only one.
func (f *File) pick(members []*zip.File) (*zip.File, error) {
	keys := keysOf(members)
	key := f.key
	if key == "" {
		if len(members) == 1 {
			return members[0], nil
		}
		key = f.input.Name
	}
	for i, own := range slices.Backward(keys) { // as in NumPy, one that was appended replaces its namesake
		if own == key {
			return members[i], nil
		}
	}
	return nil, f.noSuchArray(key, keys)
}

var errNoArray = errors.New("it has no array")

func (f *File) noSuchArray(key string, keys []string) error {
	if len(keys) == 0 {
		return fmt.Errorf("%w called %s, nor any other", errNoArray, key)
	}
	const most = 20
	if len(keys) > most {
		keys = append(keys[:most], "...")
	}
	return fmt.Errorf("%w called %s, only %s; choose one, as in %s:%s", errNoArray, key, strings.Join(keys, ", "), f.Path, keys[0])
}
