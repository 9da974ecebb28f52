package opencl

import (
	"slices"
	"strconv"
	"strings"
)

// Without optimising, PoCL 7 drops the body of a kernel if a function that it calls asks
// for a work-item's id or a size, and reports no error. Inlining that function avoids it.
// No small kernel can test for the fault, since what runs in the body's place may crash.

const (
	beginInlining = `#define noinline always_inline
#define __noinline__ always_inline
#pragma clang attribute push (__attribute__((always_inline)), apply_to = function)
#line 1
`
	endInlining = "\n\n#pragma clang attribute pop"
)

// needsInlining reports whether the driver has that fault with some compiler options.
func (i *Info) needsInlining(options string) bool {
	major, _, _ := strings.Cut(i.Driver, ".")
	version, _ := strconv.Atoi(major)
	return i.Adapter().Name == "pocl" && version >= 7 && slices.Contains(strings.Fields(options), "-cl-opt-disable")
}
