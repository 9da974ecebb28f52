package sheet

import (
	"encoding/csv"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func wanted(name string) bool { return name == "a" || name == "b" }

// read returns the numbers of the columns a and b.
func read(t testing.TB, content string) ([][]graph.Value, error) {
	path := filepath.Join(t.TempDir(), "t.csv")
	must.Succeed(t, os.WriteFile(path, []byte(content), 0o600))
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	table, err := Parse(text, wanted)
	if err != nil {
		return nil, err
	}
	var columns []int
	for i, c := range table.Columns {
		if len(c.Cells) != len(table.Rows) {
			t.Fatalf("a column has %d cells in %d rows", len(c.Cells), len(table.Rows))
		}
		if wanted(c.Name) {
			columns = append(columns, i)
		}
	}
	return table.Numbers(columns...)
}

func TestTablesAsTheyAreSaved(t *testing.T) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("a\tb\r\n0.5\t1\r\n-1.125\t0\r\n")
	for name, content := range map[string]string{
		"clean":           "a,b\n0.5,1\n-1.125,0\n",
		"Excel":           "\ufeffa,b\r\n0.5,1\r\n-1.125,0\r\n,\r\n,\r\n",
		"Excel in German": "sep=;\r\na;b\r\n0,5;1\r\n-1,125;0\r\n",
		"Unicode text":    wide,
		"old Mac":         "a,b\r0.5,1\r-1.125,0",
		"quoted commas":   "\"a\",\"b\"\n\"0,5\",\"1\"\n\"-1,125\",\"0\"\n",
		"title":           "The 5\" plate; a, b and more\n\na,0.25\n,,\na,b,\n0.5,1,\n\n-1.125,0,\n",
		"index":           ",a,b\n0,0.5,True\n1,-1.125,False\n",
		"R with commas":   `"a","b"` + "\n" + `"1",0.5,1` + "\n" + `"2",-1.125,0`,
		"R with spaces":   `"name" "a" "b"` + "\n" + `"7" "x y" 0.5 TRUE` + "\n" + `"9" "z" -1.125 FALSE`,
		"R's write.csv":   `"","a","b"` + "\n" + `"1",0.5,1` + "\n" + `"2",-1.125,0`,
		"savetxt":         "# a,b\n5.000e-01,1\n-1.125e+00,0\n",
		"by hand":         " a , b \n .5, \"1\"\n −1.125\u00a0, 0\n",
		"bars":            "a|b\n0.5|1\n-1.125|0\n",
		"wrapped cells":   "a,\"long\nnote\",b,more\n0.5,\"x,\ny\",1\n-1.125,,0,z\n",
		"separators last": "a,b\n0.5,1,,\n-1.125,0,,\n",
	} {
		if got, err := read(t, content); err != nil || fmt.Sprint(got) != "[[0.5 -1.125] [1 0]]" {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
	if got, err := read(t, "a\n0,5\n1,125\n"); err != nil || fmt.Sprint(got) != "[[0.5 1.125]]" {
		t.Errorf("one column with decimal commas: got %v, %v", got, err)
	}
}

func TestDoubtsNameTheCell(t *testing.T) {
	for content, want := range map[string]string{
		"name,a\nx,1\n5 \xb5M,2\n":      `row 3 is not UTF-8; save the table as "CSV UTF-8"`,
		`"name","a"` + "\n" + `"x",1,5`: "row 2 has 3 cells",
		"t\n\na;b\n1;2\n1,500;3\n":      "row 5, column a: 1,500 could be a fraction, or have a thousands separator; write 1,5000 or 1500",
		"a;b\n0,5;1.500\n":              "row 2, column b: 1.500 could be",
		"a;b\n2;1.500\n":                "row 2, column b: 1.500 could be",
		"a,b\n0.5,\"1,500\"\n":          "row 2, column b: 1,500 could be",
		"a;b\n1.234,5;1\n":              "row 2, column a: 1.234,5 has a thousands separator",
		"a,b\n1 234,1\n":                "row 2, column a: 1 234 has a thousands separator",
		"a,b\n1,2\n3\n":                 "row 3, column b: the cell is empty",
		"a,b\n1,50%\n":                  `row 2, column b: "50%" is not a number`,
		"a,b\n0,5,2\n":                  "row 2 has 3 cells, and the header has 2",
		"a,b,note\n1,2,\n0,5,2,\n":      "row 3 has 4 cells",
		"a,note\n1,\"open\n2,shut\n":    "row 2: extraneous or missing",
		"x,y\n1,2\n":                    "no header",
		"a\x00,\x00":                    "not text",
	} {
		if _, err := read(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

// A table in any dialect gives its own numbers, or is refused as ambiguous.
func TestNoDialectChangesANumber(t *testing.T) {
	number := rapid.OneOf(rapid.Float64(), rapid.Map(rapid.IntRange(-9999, 9999), func(n int) float64 { return float64(n) / 1000 }))
	rapid.Check(t, func(r *rapid.T) {
		var text strings.Builder
		w := csv.NewWriter(&text)
		w.Comma, w.UseCRLF = rapid.SampledFrom([]rune(",;\t|")).Draw(r, "separator"), rapid.Bool().Draw(r, "CRLF")
		mark := rapid.SampledFrom([]string{".", ","}).Draw(r, "mark")
		want := rapid.SliceOfN(number, 1, 6).Draw(r, "numbers")
		records := append(rapid.SliceOfN(rapid.SampledFrom([][]string{{"A title, of sorts"}, {"", ""}}), 0, 3).Draw(r, "above"), []string{"note", "a"})
		for _, x := range want {
			note := rapid.StringOf(rapid.SampledFrom([]rune("x \",;\t|\n"))).Draw(r, "note")
			records = append(records, []string{note, strings.Replace(strconv.FormatFloat(x, 'g', -1, 64), ".", mark, 1)})
		}
		_ = w.WriteAll(records) // to memory
		got, err := read(t, text.String())
		if err != nil && strings.Contains(err.Error(), "could be a fraction") && (mark == "," || w.Comma == ';') {
			return
		}
		if err != nil || !slices.EqualFunc(got[0], want, func(v graph.Value, x float64) bool { return v.Float() == x || math.IsNaN(x) }) {
			r.Fatalf("%q gives %v, %v", text.String(), got, err)
		}
	})
}

func FuzzTable(f *testing.F) {
	for _, seed := range []string{"a,b\n1,2\n", "t\n;a;b\r\n0;0,5;\"1,250\"\r\n", "\xff\xfea\x00\n\x001\x00", "# a\tb\n−1\ttrue"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		columns, _ := read(t, content)
		if slices.ContainsFunc(slices.Concat(columns...), func(v graph.Value) bool { return !v.Valid() }) {
			t.Errorf("got %v", columns)
		}
	})
}

func BenchmarkMillionRows(b *testing.B) {
	var text strings.Builder
	text.WriteString("name,a,b\n")
	for i := range 1_000_000 {
		fmt.Fprintf(&text, "sample %d,%v,%d\n", i, math.Sqrt(float64(i)), i)
	}
	for b.Loop() {
		if _, err := read(b, text.String()); err != nil {
			b.Fatal(err)
		}
	}
}
