// Package runmeta is what a sweep knew of a run beyond its values. It is stored
// with the run, so that any machine can write the same folder and name the same files.
package runmeta

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"strings"
)

// Meta is the content of jobs.Options.Meta for a run that a sweep made.
type Meta struct {
	Patterns []Pattern         // in the order typed; the first gives the labels
	Fields   map[string]string // NumPy's description of each record input
	Carried  []Carried         // in the table's order
}

// Pattern is an input that takes one of several files.
type Pattern struct {
	Input  string
	Files  []string
	Stride int64 // how many jobs in a row take the same file
}

// Index is which of the files a job takes.
func (p Pattern) Index(job int64) int64 { return job / p.Stride % int64(len(p.Files)) }

// Carried is a column of a table of jobs that gives no value, and goes into the run's tables.
type Carried struct {
	Name   string
	Cells  []string
	Stride int64 // how many jobs in a row come from the same row
}

// Of returns a job's cell.
func (c Carried) Of(job int64) string { return c.Cells[job/c.Stride%int64(len(c.Cells))] }

// Stem is a slash-separated file's name without its folders and extension.
func Stem(file string) string {
	_, name := path.Split(file)
	return strings.TrimSuffix(name, path.Ext(name))
}

const version = 1

type stored struct {
	Version  int               `json:"submit"`
	Patterns []storedPattern   `json:"patterns,omitempty"`
	Fields   map[string]string `json:"fields,omitempty"`
	Carried  []storedCarried   `json:"carried,omitempty"`
}

type storedPattern struct {
	Input  string `json:"input"`
	Files  list   `json:"files"`
	Stride int64  `json:"stride"`
}

type storedCarried struct {
	Name   []byte `json:"name"`
	Cells  list   `json:"cells"`
	Stride int64  `json:"stride"`
}

// list is texts that each end with NUL. They need not be UTF-8.
type list []byte

func (l list) add(text string) list { return append(append(l, text...), 0) }

// texts returns nil unless the list, with each text taken stride times, fits so many jobs.
func (l list) texts(stride, jobs int64) []string {
	n := int64(bytes.Count(l, []byte{0}))
	if !bytes.HasSuffix(l, []byte{0}) || stride < 1 || stride > jobs/n {
		return nil
	}
	return strings.Split(string(l[:len(l)-1]), "\x00")
}

// Encode returns the same bytes for the same Meta.
func (m Meta) Encode() ([]byte, error) {
	s := stored{Version: version, Fields: m.Fields}
	for _, p := range m.Patterns {
		var files list
		for _, file := range p.Files {
			files = files.add(filepath.ToSlash(file))
		}
		s.Patterns = append(s.Patterns, storedPattern{p.Input, files, p.Stride})
	}
	for _, c := range m.Carried {
		var cells list
		for _, cell := range c.Cells {
			cells = cells.add(cell)
		}
		s.Carried = append(s.Carried, storedCarried{[]byte(c.Name), cells, c.Stride})
	}
	return json.Marshal(s)
}

// Decode returns an empty Meta for data that is not ours or that does not
// fit a run of so many jobs: a Go program may store what it likes there.
func Decode(data []byte, jobs int64) (Meta, error) {
	var s stored
	if json.Unmarshal(data, &s) != nil || s.Version < 1 {
		return Meta{}, nil //nolint:nilerr // see above
	}
	if s.Version > version {
		return Meta{}, fmt.Errorf("a newer submit stored this run, in layout format %d; upgrade this one", s.Version)
	}
	m := Meta{Fields: s.Fields}
	for _, p := range s.Patterns {
		files := p.Files.texts(p.Stride, jobs)
		if files == nil {
			return Meta{}, nil
		}
		m.Patterns = append(m.Patterns, Pattern{p.Input, files, p.Stride})
	}
	for _, c := range s.Carried {
		cells := c.Cells.texts(c.Stride, jobs)
		if cells == nil {
			return Meta{}, nil
		}
		m.Carried = append(m.Carried, Carried{string(c.Name), cells, c.Stride})
	}
	return m, nil
}
