package arrayfile

import (
	"archive/zip"
	"fmt"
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
	return readArray(f, file, r, int64(member.UncompressedSize64))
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
