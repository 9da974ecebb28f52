package results

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
)

// A manifest says which jobs' results a folder has, and in which files. Every fetch writes one.
// It is a stored format: its number, a checksum of the rest, and then this struct as msgpack.
type manifest struct {
	Keys keys
	Axes reduce.Axes
	// Done is the jobs that have results, and Kept those of them that were not run but found.
	Done, Kept jobs.Subset
	Rows       rowIndex
	Files      []*file
	// Unreduced means that some reduction could not be made.
	Unreduced bool

	incomplete bool // some of its jobs' files are not intact
	stale      bool // some files have other versions than are stored
	// edited has the stamps of the files that are not intact, by name. An edit may leave a file's time as it was.
	edited map[string]int64
}

// A file is one that a fetch has written.
type file struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // the encoder reads the tag

	Name   string // from the output folder
	Kind   fileKind
	Output string // of a jobFile, stackFile or leftover, as in y.npy
	Job    int64  // of a jobFile
	// Awaits has the names of the jobs whose earlier results are in a leftover or outdated file. It goes when all have newer ones.
	Awaits []digest

	// A file is intact while it has its Version or, as in a copy of the folder, the same Sum.
	Version disk.Version
	Sum     files.Sum
	// Stamp is the modification time that it was given, by which the ledger knows its run.
	Stamp int64
}

// fileKind numbers are a stored format.
type fileKind uint8

const (
	otherFile fileKind = iota // such as a table, or jobs.csv
	jobFile
	stackFile
	rowsFile     // hidden: the arrays that go into tables
	keptPartial  // hidden: the exact reductions of the jobs that were kept
	ownPartial   // hidden: those of the jobs that were run
	leftoverFile // of a job that is no longer asked for
	outdatedFile // an earlier result of a job that has since failed
)

func (f *file) hidden() bool {
	return strings.HasPrefix(f.Name, disk.StateFolder+string(filepath.Separator))
}

const manifestHead = 8

// readManifest returns the manifest at a path from dir, with those of its files that are intact. Without a sound one, it is empty.
func readManifest(dir, name string) (*manifest, error) {
	m := &manifest{}
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil || len(data) < manifestHead {
		return m, nil //nolint:nilerr // jobs then run again, if the folder can be written to
	}
	format, sum := binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint32(data[4:])
	switch {
	case sum != crc32.ChecksumIEEE(data[manifestHead:]):
		return m, nil
	case format > records.Format:
		return nil, refuse("a newer clfleet wrote %s, in format %d; upgrade this one", dir, format)
	case msgpack.Unmarshal(data[manifestHead:], m) != nil:
		return &manifest{}, nil //nolint:nilerr // likewise
	}
	return m, m.dropChanged(dir)
}

// dropChanged forgets the files that are not intact.
func (m *manifest) dropChanged(dir string) error {
	now := make([]*disk.Version, len(m.Files))
	err := inParallel(len(m.Files), func(i int) error {
		now[i] = m.Files[i].intactIn(dir)
		return nil
	})
	all := m.Files
	m.Files, m.edited = nil, map[string]int64{}
	for i, f := range all {
		if now[i] == nil {
			m.edited[f.Name] = f.Stamp
			m.incomplete = m.incomplete || f.Kind != leftoverFile && f.Kind != outdatedFile
			continue
		}
		m.stale = m.stale || *now[i] != f.Version
		f.Version, m.Files = *now[i], append(m.Files, f)
	}
	return err
}

// intactIn returns the version of a file that is intact, or nil.
func (f *file) intactIn(dir string) *disk.Version {
	path := filepath.Join(dir, f.Name)
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() != f.Version.Size || !filepath.IsLocal(f.Name) {
		return nil
	}
	now := disk.VersionOf(info)
	if now != f.Version {
		if sum, err := sumOf(path); err != nil || sum != f.Sum {
			return nil
		}
	}
	return &now
}

func sumOf(path string) (sum files.Sum, _ error) {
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

// write replaces the manifest at a path from dir. It is not synced: after a crash, an older one or none only makes jobs run again.
func (m *manifest) write(dir, name string) error {
	data, err := msgpack.Marshal(m)
	if err != nil {
		return err
	}
	head := binary.LittleEndian.AppendUint32(nil, records.Format)
	head = binary.LittleEndian.AppendUint32(head, crc32.ChecksumIEEE(data))
	path := filepath.Join(dir, name)
	temporary := fmt.Sprint(path, ".", os.Getpid())
	if err := os.WriteFile(temporary, append(head, data...), 0o666); err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	return os.Rename(temporary, path)
}

// find returns the first file of a kind, and of an output if it has one, or nil.
func (m *manifest) find(kind fileKind, output string) *file {
	if i := slices.IndexFunc(m.Files, func(f *file) bool { return f.Kind == kind && f.Output == output }); i >= 0 {
		return m.Files[i]
	}
	return nil
}
