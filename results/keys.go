package results

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/jobs"
)

// MaxUpdated is the most jobs that a command with Update may have.
const MaxUpdated = 10_000_000

func digestOf(data []byte) digest { return digest(jobs.VersionOf(data)) }

// keys gives each job of a command two digests. Jobs with the same key have the same results. Those with the
// same name are the same job to a person, as they have the same swept values and files, whatever has been edited since.
//
// It has something for each item of a column and nothing for each job, so a range takes no room.
// It is part of the manifest. One with no Program knows no job.
type keys struct {
	Program string
	Jobs    int64
	Columns []keyColumn // by name
	Tiles   *jobs.Tiling
	// Texts covers all else that shows in the folder's files: names, carried cells, and the order of columns.
	Texts digest
}

type keyColumn struct {
	Column jobs.Column // its name, length, repeat and bounds
	Float  bool        // a param's values are floats to its jobs
	// A param without bounds has its values. An input has the digests of its files: one for each item, or one for all.
	Values       []byte
	Paths, Files []byte
	// Contents, if set, has another digest for each item, which lasts while a file grows.
	Contents []byte
}

// keysOf knows files by their paths from an output folder, so that both may move together.
func keysOf(ctx context.Context, space *jobs.Space, dir string) (*keys, error) {
	if space.Open() || space.Jobs > MaxUpdated {
		return &keys{}, nil
	}
	dir, err := disk.RealPath(dir)
	if err != nil {
		return nil, err
	}
	k := &keys{Program: space.Plan.Hash(), Jobs: space.Jobs, Tiles: space.Tiles}
	var texts table.Texts
	for _, c := range space.Columns {
		own := keyColumn{Column: jobs.Column{Name: c.Name, Len: c.Len, Repeat: c.Repeat, Swept: c.Swept, From: c.From, To: c.To}}
		info, _ := space.Plan.Lookup(c.Name)
		own.Float = info.AlwaysFloat
		if c.IsInput() {
			own.Paths, own.Files = digestFiles(c, space.Base, dir)
			own.Contents = c.Origin.Contents
		} else if c.From == nil {
			values, err := space.Items(ctx, c)
			if err != nil {
				return nil, err
			}
			own.setValues(values)
		}
		k.Columns = append(k.Columns, own)
		texts = append(texts, c.Name)
		if c.Origin.Step != 0 {
			texts = append(texts, fmt.Sprint(c.Origin.First, c.Origin.Step))
		}
	}
	for _, c := range slices.Concat(sweptFiles(space), space.Carried) {
		texts = slices.Concat(texts, []string{c.Name, c.Origin.Within}, c.Origin.Names, c.Origin.Labels, c.Cells)
	}
	text, err := texts.MarshalBinary()
	k.Texts = digestOf(text)
	slices.SortFunc(k.Columns, func(a, b keyColumn) int { return cmp.Compare(a.Column.Name, b.Column.Name) })
	return k, err
}

func (c *keyColumn) setValues(values []graph.Value) {
	for _, v := range values {
		c.Values = table.AppendValue(c.Values, v, c.Float)
	}
}

// digestFiles returns the digests of where an input's files were named, and of where they truly are with their versions.
func digestFiles(c jobs.Column, base, dir string) (paths, files []byte) {
	if c.Origin.OfResults {
		return digestResults(c)
	}
	if base == "" { // up to format 3, a run has only the names as they were typed
		base, _ = disk.RealPath(".")
	}
	fromDir := func(path string) string {
		folder, name := filepath.Split(filepath.Clean(path))
		return relativeTo(dir, folder) + "/" + name
	}
	o := &c.Origin
	for i := range max(len(o.Names), 1) {
		var path, target string
		if i < len(o.Targets) || i < len(o.Names) && o.Versions == nil {
			path = fromDir(disk.From(base, o.Names[i]))
		}
		if i < len(o.Targets) {
			target = fromDir(cmp.Or(o.Targets[i], disk.From(base, o.Names[i])))
		}
		version := []byte(rand.Text()) // nothing is known of it, so it is like no other
		if o.Versions != nil {
			version = o.Versions[i*table.DigestSize:][:table.DigestSize]
		}
		named, found := digestOf([]byte(path)), digestOf(append([]byte(target), version...))
		paths, files = append(paths, named[:]...), append(files, found[:]...)
	}
	return paths, files
}

// relativeTo returns the way from a folder to a path, or the path itself if it is on another volume.
func relativeTo(dir, path string) string {
	way, err := filepath.Rel(dir, path)
	if err != nil {
		return path
	}
	return way
}

// digestResults is digestFiles for the results of another folder's jobs, which stay the same wherever an update puts them.
func digestResults(c jobs.Column) (labels, versions []byte) {
	if !c.Origin.PerJob {
		return make([]byte, table.DigestSize), c.Origin.Versions
	}
	for _, label := range c.Origin.Labels {
		named := digestOf([]byte(label))
		labels = append(labels, named[:]...)
	}
	return labels, c.Origin.Versions
}

// key returns a job's key, but for the Program.
func (k *keys) key(job int64) digest {
	text := make([]byte, 0, 256)
	for i := range k.Columns {
		text = k.Columns[i].append(text, job, k.Columns[i].Files)
	}
	if k.Tiles != nil { // the halo and the whole size follow from the rest
		tile := k.Tiles.Tile(job)
		text = fmt.Append(text, tile.Start, tile.Count)
	}
	return digestOf(text)
}

// byContents returns the keys with the Contents of inputs in place of their Files, or nil if none has any.
func (k *keys) byContents() *keys {
	if !slices.ContainsFunc(k.Columns, func(c keyColumn) bool { return c.Contents != nil }) {
		return nil
	}
	other := &keys{Tiles: k.Tiles, Columns: slices.Clone(k.Columns)}
	for i, c := range other.Columns {
		if c.Contents != nil {
			other.Columns[i].Files = c.Contents
		}
	}
	return other
}

// name returns a job's name.
func (k *keys) name(job int64) digest {
	text := make([]byte, 0, 256)
	for i := range k.Columns {
		if k.Columns[i].Column.Swept {
			text = k.Columns[i].append(text, job, k.Columns[i].Paths)
		}
	}
	return digestOf(text)
}

// names returns those of the jobs from first to last, if they are known.
func (k *keys) names(first, last int64) (names []digest) {
	for job := first; job <= min(last, k.Jobs-1); job++ {
		names = append(names, k.name(job))
	}
	return names
}

// append appends a job's value or, for an input, one of some digests.
func (c *keyColumn) append(text []byte, job int64, digests []byte) []byte {
	text = append(append(text, c.Column.Name...), 0)
	switch item := c.Column.Item(job); {
	case c.Column.From != nil:
		var value [1]graph.Value
		c.Column.Generate(value[:], item)
		return table.AppendValue(text, value[0], c.Float)
	case c.Values != nil:
		return append(text, c.Values[item*table.ValueSize:][:table.ValueSize]...)
	case len(digests) == table.DigestSize: // the item is a row of one file
		return binary.AppendVarint(append(text, digests...), item)
	default:
		return binary.AppendVarint(append(text, digests[item*table.DigestSize:][:table.DigestSize]...), 0)
	}
}
