// Package hostmemory says how much memory this process may use, so that default sizes can follow that.
// A batch job or a container has far less than its machine.
package hostmemory

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// assumedMemory is that of a machine that does not tell.
const assumedMemory = 8 << 30

var memory = sync.OnceValue(func() int64 {
	machine, _ := memlimit.FromSystem() // it is zero then
	machine = cmp.Or(machine, assumedMemory)
	cgroup, _ := memlimit.FromCgroup() // likewise, and without a limit
	return int64(min(machine, cmp.Or(cgroup, machine)))
})

// Limit is the least of the machine's memory and the limits of the process's cgroup and of those above it.
// The process shares it with its children.
func Limit() int64 { return memory() }

// Fit returns a usual size, or one of so many equal parts of Limit where that is less.
func Fit(usual, parts int64) int64 { return min(usual, Limit()/parts) }

// memoryPerCore allows for the buffers that a core keeps for decoding, encoding and writing.
const memoryPerCore = 64 << 20

// ForDecoding bounds the parts of an input that all cores decode at once.
func ForDecoding() int64 { return Fit(int64(runtime.GOMAXPROCS(0))*memoryPerCore, 8) }

var cores = runtime.GOMAXPROCS(0)

// Cores is how many the process may use, whatever BoundRuntime has left to Go.
func Cores() int { return cores }

// BoundRuntime has garbage collected before the heap passes one of so many parts of Limit, and keeps Go to the cores
// that Limit has room for: a login node gives a user all of its cores, and little memory.
// It is for programs of our own, and leaves a lower GOMEMLIMIT or GOMAXPROCS as it is.
func BoundRuntime(parts int64) {
	debug.SetMemoryLimit(Fit(debug.SetMemoryLimit(-1), parts))
	if most := max(Limit()/memoryPerCore, 1); most < int64(cores) {
		runtime.GOMAXPROCS(int(most))
	}
}
