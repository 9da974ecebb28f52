package sweep

import (
	"fmt"
	"path/filepath"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/jobs"
)

// origin returns the names and versions of an input's files. base is the real path of the folder that they were named in.
func (c *column) origin(base string) (jobs.Origin, error) {
	set := c.files
	if set.snapshot != nil {
		return *set.snapshot, nil
	}
	o := jobs.Origin{Fields: set.fields(), PerJob: set.pattern, Within: c.within}
	if set.files[0].IsHeld() {
		return o, nil
	}
	realPaths := disk.RealPaths{}
	var text []byte
	for _, f := range set.files {
		name := filepath.ToSlash(f.String())
		if set.pattern && !c.listed {
			name = filepath.ToSlash(f.Path)
		}
		resolve := realPaths.OfRegular
		if f.IsSymlink() {
			resolve = disk.RealPath
		}
		target, err := resolve(disk.From(base, f.Path))
		if err != nil {
			return o, err
		}
		if target == filepath.Clean(disk.From(base, name)) {
			target = ""
		}
		text = fmt.Appendln(text[:0], f.Version(), f.Key())
		for _, other := range f.Others() {
			text = fmt.Appendln(text, other.Version)
		}
		o.Names = append(o.Names, name)
		o.Targets = append(o.Targets, target)
		o.Versions = append(o.Versions, jobs.VersionOf(text)...)
	}
	return o, nil
}
