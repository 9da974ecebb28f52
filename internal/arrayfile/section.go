package arrayfile

import (
	"errors"
	"io"
	"os"
	"runtime"

	"github.com/clfleet/clfleet/internal/inorder"
)

// A source is how a file holds its elements. It keeps nothing open, and is safe for concurrent use.
type source interface {
	// read streams the stored elements of the nth section, in C order.
	read(w io.Writer, file *os.File, nth int) error
}

// A Section is consecutive bytes of a File's array, which can be read apart from the rest.
type Section struct {
	file *File
	nth  int
}

// Sections returns all of them, in order. A small file has one,
// and so has a PNG, a .npz, an array in Fortran order or one that a program holds.
func (f *File) Sections() []Section {
	all := make([]Section, len(f.cuts)+1)
	for nth := range all {
		all[nth] = Section{f, nth}
	}
	return all
}

// items returns the section's first element, and the one after its last.
func (s Section) items() (first, end int64) {
	f := s.file
	end, _ = product(f.Shape, 1)
	if s.nth > 0 {
		first = f.cuts[s.nth-1] / int64(f.from.size)
	}
	if s.nth < len(f.cuts) {
		end = f.cuts[s.nth] / int64(f.from.size)
	}
	return first, end
}

// Size is how many bytes WriteTo writes.
func (s Section) Size() int64 {
	first, end := s.items()
	return (end - first) * int64(s.file.Array().ElementSize())
}

// WriteTo is File.WriteTo for the section.
func (s Section) WriteTo(w io.Writer) (int64, error) {
	f := s.file
	if f.held != nil {
		return f.writeHeld(w)
	}
	if err := f.checkUnchanged(); err != nil {
		return 0, f.fail(err)
	}
	file, err := os.Open(f.Location())
	if err != nil {
		return 0, f.fail(err)
	}
	defer file.Close()
	first, end := s.items()
	c := newConverter(f, first, end-first, w)
	err = f.source.read(c, file, s.nth)
	if err == nil {
		err = c.flush()
	}
	// What was read may be part old and part new, and an error may be due to that.
	if f.checkUnchanged() != nil {
		err = errChanged
	}
	if err != nil && !errors.Is(err, c.writeErr) {
		err = f.fail(err)
	}
	return c.written, err
}

func (f *File) checkUnchanged() error {
	info, err := os.Stat(f.Location())
	if err == nil && (info.Size() != f.version.Size || info.ModTime().UnixNano() != f.version.Modified) {
		return errChanged
	}
	return err
}

// WriteTo streams the array to w, with all cores. A value that does not fit the input's
// type is an error that gives its index, and so is any change to the file since Open.
func (f *File) WriteTo(w io.Writer) (int64, error) {
	if f.cuts == nil {
		return Section{f, 0}.WriteTo(w)
	}
	const memoryPerCore = 64 << 20
	cores := int64(runtime.GOMAXPROCS(0))
	sections := inorder.New(w, int(max(1, min(cores, cores*memoryPerCore/max(f.memory, 1)))))
	for _, s := range f.Sections() {
		sections.Go(func(w io.Writer) error {
			_, err := s.WriteTo(w)
			return err
		})
	}
	if err := sections.Wait(); err != nil {
		return 0, err
	}
	return f.Array().Size(), nil
}
