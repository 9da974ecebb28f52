package sweep

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
)

func parseColumns(base string, plan *graph.Plan, assignments []Assignment) ([]*column, error) {
	p := &parser{base: base, plan: plan, given: map[string]Assignment{}}
	return p.parse(assignments)
}

func (p *parser) parse(assignments []Assignment) ([]*column, error) {
	plan := p.plan
	var strays []string
	for _, a := range assignments {
		switch {
		case a.Mode == Rows:
			p.addRows(a)
		case a.Held != nil:
			p.addHeld(a)
		case a.Mode == Set && !strings.Contains(a.Text, "="):
			strays = append(strays, a.Text)
		default:
			p.add(a)
		}
	}
	if len(strays) > 0 {
		p.faults = append(p.faults, errors.New(strayFault(strays)))
		p.mistyped = true
	}
	p.addChainedParams()
	for _, r := range p.tables {
		p.faults = append(p.faults, r.checkSpelling(plan, p.given))
	}
	if err := errors.Join(p.faults...); err != nil {
		return nil, err
	}
	countArrays(p.columns) // which says what raw files go with
	if err := shapeRawFiles(plan, p.columns); err != nil {
		return nil, err
	}
	countArrays(p.columns)
	if err := p.watcher.alignRows(p.columns); err != nil {
		return nil, err
	}
	return p.columns, checkRows(p.columns)
}

func countArrays(columns []*column) {
	for _, c := range columns {
		if c.files != nil {
			c.count = c.files.count()
		}
	}
}

// parser collects the columns of assignments, and their faults.
type parser struct {
	base    string
	plan    *graph.Plan
	given   map[string]Assignment
	columns []*column
	tables  []*rows
	faults  []error

	watcher *Watcher // nil where files are read once
	// mistyped means that a fault is not one of a file.
	mistyped bool
}

// check notes the fault of a column, if it has one.
func (p *parser) check(c *column, err error) {
	p.faults, p.columns = append(p.faults, err), append(p.columns, c)
	p.mistyped = p.mistyped || err != nil && !c.readsFiles
}

// claim reports whether a name is given for the first time.
func (p *parser) claim(name string, a Assignment) bool {
	switch earlier, twice := p.given[name]; {
	case !twice:
		p.given[name] = a
		return true
	case earlier.Mode == Rows || a.Mode == Rows:
		p.faults = append(p.faults, fmt.Errorf("%s is given twice, by %s and by %s", name, earlier, a))
	default:
		p.faults = append(p.faults, fmt.Errorf("%s is given twice, as %s and as %s; if the shell expanded a pattern, put it in quotes", name, earlier, a))
	}
	p.mistyped = p.mistyped || a.Mode != Rows
	return false
}

func (p *parser) add(a Assignment) {
	name, text, _ := strings.Cut(a.Text, "=")
	if p.claim(name, a) {
		c := &column{Assignment: a, base: p.base, text: text, watcher: p.watcher}
		p.check(c, c.parse(p.plan, name))
	}
}

func (p *parser) addRows(a Assignment) {
	parse := (*rows).parse
	if a.Held != nil {
		parse = (*rows).hold
	}
	r, err := parse(&rows{base: p.base, watcher: p.watcher}, p.plan, a)
	if err != nil {
		p.faults = append(p.faults, err)
		return
	}
	r.columns[0].rows, r.columns[0].path = r, r.path
	for _, c := range r.columns {
		p.claim(c.Name, a)
	}
	p.columns = append(p.columns, r.columns...)
	p.tables = append(p.tables, r)
}

func (c *column) parse(plan *graph.Plan, name string) (err error) {
	if c.text == "" {
		return fmt.Errorf("%s has no value: write %s=VALUE, with no space around the equals sign", c.Assignment, name)
	}
	c.NameInfo, err = plan.Lookup(name)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Assignment, err)
	}
	if list, ok := strings.CutPrefix(c.text, "@"); ok && !c.namesArrays() {
		return c.parseLines(plan, expandHome(list))
	}
	if c.Kind == graph.NameInput {
		return c.parseFiles(plan)
	}
	if err := c.parseValues(); err != nil {
		return fmt.Errorf("%s: %w", c.Assignment, err)
	}
	return nil
}

// namesArrays tells array files whose names start with @ from a list.
func (c *column) namesArrays() bool {
	path, key := arrayfile.SplitKey(c.base, c.text)
	return arrayfile.Known(path) || key != "" || strings.Contains(c.text, "*")
}

func strayFault(strays []string) string {
	what := fmt.Sprintf("%q is not NAME=VALUE", strays[0])
	if len(strays) > 1 {
		what = fmt.Sprintf("%q and %d more arguments are not NAME=VALUE", strays[0], len(strays)-1)
	}
	if _, err := graph.ParseValue(strings.Trim(strays[0], ",")); err == nil {
		return what + "; write a list without spaces, as in --each a=1,2,5"
	}
	dir := filepath.Dir(strays[0])
	return fmt.Sprintf("%s; if the shell expanded a pattern into extra arguments, put it in quotes, as in --each 'NAME=%s'",
		what, filepath.Join(dir, "*"+filepath.Ext(strays[0])))
}
