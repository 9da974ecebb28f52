// Package sheet reads tables and lists as spreadsheets, pandas and people save them.
package sheet

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxBytes = 1 << 30
	// headerRows is how far down the header is looked for.
	headerRows = 100
)

// Table is the rows under a header, less the empty ones.
type Table struct {
	Columns []Column
	Rows    []int // the number of each row, as a spreadsheet shows it

	separator rune
}

// Column is a header cell and the cells under it, without spaces around them.
type Column struct {
	Name  string
	Cells []string
}

// ReadText returns a file's text, with a line feed at the end of each line.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	tooLarge := fmt.Errorf("it is larger than the limit of %d GiB; give the values as .npy files", maxBytes>>30)
	if info, err := file.Stat(); err == nil && info.Size() > maxBytes {
		return "", tooLarge
	}
	// Without a byte order mark the bytes stay as they are, so the names of files do too.
	var text strings.Builder
	if _, err := io.Copy(&text, io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxBytes+1)); err != nil {
		return "", err
	}
	switch {
	case text.Len() > maxBytes:
		return "", tooLarge
	case strings.ContainsRune(text.String(), 0):
		return "", errors.New("it is not text; save it as CSV in UTF-8")
	}
	return strings.ReplaceAll(strings.ReplaceAll(text.String(), "\r\n", "\n"), "\r", "\n"), nil
}

// List makes a table of one column from the lines of a text.
func List(text string) *Table {
	t := &Table{Columns: make([]Column, 1)}
	row := 0
	for line := range strings.Lines(text) {
		row++
		if cell := strings.TrimSpace(line); cell != "" {
			t.Columns[0].Cells, t.Rows = append(t.Columns[0].Cells, cell), append(t.Rows, row)
		}
	}
	return t
}

// ErrNoHeader means that no row has a name that is wanted.
var ErrNoHeader = errors.New("no header")

// Parse reads a table. Its separator and header are those that give the most wanted names.
func Parse(text string, wanted func(name string) bool) (*Table, error) {
	if !utf8.ValidString(text) {
		row := 1 + slices.IndexFunc(strings.Split(text, "\n"), func(line string) bool { return !utf8.ValidString(line) })
		return nil, fmt.Errorf(`row %d is not UTF-8; save the table as "CSV UTF-8" in Excel, or with the character set UTF-8`, row)
	}
	best := headerFromR(text, wanted)
	// A table of one column ties. The semicolon then leaves decimal commas whole.
	for _, separator := range ";,\t|" {
		h := findHeader(text, separator, wanted)
		if h.matches > best.matches || h.matches == best.matches && len(h.names) > len(best.names) {
			best = h
		}
	}
	if best.matches == 0 {
		return nil, ErrNoHeader
	}
	t := &Table{Columns: make([]Column, len(best.names)), separator: best.separator}
	body := text[best.end:]
	lines := strings.Count(body, "\n") + 1
	for i, name := range best.names {
		t.Columns[i] = Column{name, make([]string, 0, min(lines, len(body)/len(best.names)+1))}
	}
	return t, t.readRows(body, 1+strings.Count(text[:best.end], "\n"))
}

type header struct {
	separator rune
	names     []string
	matches   int
	end       int64 // in the text
}

// numberedByR matches a quoted header, and the number with which R's write.table starts the first row.
var numberedByR = regexp.MustCompile(`^(?:"[^"\n]*"[;,\t| ])*"[^"\n]*"\n"\d+"([;,\t| ]).*`)

// headerFromR returns that of a table whose header has no cell for the numbers of its rows, if it is one.
func headerFromR(text string, wanted func(string) bool) header {
	match := numberedByR.FindStringSubmatch(text)
	if match == nil {
		return header{}
	}
	h := findHeader(match[0], rune(match[1][0]), wanted)
	if h.matches == 0 {
		return header{}
	}
	cells, err := newReader(match[0][h.end:], h.separator).Read()
	if err != nil || len(cells) != len(h.names)+1 || strings.TrimSpace(cells[len(h.names)]) == "" {
		return header{}
	}
	h.names = slices.Insert(h.names, 0, "")
	return h
}

func newReader(text string, separator rune) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = separator, -1, separator != '\t'
	return r
}

func findHeader(text string, separator rune, wanted func(string) bool) (best header) {
	r := newReader(text, separator)
	for range headerRows {
		names, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			continue // a title need not be CSV
		}
		// NumPy's savetxt writes its header as a comment.
		names[0] = strings.TrimPrefix(names[0], "# ")
		found := map[string]bool{}
		for i := range names {
			names[i] = strings.TrimSpace(names[i])
			if wanted(names[i]) {
				found[names[i]] = true
			}
		}
		if len(found) > best.matches {
			best = header{separator, names, len(found), r.InputOffset()}
		}
	}
	return best
}

func (t *Table) readRows(text string, firstRow int) error {
	r := newReader(text, t.separator)
	r.ReuseRecord = true
	width := 0 // of the first row, which may end in separators that the header lacks
	for {
		cells, err := r.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if fault, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf(`row %d: %w; a cell with " in it goes in quotes, with each " doubled`, firstRow+fault.StartLine-1, fault.Err)
		} else if err != nil {
			return err
		}
		filled := 0
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
			if cells[i] != "" {
				filled = i + 1
			}
		}
		if filled == 0 {
			continue
		}
		if width == 0 {
			width = max(len(cells), len(t.Columns))
		}
		line, _ := r.FieldPos(0)
		row := firstRow + line - 1
		if filled > len(t.Columns) || len(cells) > width {
			return fmt.Errorf("row %d has %d cells, and the header has %d; put quotes around a cell with %q in it", row, len(cells), len(t.Columns), t.separator)
		}
		if len(t.Rows)*len(t.Columns) > maxBytes/8 {
			return fmt.Errorf("it has more cells than the limit of %d", maxBytes/8)
		}
		t.Rows = append(t.Rows, row)
		cells = append(cells, make([]string, max(0, len(t.Columns)-len(cells)))...)
		for i := range t.Columns {
			t.Columns[i].Cells = append(t.Columns[i].Cells, cells[i])
		}
	}
}

var totalsLabel = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum|mean|average):?$`)

// CheckTotals refuses a last row that seems to sum up the others.
func (t *Table) CheckTotals() error {
	last := len(t.Rows) - 1
	for _, c := range t.Columns {
		if last > 0 && totalsLabel.MatchString(c.Cells[last]) && !slices.ContainsFunc(c.Cells[:last], totalsLabel.MatchString) {
			return fmt.Errorf("row %d is called %q, so it seems to sum up the others; delete it, or rename it if it is a job", t.Rows[last], c.Cells[last])
		}
	}
	return nil
}

// Where names a cell of a table, or a line of a list.
func (t *Table) Where(column, row int) string {
	if t.separator == 0 {
		return fmt.Sprintf("line %d", t.Rows[row])
	}
	return fmt.Sprintf("row %d, column %s", t.Rows[row], t.Columns[column].Name)
}
