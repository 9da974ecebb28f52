package sweep

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep/internal/sheet"
)

// Array is an array that a program holds, in any of NumPy's numeric or structured types.
type Array = arrayfile.Held

// Items are what an Array's Read returns.
type Items = arrayfile.Items

// Held is the values of a name, from a program and not from a command line. One of its kinds is set.
type Held struct {
	Name   string
	Array  *Array   // stands for a .npy file; a param's one value has no axes
	Arrays []Array  // stand for a pattern's files
	Cells  []string // stand for the lines of a list
	Text   string   // is what would follow the equals sign

	// Origin is set for an Array that Snapshot has read.
	Origin *jobs.Origin
}

func (p *parser) addHeld(a Assignment) {
	for _, h := range a.Held {
		c := &column{Assignment: Assignment{Mode: a.Mode, Text: h.Name}, base: p.base, watcher: p.watcher}
		if p.claim(h.Name, c.Assignment) {
			p.check(c, c.hold(p.plan, h))
		}
	}
}

func (c *column) hold(plan *graph.Plan, h Held) (err error) {
	if h.Array == nil && h.Arrays == nil && h.Cells == nil {
		c.Text, c.text = h.Name+"="+h.Text, h.Text
		return c.parse(plan, h.Name)
	}
	c.Text = h.Name
	c.NameInfo, err = plan.Lookup(h.Name)
	switch {
	case err != nil:
		return err
	case h.Array == nil && c.Mode == Set:
		return fmt.Errorf("%s takes one value here, not a list", c.Name)
	case c.Kind != graph.NameInput:
		return c.holdNumbers(h)
	case h.Cells != nil:
		return c.openListed(plan, h.Cells, "", c.item)
	case h.Array != nil:
		err := c.holdArrays(plan, []Array{*h.Array}, c.Mode != Set)
		c.files.snapshot = h.Origin
		return err
	}
	return c.holdArrays(plan, h.Arrays, false)
}

func (c *column) item(row int) string { return fmt.Sprintf("%s[%d]", c.Name, row) }

func (c *column) holdNumbers(h Held) error {
	if h.Arrays != nil || c.Mode == Set && len(h.Array.Shape) > 0 {
		return fmt.Errorf("%s takes a number, not an array", c.Name)
	}
	values, err := h.numbers()
	if err != nil {
		return err
	}
	if len(values) == 0 {
		return fmt.Errorf("%s: it is empty, so there are no jobs", c.Name)
	}
	c.setValues(values)
	return checkDigits(values, c.item)
}

func (h Held) numbers() (values []graph.Value, err error) {
	if h.Array != nil {
		a := *h.Array
		if len(a.Shape) == 0 {
			a.Shape = []int{1}
		}
		return arrayfile.HeldValues(h.Name, a)
	}
	for row, cell := range h.Cells {
		v, err := graph.ParseValue(cell)
		if err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", h.Name, row, err)
		}
		values = append(values, v)
	}
	return values, nil
}

func (c *column) holdArrays(plan *graph.Plan, arrays []Array, stacked bool) error {
	c.files = newFileSet(len(arrays))
	c.files.stacked = stacked
	name := c.item
	if stacked || c.Mode == Set {
		name = func(int) string { return c.Name }
	}
	faults := make([]error, len(arrays))
	for i, a := range arrays {
		if len(arrays) > 1 { // the arrays of a list are all read alike
			a.File = ""
		}
		c.files.files[i], faults[i] = arrayfile.Hold(name(i), a, c.input(plan))
		if faults[i] == nil {
			faults[i] = c.setShape(plan, i, c.files.files[i].Shape)
		}
	}
	return sumUp(faults, func(i int) string { return name(i) + ":" }, nil)
}

// hold is parse for a table that a program holds.
func (r *rows) hold(plan *graph.Plan, a Assignment) (*rows, error) {
	r.path = a.Text
	names, table := settable(plan), &sheet.Table{}
	for _, h := range a.Held {
		own := sheet.Column{Name: strings.TrimSpace(h.Name)}
		if len(namesFor(own.Name, names)) == 0 {
			var err error
			own.Cells, err = h.texts()
			if err != nil {
				return nil, r.fail(fmt.Errorf("the column %s has no name of the job file (%s), and cannot be carried into tables", h.Name, strings.Join(names, ", ")))
			}
		}
		table.Columns = append(table.Columns, own)
	}
	indexes, err := r.sortColumns(plan, table, names)
	if err != nil {
		return nil, r.fail(err)
	}
	if len(r.columns) == 0 {
		return nil, r.fail(fmt.Errorf("no column has a name of the job file (%s)", strings.Join(names, ", ")))
	}
	faults := make([]error, len(r.columns))
	for i, c := range r.columns {
		h := a.Held[indexes[i]]
		h.Name = c.Name
		faults[i] = c.hold(plan, h)
	}
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	countArrays(r.columns)
	for _, carried := range r.carried {
		if first := r.columns[0]; first.beforeGap == nil && int64(len(carried.Cells)) != first.count {
			return nil, r.fail(fmt.Errorf("the columns must be equally long, but %s has %d and %s has %d", first.Name, first.count, carried.Name, len(carried.Cells)))
		}
	}
	return r, nil
}

// texts returns the cells of a column that is carried.
func (h Held) texts() ([]string, error) {
	if h.Array == nil && h.Cells == nil {
		return nil, errors.ErrUnsupported
	}
	if h.Array == nil {
		return h.Cells, nil
	}
	values, err := h.numbers()
	cells := make([]string, len(values))
	for i, v := range values {
		cells[i] = v.String()
	}
	return cells, err
}

// heldArray is the one array that a program has given for an input. It is a jobs.BatchSource.
type heldArray struct{ *fileSet }

func (s *fileSet) source() jobs.Source {
	if len(s.files) == 1 && s.files[0].IsHeld() {
		return heldArray{s}
	}
	return s
}

func (h heldArray) Batch(first, count int64) (data []byte, release func(), err error) {
	if !h.stacked {
		first, count = 0, h.files[0].Items()
	}
	return h.files[0].ReadItems(first, count)
}

func (h heldArray) RoundUp(count int64) int64 { return h.files[0].WholeChunks(count) }

// Parts gives each job's array by itself if it is large, so that a transient run can leave it in a jobs.Memory.
func (h heldArray) Parts() (parts []jobs.Part) {
	like, _ := h.Describe(0)
	data, ok := h.files[0].InMemory()
	if !ok || like.Size() < threshold.OwnItemBytes {
		return h.pulledParts(like.Size())
	}
	for item := range slices.Chunk(data, int(like.Size())) {
		parts = append(parts, jobs.Part{Size: like.Size(), Bytes: item})
	}
	return parts
}

// pulledParts cuts a stack, so that a run of some of its jobs does not read the arrays of all.
func (h heldArray) pulledParts(itemBytes int64) (parts []jobs.Part) {
	if !h.stacked {
		return h.fileSet.Parts()
	}
	step := h.RoundUp(max(threshold.PullBytes/max(itemBytes, 1), 1))
	for first := int64(0); first < h.Len(); first += step {
		count := min(step, h.Len()-first)
		parts = append(parts, jobs.Part{Size: count * itemBytes, Data: heldItems{h, first, count}})
	}
	return parts
}

type heldItems struct {
	of           heldArray
	first, count int64
}

func (h heldItems) WriteTo(w io.Writer) (int64, error) {
	data, release, err := h.of.Batch(h.first, h.count)
	if err != nil {
		return 0, err
	}
	defer release()
	return bytes.NewReader(data).WriteTo(w)
}

// Snapshot reads the values of a sweep without Each, Grid or Rows. What it returns
// needs no file and no Read, and nothing more has to be converted.
func (s *Sweep) Snapshot() ([]Held, error) {
	all := make([]Held, len(s.columns))
	for i, c := range s.columns {
		if c.files == nil {
			all[i] = Held{Name: c.Name, Text: c.value(0).String()}
			continue
		}
		like, _ := c.files.Describe(0)
		data := bytes.NewBuffer(make([]byte, 0, like.Size()))
		if _, err := c.files.WriteTo(data); err != nil {
			return nil, err
		}
		all[i] = Held{Name: c.Name, Array: &Array{Descr: arrayfile.Descr(like, c.files.fields()), Shape: like.Shape, Data: data.Bytes()}}
		origin, err := c.origin(s.Spec.Base)
		if err != nil {
			return nil, err
		}
		for nth, name := range origin.Names { // a later sweep may have another Base
			origin.Targets[nth] = cmp.Or(origin.Targets[nth], filepath.Clean(disk.From(s.Spec.Base, name)))
		}
		all[i].Origin = &origin
	}
	return all, nil
}
