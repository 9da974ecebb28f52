package chunks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/clfleet/clfleet/internal/disk"
)

// ErrChanged means that a file no longer has the version that its header was read from.
var ErrChanged = errors.New("the file changed while it was being submitted; wait until it is written, and try again")

// Files is the Store of an Array that was Located in this process.
type Files struct{}

// Locate implements Store.
func (Files) Locate(_ context.Context, p *Part, nth int64) (Location, error) {
	return p.Locations[nth], nil
}

// ReadAt implements Store.
func (Files) ReadAt(_ context.Context, dst []byte, f *File, offset int64) error {
	err := f.Use(func(file *os.File) error {
		_, err := file.ReadAt(dst, offset)
		return err
	})
	if errors.Is(err, io.EOF) {
		err = errors.New("truncated: a chunk lies past its end")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	return nil
}

// Use opens the file for read. What that has read may be part old and part new, so any change is the error.
func (f *File) Use(read func(*os.File) error) error {
	file, err := os.Open(f.Path)
	if err != nil {
		return errors.Unwrap(err) // without the path
	}
	defer file.Close()
	err = read(file)
	if f.Changed() {
		return ErrChanged
	}
	return err
}

// Changed reports whether the file has gone, or has another size or other times. One that is Growing may have grown.
func (f *File) Changed() bool {
	info, err := os.Stat(f.Path)
	if err != nil {
		return true
	}
	if f.Growing {
		return info.Size() < f.Version.Size || disk.VersionOf(info).Inode != f.Version.Inode
	}
	now := disk.VersionOf(info)
	now.Inode = f.Version.Inode // which some mounts do not keep
	return now != f.Version
}
