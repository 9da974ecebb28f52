package sweep

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/jobs"
)

// parseValues reads the value, list, range or file of a param or a dimension.
func (c *column) parseValues() error {
	path, key := arrayfile.SplitKey(c.base, c.text)
	isFile := arrayfile.Known(path) || key != ""
	isRange := strings.Contains(c.text, "..")
	c.readsFiles = isFile || strings.Contains(c.text, ":")
	var values []graph.Value
	var err error
	switch {
	case c.namesOutput(fileName{expandHome(path), key}):
		values, err = c.readResults(fileName{expandHome(path), key})
	case isFile:
		values, err = c.readValues(expandHome(path), key)
	case c.Mode == Set:
		var v graph.Value
		v, err = graph.ParseValue(c.text)
		if err != nil && (isRange || strings.Contains(c.text, ",")) {
			err = fmt.Errorf("%w; for a job per value, use --each %s", err, c.Text)
		}
		if err != nil && c.readsFiles {
			err = fmt.Errorf("%w, and names no file or output folder that exists", err)
		}
		values = []graph.Value{v}
	case isRange:
		return c.parseRange()
	default:
		values, err = parseList(c.text)
	}
	c.setValues(values)
	return err
}

// readValues reads the elements of one array, or the one element of each that a pattern matches.
func (c *column) readValues(path, key string) ([]graph.Value, error) {
	names, pattern, err := c.expandArrays(path, key)
	switch {
	case err != nil:
		return nil, err
	case c.Mode == Set && len(names) > 1:
		return nil, fmt.Errorf("the pattern matches %d arrays; for a job per array, use --each '%s'", len(names), c.Text)
	case c.Mode == Set || pattern:
		for _, name := range names {
			c.valueFiles = append(c.valueFiles, name.path)
		}
		readings, faults := c.readAll(names, func(name fileName) (reading, error) {
			value, err := arrayfile.ReadValue(c.base, name.path, name.key, c.Name)
			return reading{value: value}, err
		})
		if err := c.leaveOut(faults, sumUp(faults, func(i int) string { return names[i].path }, nil)); err != nil {
			return nil, err
		}
		var values []graph.Value
		for _, r := range sound(readings, faults) {
			values = append(values, r.value)
		}
		return values, checkDigits(values, func(i int) string { return names[i].path })
	}
	c.path = path
	c.watcher.track(disk.From(c.base, path))
	values, err := arrayfile.ReadValues(c.base, path, key, c.Name)
	if err != nil {
		return nil, err
	}
	if len(values) == 0 {
		return nil, errors.New("the array is empty, so there are no jobs")
	}
	return values, nil
}

// checkDigits refuses a list with floats, and with an integer that no float equals.
func checkDigits(values []graph.Value, where func(i int) string) error {
	if i := slices.IndexFunc(values, arrayfile.NoDouble); i >= 0 && slices.ContainsFunc(values, graph.Value.IsFloat) {
		return fmt.Errorf("%s: one float makes all the values floats, and %v would lose digits as one", where(i), values[i])
	}
	return nil
}

func (c *column) setValues(values []graph.Value) {
	c.count, c.arg = int64(len(values)), jobs.Param(c.Name, values...)
	c.value = func(row int64) graph.Value { return values[row] }
	if i := slices.IndexFunc(values, arrayfile.NoDouble); i >= 0 && c.AlwaysFloat {
		c.notes = append(c.notes, fmt.Sprintf("%s has a float default, so %v arrives as %.0f; an integer default keeps every digit", c.Name, values[i], values[i].Float()))
	}
}

func parseList(text string) ([]graph.Value, error) {
	items := strings.Split(text, ",")
	padded := func(item string) bool {
		return len(item) > 1 && item[0] == '0' && strings.Trim(item, "0123456789") == ""
	}
	values := make([]graph.Value, len(items))
	for i, item := range items {
		if padded(item) && !padded(items[0]) {
			return nil, fmt.Errorf("%s,%s looks like one number with a decimal or thousands comma; commas part the values, and a fraction takes a point", items[i-1], item)
		}
		if strings.Contains(item, ";") {
			return nil, errors.New("part the values with commas, and write a fraction with a point, as in 0.5,1.5")
		}
		var err error
		values[i], err = graph.ParseValue(strings.TrimSpace(item))
		if err != nil {
			return nil, fmt.Errorf("%w; values are 1,2,5 or 1..1000 or 3.5..4/1000 or a .npy file or @LIST", err)
		}
	}
	return values, checkDigits(values, func(i int) string { return items[i] })
}

// parseRange reads first..last or first..last/points.
func (c *column) parseRange() error {
	firstText, rest, _ := strings.Cut(c.text, "..")
	lastText, pointsText, spaced := strings.Cut(rest, "/")
	if strings.HasPrefix(lastText, ".") {
		return errors.New("a range has two dots, as in 1..1000; write a fraction with its zero, as in 0..0.5/11")
	}
	first, err := graph.ParseValue(firstText)
	if err != nil {
		return err
	}
	last, err := graph.ParseValue(lastText)
	if err != nil {
		return err
	}
	if spaced {
		points, err := graph.ParseValue(pointsText)
		n, whole := points.Int()
		if err != nil || !whole || n < 1 {
			return fmt.Errorf("the number of points must be a positive integer, not %q", pointsText)
		}
		c.count, c.arg = n, jobs.Linspace(c.Name, first.Float(), last.Float(), n)
		c.value = func(row int64) graph.Value {
			var point [1]graph.Value
			(&table.Column{Len: n, From: new(graph.Float(first.Float())), To: new(graph.Float(last.Float()))}).Generate(point[:], row)
			return point[0]
		}
		return nil
	}
	if first.IsFloat() || last.IsFloat() {
		return fmt.Errorf("a range of floats needs its number of points, as in %s/100", c.text)
	}
	steps := new(big.Int).Sub(exact(last), exact(first))
	switch {
	case steps.Sign() < 0:
		return fmt.Errorf("the range is empty; write it upwards, as %s..%s", last, first)
	case steps.BitLen() > 62:
		return fmt.Errorf("%s values are too many for one run", steps.Add(steps, big.NewInt(1)))
	}
	c.count, c.arg = steps.Int64()+1, jobs.Range(c.Name, first, last)
	c.value = func(row int64) graph.Value { return table.CountFrom(first, row) }
	return nil
}

func exact(v graph.Value) *big.Int {
	if n, ok := v.Int(); ok {
		return big.NewInt(n)
	}
	return new(big.Int).SetUint64(v.Bits)
}
