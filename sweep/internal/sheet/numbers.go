package sheet

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
)

// marks is what the cells of some columns show of one sign: the point or the comma.
type marks struct {
	proven bool  // some cell has it where only a decimal mark can be, as in 0,5
	doubt  *cell // the first that has it where it could also part thousands, as in 1,500
}

type cell struct{ column, row int }

// Numbers reads some columns as numbers, with a decimal point or a decimal comma.
// It refuses a cell such as 1,500 unless the other cells show what it means.
func (t *Table) Numbers(columns ...int) ([][]graph.Value, error) {
	values, faults := make([][]graph.Value, len(columns)), make([]error, len(columns))
	var point, comma marks
	for i, column := range columns {
		values[i], faults[i] = t.readNumbers(column, &point, &comma)
	}
	// Where the comma is the decimal mark, spreadsheets part cells with semicolons.
	semicolons := t.separator == ';' && len(t.Columns) > 1
	switch err := errors.Join(faults...); {
	case err != nil:
		return nil, err
	case comma.doubt != nil && (!comma.proven || point.proven):
		return nil, t.ambiguous(*comma.doubt, ",")
	case point.doubt != nil && (comma.proven || semicolons && !point.proven):
		return nil, t.ambiguous(*point.doubt, ".")
	}
	return values, nil
}

func (t *Table) ambiguous(c cell, mark string) error {
	text := t.Columns[c.column].Cells[c.row]
	return fmt.Errorf("%s: %s could be a fraction, or have a thousands separator; write %[2]s0 or %s",
		t.Where(c.column, c.row), text, strings.Replace(text, mark, "", 1))
}

// readNumbers reads one column, and adds what it shows to the marks.
func (t *Table) readNumbers(column int, point, comma *marks) ([]graph.Value, error) {
	cells := t.Columns[column].Cells
	values := make([]graph.Value, len(cells))
	for row, text := range cells {
		seen, at := point, strings.IndexByte(text, '.')
		if i := strings.IndexByte(text, ','); i >= 0 {
			seen, at = comma, i
			text = text[:i] + "." + text[i+1:]
		}
		var err error
		values[row], err = graph.ParseValue(text)
		if err != nil {
			values[row], err = respelled(cells[row], text)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", t.Where(column, row), err)
		case at < 0:
		case !couldPartThousands(text, at):
			seen.proven = true
		case seen.doubt == nil:
			seen.doubt = &cell{column, row}
		}
	}
	return values, nil
}

// couldPartThousands reports whether one to three digits, not led by 0, come before a mark, and three after it.
func couldPartThousands(text string, mark int) bool {
	if len(text)-mark-1 != 3 {
		return false
	}
	before, after := strings.TrimLeft(text[:mark], "+-−"), text[mark+1:]
	return len(before) >= 1 && len(before) <= 3 && before[0] != '0' && strings.Trim(before+after, "0123456789") == ""
}

var grouped = regexp.MustCompile(`^[-+]?\d{1,3}([.,'’ \x{a0}\x{202f}]\d{3})+([.,]\d*)?$`)

// respelled reads a cell that is not a number as C writes one, or says why it is none.
func respelled(cell, withPoint string) (graph.Value, error) {
	switch {
	case strings.EqualFold(cell, "true"):
		return graph.Int(1), nil
	case strings.EqualFold(cell, "false"):
		return graph.Int(0), nil
	case cell == "":
		return graph.Value{}, errors.New("the cell is empty; give it a number, or nan")
	case grouped.MatchString(cell):
		return graph.Value{}, fmt.Errorf("%s has a thousands separator; save the numbers without one", cell)
	}
	v, err := graph.ParseValue(strings.ReplaceAll(withPoint, "−", "-"))
	if err != nil {
		return v, fmt.Errorf("%.40q is not a number that a param can hold", cell)
	}
	return v, nil
}
