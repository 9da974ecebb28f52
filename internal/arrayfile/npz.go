package arrayfile

import (
	"archive/zip"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

func readNPZ(f *File, file *os.File, size int64) (source, error) {
	archive, err := zip.NewReader(file, size)
	if err != nil {
		return nil, fmt.Errorf("truncated, or not written by np.savez: %w", err)
	}
	member, err := f.pick(archive.File)
	if err != nil {
		return nil, err
	}
	limit := uint64(maxInflatedBytes)
	if member.Method == zip.Store {
		limit = uint64(size)
	}
	if member.UncompressedSize64 > limit {
		return nil, fmt.Errorf("it unpacks to %s, past the limit of %s; save it with np.save",
			humanize.IBytes(member.UncompressedSize64), humanize.IBytes(limit))
	}
	r, err := member.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := readArray(f, r, int64(member.UncompressedSize64))
	return zipped{size, slices.Index(archive.File, member), data}, err
}

// zipped is an array in a .npz file. Its checksum is of the whole, so it is one section.
type zipped struct {
	size   int64 // of the file
	member int
	data   npyData
}

func (z zipped) read(w io.Writer, file *os.File, _ int) error {
	archive, err := zip.NewReader(file, z.size)
	if err != nil || z.member >= len(archive.File) {
		return cmp.Or(err, errChanged)
	}
	r, err := archive.File[z.member].Open()
	if err != nil {
		return err
	}
	defer r.Close()
	if err := copyExactly(io.Discard, r, z.data.offset); err != nil {
		return err
	}
	if err := z.data.copy(w, r); err != nil {
		return err
	}
	// The reader verifies the checksum when it is asked for more.
	if _, err := r.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// pick finds the array with f's key. Without a key, it is the one that has the
// input's name, or the only one.
func (f *File) pick(members []*zip.File) (*zip.File, error) {
	keys := make([]string, len(members))
	for i, m := range members {
		keys[i] = strings.TrimSuffix(m.Name, ".npy")
	}
	key := f.key
	if key == "" {
		if len(members) == 1 {
			return members[0], nil
		}
		key = f.input.Name
	}
	if i := slices.Index(keys, key); i >= 0 {
		return members[i], nil
	}
	return nil, f.noSuchArray(key, keys)
}

func (f *File) noSuchArray(key string, keys []string) error {
	if len(keys) == 0 {
		return fmt.Errorf("it has no array called %s, nor any other", key)
	}
	const most = 20
	if len(keys) > most {
		keys = append(keys[:most], "...")
	}
	return fmt.Errorf("it has no array called %s, only %s; choose one, as in %s:%s", key, strings.Join(keys, ", "), f.Path, keys[0])
}
