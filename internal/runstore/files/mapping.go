package files

import (
	"os"

	"github.com/clfleet/clfleet/gpu/executor"
)

// A Mapping is a range of a file that is in memory with no copy, where executors can read it.
type Mapping struct {
	Data   []byte // valid until Release
	memory *executor.Memory

	// These are set if the file is a user's.
	file    *os.File
	version Version
}

// Release ends the mapping.
func (m Mapping) Release() { m.memory.Release() }

// Unchanged reports whether the file still has its version. Until that is known, nothing that was made from Data counts.
func (m Mapping) Unchanged() bool { return m.file == nil || check("", m.file, m.version) == nil }

// Map returns a range of the spool in memory, if it can.
func (a *Access) Map(at Range) (_ Mapping, ok bool) {
	if !a.Memory.Has(at.Path) {
		return Mapping{}, false
	}
	root, name, err := a.enter(at.Path)
	if err != nil {
		return Mapping{}, false
	}
	defer root.Close()
	file, err := root.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return Mapping{}, false
	}
	memory, err := executor.Map(file)
	if err != nil {
		return Mapping{}, false
	}
	start := at.Offset - executor.Margin
	if start < 0 || at.Size > int64(len(memory.Bytes()))-start {
		memory.Release()
		return Mapping{}, false
	}
	return Mapping{Data: memory.Bytes()[start:][:at.Size:at.Size], memory: memory}, true
}

// View maps a range of a user's file, if it is in the system's cache. Any other is
// better read, which takes several threads and reports what goes wrong.
func (a *Access) View(at Range) (_ Mapping, ok bool) {
	file, shift, err := a.open(at.Path)
	if err != nil {
		return Mapping{}, false
	}
	start := shift + at.Offset
	if check(at.Path, file, at.Version) != nil || !cached(file, start+at.Size/2) || !cached(file, start+at.Size-1) {
		_ = file.Close()
		return Mapping{}, false
	}
	memory, err := executor.View(file, start, at.Size)
	if err != nil {
		return Mapping{}, false
	}
	return Mapping{memory.Bytes(), memory, file, at.Version}, true
}
