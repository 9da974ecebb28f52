package runstore

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/runstore/table"
)

// format3Meta is what submit kept in a root's Meta up to format 3. Its lists are texts that each end with NUL.
type format3Meta struct {
	Version  int `json:"submit"`
	Patterns []struct {
		Input string
		Files []byte
	}
	Fields  map[string]string
	Carried []struct {
		Name, Cells []byte
		Stride      int64
	}
}

// Upgrade moves the file names and carried columns of a root of format 3 or
// earlier to where they are now. A Meta that is a Go program's own has none.
func (r *Root) Upgrade() {
	var meta format3Meta
	if json.Unmarshal(r.Meta, &meta) != nil || meta.Version != 1 {
		meta = format3Meta{}
	}
	texts := func(list []byte) table.Texts { return strings.Split(strings.TrimSuffix(string(list), "\x00"), "\x00") }
	for i := range r.Columns {
		c := &r.Columns[i]
		c.Origin.Fields = meta.Fields[c.Name]
		if name := r.Format3Origins[c.Name]; name != "" {
			c.Origin.Names = table.Texts{name}
		}
		for order, p := range meta.Patterns {
			if files := texts(p.Files); p.Input == c.Name && int64(len(files)) == c.Len {
				c.Origin.Names, c.Origin.PerJob, c.Origin.Order = files, true, order
			}
		}
	}
	for _, c := range meta.Carried {
		cells := texts(c.Cells)
		r.Carried = append(r.Carried, table.Column{Name: string(c.Name), Len: int64(len(cells)), Repeat: c.Stride, Swept: true, Cells: cells})
	}
	r.Carried = slices.DeleteFunc(r.Carried, func(c table.Column) bool { return !c.IsCarried() })
	r.Format3Origins = nil
}
