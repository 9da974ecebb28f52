package sweep

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/jobs"
)

// chained returns the columns whose items are a folder's jobs, and go with its params and carried columns.
func chained(columns []*column) []*column {
	return slices.DeleteFunc(eachColumns(columns), func(c *column) bool { return c.chain == nil })
}

// cells returns what one of the folder's columns has for each item.
func (ch *chain) cells(from catalog.Column) []string {
	cells := make([]string, len(ch.jobs))
	for i, job := range ch.jobs {
		cells[i] = from.Cell(job)
	}
	return cells
}

// indices returns the number of each item's job.
func (ch *chain) indices() []string {
	return ch.cells(catalog.Column{Column: jobs.Column{Len: ch.Jobs, Repeat: 1}, Step: 1})
}

// addChainedParams gives a param that the command leaves out the values of a folder's column of its name, as --rows would.
func (p *parser) addChainedParams() {
	for _, c := range chained(p.columns) {
		for _, from := range c.chain.Columns {
			name := from.Column.Name
			info, err := p.plan.Lookup(name)
			if _, given := p.given[name]; given || err != nil || info.Kind != graph.NameParam {
				continue
			}
			own := &column{Assignment: Assignment{Mode: Each, Text: name}, NameInfo: info, base: p.base}
			own.notes = []string{fmt.Sprintf("%s takes the values that it has in %s", name, c.chain.name.path)}
			if err := own.holdNumbers(Held{Name: name, Cells: c.chain.cells(from)}); err != nil {
				p.faults = append(p.faults, c.chain.name.fail(err))
			}
			p.given[name], p.columns = c.Assignment, append(p.columns, own)
		}
	}
}

// carryChains carries the other columns of folders into tables. One whose name
// stands for something else in this command gets that of its input or param in front.
func (s *Sweep) carryChains(columns []*column) {
	chains := chained(columns)
	carried := map[string][]string{}
	for _, c := range columns {
		for i := 0; c.rows != nil && i < len(c.rows.carried); i++ {
			carried[c.rows.carried[i].Name] = c.rows.carried[i].Cells
		}
	}
	for _, c := range chains {
		if c.files != nil && !c.chain.labelled() { // tables have its index anyway
			carried[c.Name+"_index"] = c.chain.indices()
		}
	}
	for _, c := range chains {
		for _, from := range c.chain.Columns {
			name, cells := from.Column.Name, c.chain.cells(from)
			given := slices.IndexFunc(columns, func(other *column) bool { return other.Name == name })
			if slices.Equal(carried[name], cells) || given >= 0 && columns[given].gives(cells) {
				continue
			}
			if given >= 0 || carried[name] != nil {
				name = c.Name + "_" + name
			}
			carried[name], s.Spec.Each = cells, append(s.Spec.Each, jobs.Carried(name, cells...))
		}
		s.Notes = append(s.Notes, chains[0].labelNotes(c)...)
	}
}

// gives reports whether a column gives its param just some values, row by row.
func (c *column) gives(cells []string) bool {
	if c.Mode != Each || c.value == nil {
		return false
	}
	for row, cell := range cells {
		if v, err := graph.ParseValue(strings.TrimSpace(cell)); err != nil || !sameNumber(v, c.value(int64(row))) {
			return false
		}
	}
	return true
}

// sameNumber takes 2 for 2.0, and tells apart the integers that one float stands for.
func sameNumber(a, b graph.Value) bool {
	if arrayfile.NoDouble(a) || arrayfile.NoDouble(b) {
		return a == b
	}
	return a.Float() == b.Float()
}

// labelNotes warns of two folders that may be out of step.
func (c *column) labelNotes(other *column) []string {
	a, b := c.chain, other.chain
	for i := 0; a.Labels != nil && b.Labels != nil && i < len(a.jobs); i++ {
		if own, others := a.label(a.jobs[i]), b.label(b.jobs[i]); own != others {
			return []string{fmt.Sprintf("the jobs of %s and %s are paired in order, but their labels differ: %s goes with %s", c.Name, other.Name, own, others)}
		}
	}
	return nil
}
