package sweep

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
)

// MaxRecorded is the most jobs that Record and Match take.
const MaxRecorded = 10_000_000

// record is enough to tell each job of a sweep from any other.
type record struct {
	Program string
	Jobs    int64
	Columns []recordedColumn // by name
}

type recordedColumn struct {
	Name          string
	Count, Stride int64
	// One of these gives the items.
	Range   string // as it was typed
	Numbers []byte // a kind and eight bytes each
	Files   []byte // a key each, or one for a whole stack
}

const numberSize = 9

// key stands for a job or a file.
type key [16]byte

func keyOf(data []byte) key {
	sum := sha256.Sum256(data)
	return key(sum[:])
}

// Record describes the sweep's program, values and files, for a later sweep's Match.
// A file is known by its absolute path, size and modification time.
func (s *Sweep) Record() ([]byte, error) {
	r, err := s.record()
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	err = gob.NewEncoder(&data).Encode(r)
	return data.Bytes(), err
}

func (s *Sweep) record() (*record, error) {
	if s.Jobs > MaxRecorded {
		return nil, fmt.Errorf("its %d jobs are past the limit of %d", s.Jobs, MaxRecorded)
	}
	r := &record{Program: s.plan.Hash(), Jobs: s.Jobs}
	for _, c := range s.columns {
		own := recordedColumn{Name: c.Name, Count: c.count, Stride: stride(s.columns, c)}
		var err error
		switch {
		case c.files != nil:
			own.Files, err = c.files.keys()
		case c.ranged:
			own.Range = c.text
		default:
			own.Numbers, err = c.numbers()
		}
		if err != nil {
			return nil, err
		}
		r.Columns = append(r.Columns, own)
	}
	slices.SortFunc(r.Columns, func(a, b recordedColumn) int { return cmp.Compare(a.Name, b.Name) })
	return r, nil
}

func (c *column) numbers() ([]byte, error) {
	values, err := c.arg.Values()
	data := make([]byte, 0, numberSize*len(values))
	for _, v := range values {
		data = binary.LittleEndian.AppendUint64(append(data, byte(v.Kind)), v.Bits)
	}
	return data, err
}

func (s *fileSet) keys() ([]byte, error) {
	here, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	var keys, text []byte
	for i, f := range s.files {
		name := f.String()
		if !filepath.IsAbs(name) {
			name = filepath.Join(here, name)
		}
		size, modified := f.Stamp()
		text = fmt.Appendf(text[:0], "%q %d %d %v %t", name, size, modified, s.shapes[i], s.stacked)
		if f.Linked() { // other files may have changed, so it matches nothing
			text = append(text, rand.Text()...)
		}
		own := keyOf(text)
		keys = append(keys, own[:]...)
	}
	return keys, nil
}

// Match gives each job the number of an equal job of a recorded sweep, or -1.
// A record that it cannot read has no equal jobs.
func (s *Sweep) Match(recorded []byte) ([]int64, error) {
	now, err := s.record()
	if err != nil {
		return nil, err
	}
	numbers := map[key]int64{}
	var old record
	if gob.NewDecoder(bytes.NewReader(recorded)).Decode(&old) == nil && old.Program == now.Program && old.expand() {
		old.eachKey(func(job int64, k key) { numbers[k] = job })
	}
	matches := slices.Repeat([]int64{-1}, int(s.Jobs))
	if len(numbers) > 0 && now.expand() {
		now.eachKey(func(job int64, k key) {
			if number, found := numbers[k]; found {
				matches[job] = number
			}
		})
	}
	return matches, nil
}

// expand turns ranges into numbers, and reports whether the record is whole.
func (r *record) expand() bool {
	for i := range r.Columns {
		c := &r.Columns[i]
		if c.Count < 1 || c.Stride < 1 || max(c.Count, r.Jobs) > MaxRecorded {
			return false
		}
		if values := (column{text: c.Range}); c.Range != "" && values.parseRange() == nil && values.count == c.Count {
			c.Numbers, _ = values.numbers() // too few are noticed below
		}
		if files := int64(len(c.Files)); int64(len(c.Numbers)) != c.Count*numberSize && files != c.Count*int64(len(key{})) && files != int64(len(key{})) {
			return false
		}
	}
	return true
}

func (r *record) eachKey(visit func(job int64, k key)) {
	const keySize = int64(len(key{}))
	var text []byte
	for job := range r.Jobs {
		text = text[:0]
		for _, c := range r.Columns {
			text = append(append(text, c.Name...), 0)
			switch item := job / c.Stride % c.Count; {
			case int64(len(c.Numbers)) == c.Count*numberSize:
				text = append(text, c.Numbers[item*numberSize:][:numberSize]...)
			case int64(len(c.Files)) == keySize:
				text = binary.LittleEndian.AppendUint64(append(text, c.Files...), uint64(item))
			default:
				text = binary.LittleEndian.AppendUint64(append(text, c.Files[item*keySize:][:keySize]...), 0)
			}
		}
		visit(job, keyOf(text))
	}
}

// Values returns a function that gives a param's value for each job.
func (s *Sweep) Values(param string) (func(job int64) graph.Value, error) {
	i := slices.IndexFunc(s.columns, func(c *column) bool { return c.Name == param && c.files == nil })
	if i < 0 {
		return nil, fmt.Errorf("no values are given for a param %q", param)
	}
	values, err := s.columns[i].arg.Values()
	repeat := stride(s.columns, s.columns[i])
	return func(job int64) graph.Value { return values[job/repeat%int64(len(values))] }, err
}
