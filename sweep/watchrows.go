package sweep

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/sweep/internal/sheet"
)

// A watchedText is a table or a list.
type watchedText struct {
	rest
	now, taken string
}

// readText returns a file's text. Under a Watcher, lines that are added count once they have
// their ends, and any other change once it has settled and its writer has closed the file.
func (w *Watcher) readText(path string) (_ string, err error) {
	if w == nil {
		return sheet.ReadText(path)
	}
	t := w.texts[path]
	if t == nil {
		t = &watchedText{}
		w.texts[path] = t
	}
	if t.check(path) || t.now == "" {
		w.look.Active = w.look.Active || !t.lasted(settleTime)
		if t.now, err = sheet.ReadText(path); err != nil {
			return "", err
		}
	}
	text := t.now
	if !w.last && !t.lasted(patience) {
		text = text[:strings.LastIndexByte(text, '\n')+1]
	}
	added := strings.HasPrefix(text, t.taken)
	if text != t.taken && (added || t.lasted(patience) || w.last || t.lasted(settleTime) && !disk.BeingWritten()[t.versions[0]]) {
		t.taken, w.changed = text, true
	}
	return t.taken, nil
}

// leaveOut lets a Watcher go on without the files that have faults, if each is for jobs of its own. err sums those up.
func (c *column) leaveOut(faults []error, err error) error {
	first := slices.IndexFunc(faults, func(fault error) bool { return fault != nil })
	if c.watcher == nil || err == nil || c.Mode == Set || !slices.Contains(faults, nil) {
		return err
	}
	c.watcher.wait(err)
	for i := first - 1; i >= 0 && c.files != nil; i-- {
		if slices.Contains(c.files.axes[i], 0) { // it has no jobs, and will be dropped
			first--
		}
	}
	if c.beforeGap == nil || first < *c.beforeGap {
		c.beforeGap = &first
	}
	if set := c.files; set != nil {
		set.files, set.shapes, set.axes = sound(set.files, faults), sound(set.shapes, faults), sound(set.axes, faults)
	}
	return nil
}

// sound returns the items that have no fault.
func sound[T any](items []T, faults []error) (kept []T) {
	for i, item := range items {
		if faults[i] == nil {
			kept = append(kept, item)
		}
	}
	return kept
}

// alignRows ends lists that go together where the first of them has a gap or ends, so that no job gets another's file.
func (w *Watcher) alignRows(columns []*column) error {
	each := eachColumns(columns)
	if w == nil || len(each) == 0 || len(each) == 1 && each[0].rows == nil {
		return nil
	}
	rows := each[0].count
	for _, c := range each {
		rows = min(rows, c.rowsBeforeGap())
	}
	if w.look.Waiting == nil {
		w.wait(checkRows(columns))
	}
	if rows == 0 {
		return errors.New("no row has all of its files yet")
	}
	for _, c := range each {
		if err := c.keepRows(rows); err != nil {
			return err
		}
	}
	return nil
}

func (c *column) rowsBeforeGap() int64 {
	switch {
	case c.beforeGap == nil:
		return c.count
	case c.files == nil || *c.beforeGap == 0:
		return int64(*c.beforeGap)
	}
	return c.files.ends[*c.beforeGap-1]
}

// keepRows drops all but the first items.
func (c *column) keepRows(rows int64) error {
	for i := 0; c.rows != nil && i < len(c.rows.carried); i++ {
		c.rows.carried[i].Cells = c.rows.carried[i].Cells[:rows]
	}
	switch {
	case c.count == rows:
		return nil
	case c.chain != nil:
		return fmt.Errorf("%s has %d values, and another list has %d so far", c.Name, c.count, rows)
	case c.files == nil:
		values := make([]graph.Value, rows)
		for row := range rows {
			values[row] = c.value(row)
		}
		c.setValues(values)
		return nil
	}
	set := c.files
	last := set.fileOf(rows - 1)
	set.files, set.shapes, set.axes = set.files[:last+1], set.shapes[:last+1], set.axes[:last+1]
	if extra := int(set.ends[last] - rows); extra > 0 {
		f := set.files[last]
		tooMany := fmt.Errorf("%s has more jobs than the lists that go with it", f)
		if len(set.axes[last]) != 1 {
			return tooMany
		}
		some, err := f.Rows(0, f.Shape[0]-extra)
		if err != nil {
			return tooMany
		}
		set.files[last], set.axes[last] = some, some.Shape[:1]
	}
	c.count = set.count()
	return nil
}
