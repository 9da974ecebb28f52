package catalog

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// A Digest stands for a job, or for some data.
type Digest [table.DigestSize]byte

// A File is one that a fetch has written.
type File struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // the encoder reads the tag

	Name   string // from the output folder
	Kind   Kind
	Output string // of a JobFile, StackFile or leftover, as in y.npy
	Job    int64  // of a JobFile
	// Awaits has the names of the jobs whose earlier results are in a leftover or outdated file. It goes when all have newer ones.
	Awaits []Digest

	// A file is intact while it has its Version or, as in a copy of the folder, the same Sum.
	Version disk.Version
	Sum     files.Sum
	// Stamp is the modification time that it was given, by which the ledger knows its run.
	Stamp int64

	Shape []int  // of a raw file
	Rows  []Rows // of a StackFile, in order
}

// Kind numbers are a stored format.
type Kind uint8

// The kinds of file.
const (
	OtherFile Kind = iota // such as a table, or jobs.csv
	JobFile
	StackFile
	RowsFile     // hidden: the arrays that go into tables
	KeptPartial  // hidden: the exact reductions of the jobs that were kept
	OwnPartial   // hidden: those of the jobs that were run
	LeftoverFile // of a job that is no longer asked for
	OutdatedFile // an earlier result of a job that has since failed
)

// Rows are consecutive rows of a stack. They are known by where they were first written, whichever updates have moved them since.
type Rows struct {
	First, Count int64
	Stack        string // random, for each stack that is written
	From         int64  // the row that First was there
}

// RowIndex says where a RowsFile has its arrays.
type RowIndex struct {
	Blocks []Block
	Likes  [][]graph.Array // one job's types and shapes, for each array
}

// Block is consecutive jobs: all their arrays of one output, then those of the next.
type Block struct {
	First, Count, Offset int64
	Like                 int
}

// Hidden reports whether the file is in the state folder.
func (f *File) Hidden() bool {
	return strings.HasPrefix(f.Name, disk.StateFolder+string(filepath.Separator))
}

// Is reports whether a file is still the one that it was. It may have gained a link.
func (f *File) Is(info fs.FileInfo) bool {
	return VersionOf(info).Unlinked() == f.Version.Unlinked()
}

// IntactIn returns the version of a file that is intact, or nil.
func (f *File) IntactIn(dir string) *disk.Version {
	path := filepath.Join(dir, f.Name)
	info, err := Lstat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() != f.Version.Size || !filepath.IsLocal(f.Name) {
		return nil
	}
	now := VersionOf(info)
	if now != f.Version {
		if sum, err := SumOf(path); err != nil || sum != f.Sum {
			return nil
		}
	}
	return &now
}

func sumOfPart(path string) (sum files.Sum, _ error) {
	f, err := os.Open(path)
	if err != nil {
		return sum, err
	}
	defer f.Close()
	buffer := files.NewBuffer()
	defer buffer.Release()
	_, err = io.CopyBuffer(&sum, struct{ io.Reader }{f}, buffer.Bytes) // a file's own WriteTo would make a buffer
	return sum, err
}
