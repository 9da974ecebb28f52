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
	beginInlining = "#pragma clang attribute push (__attribute__((always_inline)), apply_to = function)\n" +
		overruleNoinline + "#line 1\n"
	endInlining = "\n\n#pragma clang attribute pop"

	// overruleNoinline turns what forbids inlining into always_inline, among the first six attributes of a list.
	// It leaves the name noinline alone, as many sources have a macro of that name. An attribute is
	// pasted to CLFLEET_SWAP_; where that makes a macro, its comma puts the replacement in second place.
	overruleNoinline = `#define CLFLEET_SWAP_noinline , always_inline
#define CLFLEET_SWAP___noinline__ , always_inline
#define CLFLEET_SWAP_optnone , always_inline
#define CLFLEET_SWAP___optnone__ , always_inline
#define CLFLEET_SECOND(first, second, ...) second
#define CLFLEET_PICK(...) CLFLEET_SECOND(__VA_ARGS__)
#define CLFLEET_ONE(a) CLFLEET_PICK(CLFLEET_SWAP_##a, a, )
#define CLFLEET_SIX(a, b, c, d, e, f, ...) CLFLEET_ONE(a), CLFLEET_ONE(b), CLFLEET_ONE(c), CLFLEET_ONE(d), CLFLEET_ONE(e), CLFLEET_ONE(f), __VA_ARGS__
#define CLFLEET_LIST(...) CLFLEET_SIX(__VA_ARGS__, , , , , , )
#define __attribute__(list) __attribute__((CLFLEET_LIST list))
#define __attribute __attribute__
`
)

// NeedsInlining reports whether the driver has that fault with some compiler options. Build then inlines
// the source's own functions. It cannot inline the driver's, such as async_work_group_copy and those of sub-groups.
func (i *Info) NeedsInlining(options string) bool {
	major, _, _ := strings.Cut(i.Driver, ".")
	version, _ := strconv.Atoi(major)
	return i.Adapter().Name == "pocl" && version >= 7 && slices.Contains(strings.Fields(options), "-cl-opt-disable")
}
