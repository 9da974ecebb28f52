// Package version says which build of clfleet is running.
package version

import "runtime/debug"

// stamp is set by the linker, with -X.
var stamp string

// String returns the stamped version, or else the one that Go recorded: the
// module's version, or the commit that the checkout was at.
func String() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
