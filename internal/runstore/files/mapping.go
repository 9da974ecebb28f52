package files

import (
	"os"

	"github.com/clfleet/clfleet/gpu/executor"
)

// A Mapping is a range of a file that is in memory with no copy, where executors can read it.
type Mapping struct {
	Data   []byte // valid until Release
	memory *executor.Memory
}

// Release ends the mapping.
func (m Mapping) Release() { m.memory.Release() }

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
