package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/sweep/internal/sheet"
)

// rows is a table that has been read.
type rows struct {
	base, path string
	columns    []*column
	carried    []sheet.Column
	watcher    *Watcher
}

// parse reads a table with a job in each row.
func (r *rows) parse(plan *graph.Plan, a Assignment) (*rows, error) {
	r.path = expandHome(a.Text)
	text, err := r.watcher.readText(disk.From(r.base, r.path))
	if err != nil {
		return nil, r.fail(err)
	}
	names := settable(plan)
	table, err := sheet.Parse(text, func(header string) bool { return len(namesFor(header, names)) > 0 })
	switch {
	case errors.Is(err, sheet.ErrNoHeader):
		start, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
		return nil, r.fail(fmt.Errorf("no column is headed with a name of the job file (%s), between commas, semicolons or tabs; the table starts with %.80q", strings.Join(names, ", "), start))
	case err != nil:
		return nil, r.fail(err)
	case len(table.Rows) == 0:
		return nil, r.fail(errors.New("there are no rows under the header, so there are no jobs"))
	}
	if err := table.CheckTotals(); err != nil {
		return nil, r.fail(err)
	}
	indexes, err := r.sortColumns(plan, table, names)
	if err != nil {
		return nil, r.fail(err)
	}
	dir, ours, err := r.pathsFrom()
	if err != nil {
		return nil, r.fail(err)
	}
	if ours { // the next table gets these anew
		r.carried = slices.DeleteFunc(r.carried, func(c sheet.Column) bool {
			input, _, indexes := strings.Cut(c.Name, "_index")
			return c.Name == "job" || c.Name == "label" || indexes && slices.ContainsFunc(plan.Inputs(), func(in graph.InputInfo) bool { return in.Name == input })
		})
	}
	return r, fillColumns(plan, table, r.path, dir, r.columns, indexes)
}

// pathsFrom returns the folder that the table's paths start from. That is its own, unless
// it is one of ours in an output folder: that has them as its command did.
func (r *rows) pathsFrom() (dir string, ours bool, _ error) {
	dir = filepath.Dir(r.path)
	located := disk.From(r.base, dir)
	way, err := os.ReadFile(filepath.Join(located, disk.BaseFile(filepath.Base(r.path))))
	if errors.Is(err, fs.ErrNotExist) {
		return dir, false, nil
	}
	there, thereErr := disk.RealPath(disk.From(located, string(way)))
	here, hereErr := disk.RealPath(cmp.Or(r.base, "."))
	if err := errors.Join(err, thereErr, hereErr); err != nil {
		return "", false, err
	}
	dir, err = filepath.Rel(here, there)
	return dir, true, err
}

func (r *rows) fail(err error) error { return inFile(r.path, err) }

// settable lists the names that a job can give a value.
func settable(plan *graph.Plan) (names []string) {
	for _, p := range plan.Params() {
		names = append(names, p.Name)
	}
	for _, in := range plan.Inputs() {
		for _, name := range append([]string{in.Name}, in.Dims...) {
			if _, err := plan.Lookup(name); err == nil && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// namesFor returns the name that a header spells or, failing that, those that it spells in another case.
func namesFor(header string, names []string) []string {
	if slices.Contains(names, header) {
		return []string{header}
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.EqualFold(name, header) })
}

// sortColumns parts the columns that give values, whose indexes it returns, from those that are carried.
func (r *rows) sortColumns(plan *graph.Plan, table *sheet.Table, names []string) (indexes []int, err error) {
	for i, own := range table.Columns {
		matches := namesFor(own.Name, names)
		switch {
		case own.Name == "" || strings.HasPrefix(own.Name, "Unnamed: "): // an index, as pandas writes it and reads it back
			continue
		case len(matches) == 0:
			r.carried = append(r.carried, own)
			continue
		case len(matches) > 1:
			return nil, fmt.Errorf("the column %s could be %s; spell it as the job file does", own.Name, strings.Join(matches, " or "))
		}
		if j := slices.IndexFunc(r.columns, func(c *column) bool { return c.Name == matches[0] }); j >= 0 {
			return nil, fmt.Errorf("columns %d and %d both give %s", indexes[j]+1, i+1, matches[0])
		}
		info, err := plan.Lookup(matches[0])
		if err != nil {
			return nil, err
		}
		r.columns, indexes = append(r.columns, &column{Assignment: Assignment{Mode: Each, Text: info.Name + "=@" + r.path}, NameInfo: info, base: r.base, watcher: r.watcher}), append(indexes, i)
	}
	return indexes, nil
}

// checkSpelling refuses a carried column that was probably meant for a name that is left without a value.
func (r *rows) checkSpelling(plan *graph.Plan, given map[string]Assignment) error {
	for _, name := range settable(plan) {
		info, _ := plan.Lookup(name) // it is the plan's
		if _, has := given[name]; has || info.Kind == graph.NameDimension {
			continue
		}
		for _, c := range r.carried {
			if nearlySpells(c.Name, name) {
				return r.fail(fmt.Errorf("the column %q nearly spells %s, which gets no value; rename the column, or give %[2]s=VALUE", c.Name, name))
			}
		}
	}
	return nil
}

// nearlySpells overlooks punctuation and a unit in brackets, and in all but short names one slip.
func nearlySpells(header, name string) bool {
	bare := func(text string) []rune {
		if unit := strings.IndexAny(text, "([/"); unit > 0 {
			text = text[:unit]
		}
		return slices.DeleteFunc([]rune(strings.ToLower(text)), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	}
	a, b := bare(header), bare(name)
	long := len(b) > 3
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return len(a)+len(b) == 0 || long && (max(len(a), len(b)) == 1 || swapped)
}

func (r *rows) note() string {
	names := make([]string, len(r.carried))
	for i, c := range r.carried {
		names[i] = c.Name
	}
	return fmt.Sprintf("%s: these columns give no values, and are carried into tables: %.200s", r.path, strings.Join(names, ", "))
}
