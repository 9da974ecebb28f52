package table

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Origin says where an input's arrays come from. It names jobs and makes their
// keys, and workers do not read it. It is part of the stored format.
type Origin struct {
	// Names are the files as they were typed: one for each array if PerJob, and else one for all, or none.
	Names  Texts `msgpack:"n,omitempty"`
	PerJob bool  `msgpack:"j,omitempty"`
	// Order is where it was typed, among the inputs that are PerJob.
	Order int `msgpack:"o,omitempty"`
	// Within names the array in each file, where the Names do not.
	Within string `msgpack:"w,omitempty"`
	// Stars has the sizes of the starred axes of the one name, which count its arrays.
	Stars []int `msgpack:"s,omitempty"`
	// First and Step, unless Step is 0, say which arrays a slice in the one name takes of its stack.
	First int `msgpack:"b,omitempty"`
	Step  int `msgpack:"p,omitempty"`
	// Labels has a short name for each of the Names, where their stems would not tell them apart.
	Labels Texts `msgpack:"l,omitempty"`
	// Fields is NumPy's description of a record.
	Fields string `msgpack:"f,omitempty"`

	// Targets has each file's real path. It is empty for one that is just its name, from the run's Base.
	Targets Texts `msgpack:"t,omitempty"`
	// Versions has a digest for each file, or for all arrays, that changes whenever their data may have.
	Versions []byte `msgpack:"v,omitempty"`
	// Contents may have a digest of each array's data, by which an update knows it in a file that has grown. It is not stored.
	Contents []byte `msgpack:"-"`
	// OfResults marks the results of an output folder's jobs. Each has a version, which alone tells it from all others.
	OfResults bool `msgpack:"r,omitempty"`
}

// DigestSize is the bytes of each of Origin.Versions.
const DigestSize = 16

// Texts are stored as one value, since a record may have only so many. They need not be UTF-8.
type Texts []string

// MarshalBinary writes each text after its length.
func (t Texts) MarshalBinary() (data []byte, _ error) {
	for _, text := range t {
		data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
	}
	return data, nil
}

// UnmarshalBinary is the inverse of MarshalBinary.
func (t *Texts) UnmarshalBinary(data []byte) error {
	all := string(data) // which the texts share
	for at := 0; at < len(data); {
		size, n := binary.Uvarint(data[at:])
		if n <= 0 || size > uint64(len(data)-at-n) {
			return fmt.Errorf("%w: a list of texts is cut short", records.ErrMalformed)
		}
		*t = append(*t, all[at+n:][:size])
		at += n + int(size)
	}
	return nil
}

// fits reports whether the lists are as long as they must be for a column of so many items.
func (o *Origin) fits(items int64) bool {
	files := 1
	if o.PerJob {
		files = int(items)
	}
	versions := files
	if o.OfResults {
		versions = int(items)
	}
	noneOr := func(length, due int) bool { return length == 0 || length == due }
	named := len(o.Names) == files || len(o.Names) == 0 && !o.PerJob
	starred, _ := chunks.Product(o.Stars, 1)
	return named && (o.Stars == nil || starred == items) && noneOr(len(o.Labels), len(o.Names)) && noneOr(len(o.Targets), len(o.Names)) && noneOr(len(o.Versions), versions*DigestSize)
}

// Name returns what a person calls the array that is one item of the input, or nothing.
func (o *Origin) Name(item int64) string {
	if len(o.Names) == 0 {
		return ""
	}
	name := o.Names[item%int64(len(o.Names))]
	switch {
	case o.Stars != nil:
		return Unstar(name, chunks.Unravel(item, o.Stars))
	case o.Within == "" || o.Within[0] == '[':
		return name + o.Within
	}
	return name + ":" + o.Within
}

// Indices returns a column for each starred axis of an input's stack. A job's item there is its place along that axis.
func (c *Column) Indices() (columns []Column) {
	sizes := c.Origin.Stars
	if sizes == nil {
		sizes = []int{int(c.Len)}
	}
	repeat := c.Repeat * c.Len
	for axis, size := range sizes {
		repeat /= int64(size)
		index := Column{Name: c.Name + "_index", Len: int64(size), Repeat: repeat}
		if len(sizes) > 1 {
			index.Name += "_" + strconv.Itoa(axis)
		}
		columns = append(columns, index)
	}
	return columns
}

// Unstar returns a name that ends in an index, with numbers in place of the index's stars.
func Unstar(name string, numbers []int) string {
	start := strings.LastIndexByte(name, '[') + 1
	index := name[start:]
	for _, n := range numbers {
		index = strings.Replace(index, "*", strconv.Itoa(n), 1)
	}
	return name[:start] + index
}

// IsZero lets a column without an origin be stored without one.
func (o Origin) IsZero() bool { return len(o.Names)+len(o.Fields)+len(o.Versions) == 0 }
