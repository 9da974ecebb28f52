package chunks

import (
	"math/bits"
	"slices"
	"strconv"

	"github.com/clfleet/clfleet/gpu/graph"
)

// MaxRecordBytes bounds one structured item.
const MaxRecordBytes = 16 << 20

// Type is that of the elements in a file. It is part of the stored format.
type Type struct {
	Kind  byte   `msgpack:"k"` // NumPy's: b, i, u, f, c, or V for a record, among others; E is bfloat16
	Size  int    `msgpack:"s"`
	Swaps []Swap `msgpack:"w,omitempty"` // the parts of an item that are big-endian
	// Fields is NumPy's description of a record, with every field little-endian.
	Fields string `msgpack:"-"`
}

// Swap is Count big-endian parts that lie side by side. Each is one number, or a record with swaps of its own.
type Swap struct {
	Offset, Size, Count int
	Inner               []Swap
}

// TypeOf gives NumPy's kind and size for a type other than Record.
func TypeOf(t graph.Type) Type {
	d := Type{Kind: 'u', Size: t.Size()}
	if t.IsFloat() {
		d.Kind = 'f'
	} else if t.IsSigned() {
		d.Kind = 'i'
	}
	return d
}

// BigEndian returns a type of numbers in that byte order.
func (t Type) BigEndian() Type {
	if t.Kind == 'c' {
		t.Swaps = []Swap{{Size: t.Size / 2, Count: 2}}
	} else if t.Size > 1 {
		t.Swaps = []Swap{{Size: t.Size, Count: 1}}
	}
	return t
}

// Component returns the type of a complex number's real part.
func (t Type) Component() Type {
	part := Type{Kind: 'f', Size: t.Size / 2}
	if t.Swaps != nil {
		return part.BigEndian()
	}
	return part
}

// Code is the type as a .npy header spells it, less the byte order: f4.
func (t Type) Code() string { return string(t.Kind) + strconv.Itoa(t.Size) }

// String is NumPy's name for the type.
func (t Type) String() string {
	switch t.Kind {
	case 'b':
		return "bool"
	case 'V':
		return "structured"
	case 'S', 'U':
		return "text"
	case 'M', 'm':
		return "date or time"
	}
	return map[byte]string{'i': "int", 'u': "uint", 'f': "float", 'E': "bfloat", 'c': "complex"}[t.Kind] + strconv.Itoa(8*t.Size)
}

// IsNumber reports whether the elements can be converted.
func (t Type) IsNumber() bool { return casts[t.Code()] != nil }

// Is reports whether the elements are an input's own, but perhaps for their byte order.
func (t Type) Is(input graph.Type) bool {
	own := TypeOf(input)
	return input == graph.Record || own.Kind == t.Kind && own.Size == t.Size
}

func (t Type) valid() bool { return t.Size >= 1 && t.Size <= MaxRecordBytes && fitIn(t.Swaps, t.Size) }

func fitIn(swaps []Swap, size int) bool {
	end := 0
	for _, s := range swaps {
		if s.Offset < end || s.Offset > size || s.Size < 1 || s.Count < 1 || s.Count > (size-s.Offset)/s.Size || !fitIn(s.Inner, s.Size) {
			return false
		}
		end = s.Offset + s.Count*s.Size
	}
	return true
}

// ToLittleEndian turns round, in place, what is big-endian in some elements.
func (t Type) ToLittleEndian(data []byte) {
	switch {
	case t.Swaps == nil:
	case t.Kind != 'V' && t.Size == 2:
		mapEach(view[uint16](data), bits.ReverseBytes16)
	case t.Kind != 'V' && t.Size == 4:
		mapEach(view[uint32](data), bits.ReverseBytes32)
	case t.Kind != 'V' && t.Size == 8:
		mapEach(view[uint64](data), bits.ReverseBytes64)
	default:
		Swap{Size: t.Size, Count: len(data) / t.Size, Inner: t.Swaps}.toLittleEndian(data)
	}
}

func mapEach[T number](numbers []T, f func(T) T) {
	for i, n := range numbers {
		numbers[i] = f(n)
	}
}

func (s Swap) toLittleEndian(data []byte) {
	for i := range s.Count {
		part := data[s.Offset+i*s.Size:][:s.Size]
		if s.Inner == nil {
			slices.Reverse(part)
		}
		for _, inner := range s.Inner {
			inner.toLittleEndian(part)
		}
	}
}
