package jobs

import (
	"fmt"
	"io"
	"os"
	"sort"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A PartedSource is a Source whose data comes in parts. They are read on all
// cores, and those that lie in files can stay there. It may be read several times.
type PartedSource interface {
	Source
	// Parts returns what WriteTo writes, in order.
	Parts() []Part
}

// A Part is consecutive bytes of a Source.
type Part struct {
	Size int64
	// Data writes the bytes, unless there is a Path or they are in memory.
	Data io.WriterTo
	// Bytes has them in memory, where a transient run leaves them if that is a Memory.
	Bytes []byte
	// Path and Offset say where a file has just these bytes.
	Path   string
	Offset int64
	// FileSize and Modified, in Unix nanoseconds, are the file's. It must keep them.
	FileSize, Modified int64
	// Changed and Inode are its time of change and inode number. Without them, it must keep those that Submit finds.
	Changed int64
	Inode   uint64

	mount   uint64 // of a file in place, and whether that has settled: see files.Version
	settled bool
	lent    *files.Range // where Bytes lies in a Memory, for a transient run
}

// stays reports whether a run refers to the part, and has no copy of it.
func (p Part) stays(inPlace bool) bool { return p.lent != nil || inPlace && p.Path != "" }

func (p Part) fileRange() files.Range {
	if p.lent != nil {
		return *p.lent
	}
	return files.Range{Path: p.Path, Offset: p.Offset, Size: p.Size, Version: files.Version{
		Size: p.FileSize, Modified: p.Modified, Changed: p.Changed, Inode: p.Inode, Mount: p.mount, Settled: p.settled,
	}}
}

func filePart(path string, v disk.Version, offset, size int64) Part {
	return Part{Size: size, Path: path, Offset: offset, FileSize: v.Size, Modified: v.Modified, Changed: v.Changed, Inode: v.Inode}
}

// WriteTo writes the part's bytes.
func (p Part) WriteTo(w io.Writer) (int64, error) {
	switch {
	case p.Path != "":
	case p.Data != nil:
		return p.Data.WriteTo(w)
	default:
		n, err := w.Write(p.Bytes)
		return int64(n), err
	}
	counter := &records.CountingWriter{To: w}
	err := p.fileRange().Copy(files.Own.ReadAt, counter)
	if fault, ok := err.(*files.Error); ok && fault.Kind == files.ErrChanged { //nolint:errorlint // one from w is not about this file
		err = fmt.Errorf("%s: the file changed while it was being submitted; wait until it is written, and try again", p.Path)
	}
	return counter.Bytes, err
}

// WriteParts writes parts in order, which is all that a PartedSource's WriteTo has to do.
func WriteParts(w io.Writer, parts []Part) (total int64, err error) {
	for _, p := range parts {
		n, err := p.WriteTo(w)
		total += n
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// A File is arrays that lie back to back in a file, little-endian and in C order.
type File struct {
	Path   string
	Offset int64       // of the first array
	Count  int64       // of arrays; 0 stands for 1
	Like   graph.Array // the type and shape of each, without Data
}

// Files is Input for arrays in files. It notes each file's size, times and inode number, which must not change.
func Files(name string, each ...File) Arg {
	src := &fileSource{files: each}
	var versions []byte
	for _, f := range each {
		count, size := max(f.Count, 1), f.Like.Size()
		info, err := os.Stat(f.Path)
		if err == nil && (f.Offset < 0 || f.Offset > info.Size() || size < 0 || size > (info.Size()-f.Offset)/count) {
			err = fmt.Errorf("%s has %d bytes, too few for %d of %v%v from byte %d on", f.Path, info.Size(), count, f.Like.Type, f.Like.Shape, f.Offset)
		}
		if err != nil {
			return Arg{name: name, err: err}
		}
		version := disk.SettledVersionOf(info)
		src.parts = append(src.parts, filePart(f.Path, version, f.Offset, count*size))
		src.ends = append(src.ends, src.Len()+count)
		versions = fmt.Appendln(versions, version, f.Offset, count, f.Like)
	}
	return Stream(name, src).From(Origin{Versions: VersionOf(versions)})
}

type fileSource struct {
	files []File
	parts []Part
	ends  []int64 // the number of arrays up to the end of each file
}

func (s *fileSource) Len() int64 {
	if len(s.ends) == 0 {
		return 0
	}
	return s.ends[len(s.ends)-1]
}

func (s *fileSource) Describe(i int64) (graph.Array, string) {
	f := s.files[sort.Search(len(s.ends), func(n int) bool { return s.ends[n] > i })]
	return f.Like, f.Path
}

func (s *fileSource) WriteTo(w io.Writer) (int64, error) { return WriteParts(w, s.parts) }
func (s *fileSource) Parts() []Part                      { return s.parts }
