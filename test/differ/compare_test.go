package differ

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// results is what a route gives for a case, or what it should give.
type results struct {
	ending   ending
	message  string // what the product said, for a person
	failures map[int]string
	items    map[string]item
}

type ending string

const (
	succeeded ending = "success"
	failed    ending = "failed jobs or outputs"
	refused   ending = "a refusal"
	crashed   ending = "a crash or hang"
)

// An item is an array, or a table with its header.
type item struct {
	array array
	rows  [][]string
}

// A difference is the first way in which the product is not like the reference.
type difference struct {
	kind   string // which shrinking keeps
	detail string
}

func differs(kind, format string, args ...any) *difference {
	return &difference{kind, fmt.Sprintf(format, args...)}
}

func (a *answer) overflows() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(a.reduced)), func(r reduced) bool { return r.overflows })
}

func (a *answer) ending() ending {
	switch {
	case a.refusal != "":
		return refused
	case len(a.failures()) > 0 || a.overflows():
		return failed
	default:
		return succeeded
	}
}

// compare returns nil if the product agrees with the reference.
func (a *answer) compare(got results) *difference {
	want := results{ending: a.ending()}
	switch {
	case got.ending == refused && a.mayRefuse:
		want.ending = refused
	case a.refusal == "":
		want = a.route.expect(a)
	}
	if got.ending != want.ending {
		kind := fmt.Sprintf("%s in place of %s", got.ending, want.ending)
		if got.ending == crashed {
			kind = string(crashed)
		}
		return differs(kind, "the reference has %q and the failures %.200s, and the product said:\n%.3000s", a.refusal, fmt.Sprint(want.failures), got.message)
	}
	if !maps.Equal(got.failures, want.failures) {
		return differs("other failures", "got %.300s, want %.300s\n%.1000s", fmt.Sprint(got.failures), fmt.Sprint(want.failures), got.message)
	}
	names, wanted := slices.Sorted(maps.Keys(got.items)), slices.Sorted(maps.Keys(want.items))
	if !slices.Equal(names, wanted) {
		return differs("other outputs", "got %.500s, want %.500s\n%.1000s", fmt.Sprint(names), fmt.Sprint(wanted), got.message)
	}
	for _, name := range names {
		compare := compareArrays
		if want.items[name].rows != nil {
			compare = compareTables
		}
		if d := compare(got.items[name], want.items[name]); d != nil {
			return differs(d.kind, "%s: %s", name, d.detail)
		}
	}
	return nil
}

// compareArrays wants the same bits, except that any NaN equals any other.
func compareArrays(gotItem, wantItem item) *difference {
	got, want := gotItem.array, wantItem.array
	if got.typ == nil { // a .bin has only bytes
		got.typ, got.shape = want.typ, want.shape
	}
	if got.typ.descr != want.typ.descr || !slices.Equal(got.shape, want.shape) || len(got.data) != len(want.data) {
		return differs("another type or shape", "got %s%v in %d bytes, want %s%v", got.typ.name, got.shape, len(got.data), want.typ.name, want.shape)
	}
	if bytes.Equal(got.data, want.data) {
		return nil
	}
	size := want.typ.size
	for i := range want.len() {
		x, y := got.data[i*size:][:size], want.data[i*size:][:size]
		switch {
		case bytes.Equal(x, y):
		case want.typ == recordType:
			return differs("a wrong number", "record %d is %x, want %x", i, x, y)
		case !got.get(i).isNaN() || !want.get(i).isNaN():
			return differs("a wrong number", "element %d of %v is %s, want %s", i, want.shape, got.get(i), want.get(i))
		}
	}
	return nil
}

func compareTables(got, want item) *difference {
	if len(got.rows) != len(want.rows) {
		return differs("another number of rows", "got %d lines, want %d", len(got.rows), len(want.rows))
	}
	for line, row := range want.rows {
		if !slices.EqualFunc(got.rows[line], row, sameCell) {
			return differs("a wrong row", "line %d is\n%.1000s, want\n%.1000s", line+1, fmt.Sprintf("%q", got.rows[line]), fmt.Sprintf("%q", row))
		}
	}
	return nil
}

// sameCell lets the digits of a float be laid out in any way that does not look like an integer.
func sameCell(got, want string) bool {
	canonical := func(text string) string {
		x, err := strconv.ParseFloat(text, 64)
		if err != nil || strings.Trim(text, "-0123456789") == "" {
			return text
		}
		return float(x).String()
	}
	return got == want || canonical(got) == canonical(want)
}
