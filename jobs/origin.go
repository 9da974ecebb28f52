package jobs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/internal/runstore/table"
)

// An Origin says which files an input's arrays come from, for labels, tables and updates. Package sweep makes them.
type Origin = table.Origin

// From returns an input with its Origin.
func (a Arg) From(o Origin) Arg {
	a.origin = o
	return a
}

// Carried is a column of texts for Spec.Each. It gives jobs no value, and goes into the run's tables.
func Carried(name string, cells ...string) Arg {
	return Arg{name: name, n: int64(len(cells)), cells: cells}
}

// VersionOf returns a digest, for Origin.Versions, of what a text says about some data.
func VersionOf(text []byte) []byte {
	sum := sha256.Sum256(text)
	return sum[:table.DigestSize]
}

// noteHash gives a whole column its hash, which is also the version of arrays that come from no file.
func noteHash(c *Column, hash string) {
	c.Hash = hash
	if c.Origin.Versions == nil && c.Stored == nil && !c.Origin.PerJob {
		c.Origin.Versions = VersionOf(fmt.Append(nil, hash, c.Stacks))
	}
}

// WithVersions returns a spec whose inputs all have Origin.Versions, as those of a stored
// run have. It reads through the arrays that come from no file, if they can be read twice.
func (c *Client) WithVersions(ctx context.Context, spec Spec) (Spec, error) {
	lacks := func(a Arg) bool {
		_, repeatable := a.input().(PartedSource)
		return repeatable && a.origin.Versions == nil
	}
	if !slices.ContainsFunc(slices.Concat(spec.Set, spec.Each, spec.Grid), lacks) {
		return spec, nil
	}
	l, err := spec.layOut(c.store.Plans.Compile)
	if err != nil {
		return spec, err
	}
	for _, args := range []*[]Arg{&spec.Set, &spec.Each, &spec.Grid} {
		*args = slices.Clone(*args)
		for i, a := range *args {
			if !lacks(a) {
				continue
			}
			nth := slices.IndexFunc(l.root.Columns, func(c Column) bool { return c.Name == a.name })
			_, hash, err := upload{layout: l, store: c.store}.input(ctx, nth)
			if err != nil {
				return spec, err
			}
			noteHash(&l.root.Columns[nth], hash)
			(*args)[i].origin = l.root.Columns[nth].Origin
		}
	}
	return spec, nil
}
