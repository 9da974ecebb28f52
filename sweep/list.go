package sweep

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/sweep/internal/sheet"
)

// parseLines reads the files or values on the lines of a text file.
func (c *column) parseLines(plan *graph.Plan, path string) error {
	if c.Mode == Set {
		return fmt.Errorf("%s: a list gives a job for each line; use --each %s", c.Assignment, c.Text)
	}
	c.path, c.readsFiles = path, true
	text, err := c.watcher.readText(disk.From(c.base, path))
	if err != nil {
		return inFile(path, err)
	}
	list := sheet.List(text)
	if len(list.Rows) == 0 {
		return inFile(path, errors.New("the list is empty, so there are no jobs"))
	}
	return fillColumns(plan, list, path, "", []*column{c}, []int{0})
}

// fillColumns gives each column the cells at its index in the table at path. Files are found from dir.
func fillColumns(plan *graph.Plan, table *sheet.Table, path, dir string, columns []*column, indexes []int) error {
	var params []*column
	var numeric []int
	var faults []error
	for i, c := range columns {
		if c.Kind != graph.NameInput {
			params, numeric = append(params, c), append(numeric, indexes[i])
			continue
		}
		where := func(row int) string { return path + ": " + table.Where(indexes[i], row) }
		faults = append(faults, c.openListed(plan, table.Columns[indexes[i]].Cells, dir, where))
	}
	values, err := table.Numbers(numeric...)
	if err != nil {
		faults = append(faults, inFile(path, err))
	}
	for i := range values {
		params[i].setValues(values[i])
		faults = append(faults, checkDigits(values[i], func(row int) string { return path + ": " + table.Where(numeric[i], row) }))
	}
	return errors.Join(faults...)
}

func (c *column) openListed(plan *graph.Plan, cells []string, dir string, where func(row int) string) error {
	names := make([]fileName, len(cells))
	for row, cell := range cells {
		if cell == "" {
			return fmt.Errorf("%s: the cell is empty; give it a file", where(row))
		}
		names[row].path, names[row].key = arrayfile.SplitKey(c.base, disk.From(dir, expandHome(cell)))
	}
	c.readsFiles = true
	faults := c.openFiles(plan, names, true)
	c.listed = true
	for row, f := range c.files.files {
		if faults[row] == nil && f.Stars > 0 {
			faults[row] = fmt.Errorf("%s: a row or line is one job, so its index cannot have a star", f)
		}
	}
	return c.leaveOut(faults, sumUp(faults, func(i int) string { return names[i].path }, where))
}

// inFile puts a file's name before each line of an error.
func inFile(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return errors.New(path + ": " + strings.ReplaceAll(err.Error(), "\n", "\n"+path+": "))
}
