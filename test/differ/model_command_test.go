package differ

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/must"
)

// A command is the values that a job file is run with.
type command struct {
	columns []*column // by mode, in the order of the constants
	alone   bool
}

// A column is one name's values: numbers, input arrays, or the text of a carried column.
type column struct {
	name     string
	mode     mode
	spelling spelling
	values   []value

	// Of an input's files:
	stored *element // which may need converting
	format fileFormat

	hasFloat *bool // is remembered by the reference, and forgotten by a clone
}

type mode string

const (
	setMode  mode = "set"
	rowsMode mode = "rows"
	eachMode mode = "each"
	gridMode mode = "grid"
)

var modes = []mode{setMode, rowsMode, eachMode, gridMode}

// A spelling is how the values of a sweep are given.
type spelling string

const (
	asList    spelling = "list"
	asRange   spelling = "range"  // of integers, or of evenly spaced floats
	asLines   spelling = "lines"  // @list.txt
	asStack   spelling = "stack"  // one file with an extra axis
	asPattern spelling = "glob"   // a file for each value
	asFolders spelling = "nested" // files of one name, each in its own folder
	asCarried spelling = "carried"
)

type fileFormat string

const (
	npyFile       fileFormat = ".npy"
	fortranFile   fileFormat = ".fortran.npy"
	bigEndianFile fileFormat = ".big.npy"
	npzFile       fileFormat = ".npz"
	binFile       fileFormat = ".bin"
	pngFile       fileFormat = ".png"
	zarrFile      fileFormat = ".zarr"
	// These are for one array, or one stack.
	indexedNPY    fileFormat = ".indexed.npy"
	indexedZarr   fileFormat = ".indexed.zarr"
	joinedFiles   fileFormat = ".joined.zarr" // each has some of its first axis
	earlierOutput fileFormat = ".earlier.npy" // FOLDER:output
)

// A value is a number, a text, or the recipe for an array.
type value struct {
	number number
	text   string
	sizes  map[string]int // the dimensions in the input's shape
	seed   uint64
	flavor flavor
}

// A flavor is the kind of numbers in an input.
type flavor int

const (
	smallNumbers flavor = iota // which fit every type
	anyBits
	edgeNumbers
	closeNumbers // a small spread around a large mean
)

func (c *column) isInput() bool { return c.stored != nil }
func (c *column) isParam() bool { return !c.isInput() && c.givesValues() }

func (c *column) givesValues() bool { return c.spelling != asCarried }

// hasFiles reports whether each value of a sweep is a file.
func (c *column) hasFiles() bool { return c.isInput() && c.mode != setMode && c.spelling != asStack }

func (c *command) swept() []*column {
	return filtered(c.columns, func(c *column) bool { return c.mode != setMode })
}

func (c *command) inMode(m mode) []*column {
	return filtered(c.columns, func(c *column) bool { return c.mode == m })
}

// column returns nil for a name that is given no value.
func (c *command) column(name string) *column {
	if i := slices.IndexFunc(c.columns, func(c *column) bool { return c.name == name }); i >= 0 {
		return c.columns[i]
	}
	return nil
}

// array returns what the file of an input's nth value holds.
func (c *column) array(d *declaration, nth int) array {
	v := c.values[nth]
	dimensions := &scope{scalars: map[string]number{}}
	for name, size := range v.sizes {
		dimensions.scalars[name] = integer(size)
	}
	a := zeros(c.stored, dimensions.sizes(d.shape)...)
	source := rand.NewChaCha8([32]byte{byte(v.seed), byte(v.seed >> 8), byte(v.seed >> 16), byte(v.seed >> 24)})
	if v.flavor == anyBits || a.typ == recordType {
		_, _ = source.Read(a.data) // it cannot fail
		return a
	}
	random := rand.New(source)
	edges := edgesOf(a.typ)
	for i := range a.len() {
		switch {
		case v.flavor == edgeNumbers:
			a.set(i, edges[random.IntN(len(edges))])
		case v.flavor == closeNumbers && a.typ.kind == floating:
			a.set(i, float(1000+random.NormFloat64()))
		default:
			a.set(i, integer(random.IntN(100)))
		}
	}
	return a
}

// edgesOf returns the values of a type that arithmetic is most often wrong about.
func edgesOf(t *element) []number {
	if t.kind != floating {
		least, most := t.limits()
		return []number{{integer: least}, {integer: most}, integer(0), integer(1)}
	}
	limits := map[*element][2]float64{
		halfType:   {0x1p-24, 65504},
		floatType:  {math.SmallestNonzeroFloat32, math.MaxFloat32},
		doubleType: {math.SmallestNonzeroFloat64, math.MaxFloat64},
	}[t]
	tiny, huge := limits[0], limits[1]
	return mapped([]float64{0, math.Copysign(0, -1), 1, -1, 0.1, tiny, -3 * tiny, huge, -huge, math.Inf(1), math.Inf(-1), math.NaN()}, float)
}

// file returns the path of the nth value's file. Numbers are padded, so that every order of names is the same.
func (c *column) file(nth int) string {
	extension := path.Ext(string(c.format))
	switch {
	case !c.hasFiles():
		return c.name + extension
	case c.spelling == asFolders:
		return fmt.Sprintf("%s/d%05d/frame%s", c.name, nth, extension)
	default:
		return fmt.Sprintf("%s/f%05d%s", c.name, nth, extension)
	}
}

// An assignment is one NAME=VALUES of a command line, or the table of --rows.
type assignment struct {
	mode   mode
	text   string
	column *column // nil for the table
}

const jobFileName, tableName = "job.yaml", "rows.csv"

// A workspace is the folder that has a case's files.
type workspace struct {
	dir    string
	prefix string // what paths in the command start with: nothing, or dir
}

func (w workspace) write(name string, data []byte) {
	file := filepath.Join(w.dir, name)
	must.Do(os.MkdirAll(filepath.Dir(file), 0o700))
	must.Do(os.WriteFile(file, data, 0o600))
}

// writeFiles writes the job file, its sources and the command's files, and returns the command.
func (c *testCase) writeFiles(w workspace) (all []assignment) {
	w.write(jobFileName, []byte(c.yaml()))
	if c.program != nil {
		for _, file := range c.program.files() {
			w.write(file, []byte(kernelFile(file)))
		}
	}
	if table := c.inMode(rowsMode); len(table) > 0 {
		w.write(tableName, encodeTable(table))
		all = append(all, assignment{mode: rowsMode, text: w.prefix + tableName})
	}
	for _, col := range c.columns {
		if col.isInput() {
			col.writeArrays(w, c.declaration(col.name))
		}
		if col.mode != rowsMode {
			all = append(all, assignment{col.mode, col.name + "=" + col.spell(w), col})
		}
	}
	return all
}

func (c *column) writeArrays(w workspace, d *declaration) {
	var all []array
	for nth := range c.values {
		all = append(all, c.array(d, nth))
	}
	if c.mode != setMode && c.spelling == asStack {
		all = []array{stack(all)}
	}
	for nth, a := range all {
		switch c.format {
		case zarrFile:
			w.writeZarr(c.file(nth), a, c.values[nth].seed)
		case indexedZarr:
			w.writeZarr(c.file(nth), hidden(a, c.mode != setMode), c.values[nth].seed)
		case indexedNPY:
			w.write(c.file(nth), encodeArray(hidden(a, c.mode != setMode), npyFile))
		case earlierOutput:
			c.writeEarlierRun(w, a)
		case joinedFiles:
			w.writeZarr(c.name+"-9.zarr", a.rows(0, a.shape[0]/2), c.values[nth].seed)
			w.writeZarr(c.name+"-10.zarr", a.rows(a.shape[0]/2, a.shape[0]), c.values[nth].seed+1)
		default:
			w.write(c.file(nth), encodeArray(a, c.format))
		}
	}
}

// cells returns the values as the lines of a list or the cells of a table.
func (c *column) cells(prefix string) (cells []string) {
	for nth, v := range c.values {
		switch {
		case c.isInput():
			cells = append(cells, prefix+c.file(nth))
		case c.isParam():
			cells = append(cells, v.number.String())
		default:
			cells = append(cells, v.text)
		}
	}
	return cells
}

// spell returns what follows the equals sign, and writes any list that this names.
func (c *column) spell(w workspace) string {
	cells := c.cells(w.prefix)
	switch indexed := c.format == indexedNPY || c.format == indexedZarr; {
	case c.format == earlierOutput:
		return w.prefix + c.name + "-out:" + c.name
	case c.format == joinedFiles:
		return w.prefix + c.name + "-*.zarr"
	case indexed && c.mode == setMode:
		return cells[0] + "[::-2]"
	case indexed:
		return cells[0] + "[::-2, *, ...]"
	case c.mode == setMode, c.isInput() && c.spelling == asStack:
		return cells[0]
	case c.spelling == asPattern || c.spelling == asFolders:
		return w.prefix + strings.Replace(c.file(0), "00000", "*", 1)
	case c.spelling == asRange && c.isEvenlySpaced() && c.values[0].number.isFloat():
		return fmt.Sprintf("%s..%s/%d", cells[0], cells[len(cells)-1], len(cells))
	case c.spelling == asRange && c.isEvenlySpaced():
		return cells[0] + ".." + cells[len(cells)-1]
	case c.spelling == asStack:
		w.write(c.name+".npy", encodeArray(numberArray(c.numbers()), npyFile))
		return w.prefix + c.name + ".npy"
	case c.spelling == asLines || len(cells) > 1000:
		w.write(c.name+".txt", []byte(strings.Join(cells, "\n")+"\n"))
		return "@" + w.prefix + c.name + ".txt"
	default:
		return strings.Join(cells, ",")
	}
}

func (c *column) numbers() []number {
	return mapped(c.values, func(v value) number { return v.number })
}

// isEvenlySpaced reports whether integers go up by one, or floats by a quarter. Shrinking may end that.
func (c *column) isEvenlySpaced() bool {
	numbers, step := c.numbers(), 1.0
	if numbers[0].isFloat() {
		step = 0.25
	}
	for i, v := range numbers {
		if v.isFloat() != numbers[0].isFloat() || math.Abs(v.real()) > 1e9 || v.real() != numbers[0].real()+step*float64(i) {
			return false
		}
	}
	return len(numbers) > 1
}

// numberArray holds numbers as doubles if one is a float, and otherwise as longs if they fit.
func numberArray(numbers []number) array {
	t := longType
	switch {
	case slices.ContainsFunc(numbers, number.isFloat):
		t = doubleType
	case slices.ContainsFunc(numbers, func(v number) bool { return !v.integer.IsInt64() }):
		t = ulongType
	}
	a := zeros(t, len(numbers))
	for i, v := range numbers {
		a.set(i, v)
	}
	return a
}

func encodeTable(columns []*column) []byte {
	rows := make([][]string, 1+len(columns[0].values))
	for _, c := range columns {
		for i, cell := range slices.Concat([]string{c.name}, c.cells("")) {
			rows[i] = append(rows[i], cell)
		}
	}
	var text bytes.Buffer
	must.Do(csv.NewWriter(&text).WriteAll(rows))
	return text.Bytes()
}
