package files

import (
	"os"

	"github.com/clfleet/clfleet/gpu/executor"
)

// A Loan is a range of a file that is in memory with no copy, where executors can read it.
type Loan struct {
	Data   []byte // valid until Release
	memory *executor.Memory

	// These are set if the file is a user's.
	file  *os.File
	stamp Stamp
}

// Release ends the loan.
func (l Loan) Release() { l.memory.Release() }

// Unchanged reports whether the file still has its stamp. Until that is known, nothing that was made from Data counts.
func (l Loan) Unchanged() bool { return l.file == nil || check("", l.file, l.stamp) == nil }

// Map lends a range of the spool in memory, if it can.
func (r *Reach) Map(at Range) (_ Loan, ok bool) {
	if !r.Memory.Has(at.Path) {
		return Loan{}, false
	}
	root, name, err := r.enter(at.Path)
	if err != nil {
		return Loan{}, false
	}
	defer root.Close()
	file, err := root.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return Loan{}, false
	}
	memory, err := executor.Map(file)
	if err != nil {
		return Loan{}, false
	}
	start := at.Offset - executor.Margin
	if start < 0 || at.Size > int64(len(memory.Bytes()))-start {
		memory.Release()
		return Loan{}, false
	}
	return Loan{Data: memory.Bytes()[start:][:at.Size:at.Size], memory: memory}, true
}

// View lends a range of a user's file, if it is in the system's cache. Any other is
// better read, which takes several threads and reports what goes wrong.
func (r *Reach) View(at Range) (_ Loan, ok bool) {
	file, shift, err := r.open(at.Path)
	if err != nil {
		return Loan{}, false
	}
	start := shift + at.Offset
	if check(at.Path, file, at.Stamp) != nil || !cached(file, start+at.Size/2) || !cached(file, start+at.Size-1) {
		_ = file.Close()
		return Loan{}, false
	}
	memory, err := executor.View(file, start, at.Size)
	if err != nil {
		return Loan{}, false
	}
	return Loan{memory.Bytes(), memory, file, at.Stamp}, true
}
