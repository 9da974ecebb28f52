package libhdf5

import (
	"errors"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/sharedlib"
)

// A Type is that of a dataset's items, or of a field.
type Type struct {
	Kind      byte // NumPy's, or E for bfloat16
	BigEndian bool
	Size      int     // of all of Shape
	Shape     []int   // where an item is itself an array
	Fields    []Field // of a record, in the order of their offsets
	// Converted means that the file has other bits, which only Read turns into this type.
	Converted bool
}

// A Field is part of a record.
type Field struct {
	Name   string
	Offset int
	Type   Type
}

// The classes of types.
const (
	classInteger  = 0
	classFloat    = 1
	classString   = 3
	classBits     = 4
	classOpaque   = 5
	classCompound = 6
	classEnum     = 8
	classArray    = 10
	classComplex  = 11
)

var (
	errText = chunks.Unsupported("the dataset holds text, references or lists, and an input takes numbers")
	errOdd  = chunks.Unsupported("the dataset holds numbers of a type that cannot be read; save them as one of NumPy's, of at most 64 bits")
)

// chooseType returns the stored type, or else a usual one that has all its values.
func (f *File) chooseType(stored id) (t Type, as id, err error) {
	const narrowest = 1
	if size := c.Size(stored); size < 1 || size > chunks.MaxRecordBytes {
		return t, 0, chunks.Unsupported("its items of %d bytes are past the limit of %d MiB", size, chunks.MaxRecordBytes>>20)
	}
	t, err = f.typeOf(stored)
	if t.Kind == 'S' {
		return t, 0, errText
	}
	switch class := c.Class(stored); {
	case !errors.Is(err, errOdd) || c.Precision(stored) > 64:
		return t, stored, err
	case class == classInteger:
		as = f.hold(c.Native(stored, narrowest))
	case class == classFloat && floatOf(stored).exponent <= 11 && floatOf(stored).mantissa <= 52:
		as = *c.Double
	default:
		return t, 0, err
	}
	t, err = f.typeOf(as)
	t.Converted = true
	return t, as, err
}

// A float says where a type has its bits.
type float struct{ size, signAt, exponentAt, exponent, mantissaAt, mantissa, bias int }

var floatKinds = map[float]byte{
	{2, 15, 10, 5, 0, 10, 15}:    'f',
	{2, 15, 7, 8, 0, 7, 127}:     'E',
	{4, 31, 23, 8, 0, 23, 127}:   'f',
	{8, 63, 52, 11, 0, 52, 1023}: 'f',
}

func floatOf(t id) float {
	f := &float{size: c.Size(t), bias: c.Bias(t)}
	c.FloatFields(t, &f.signAt, &f.exponentAt, &f.exponent, &f.mantissaAt, &f.mantissa)
	return *f
}

func (f *File) typeOf(stored id) (t Type, err error) {
	switch c.Class(stored) {
	case classInteger, classBits, classFloat:
		return numberOf(stored)
	case classString:
		if t.Kind = 'S'; c.IsRagged(stored) != 0 {
			err = errText
		}
	case classOpaque:
		t.Kind = 'V'
	case classCompound:
		t.Kind = 'V'
		t.Fields, err = f.fieldsOf(stored)
	case classEnum:
		t, err = f.typeOf(f.hold(c.Base(stored)))
		if t.Size == 1 && c.Members(stored) == 2 && c.MemberAt(stored, "TRUE") >= 0 { // as h5py writes NumPy's bool
			t.Kind = 'b'
		}
	case classComplex:
		if t, err = f.typeOf(f.hold(c.Base(stored))); t.Kind != 'f' {
			err = errOdd
		}
		t.Kind = 'c'
	case classArray:
		var shape [maxRank]int
		rank := max(0, c.ArrayShape(stored, &shape[0]))
		t, err = f.typeOf(f.hold(c.Base(stored)))
		t.Shape = slices.Concat(shape[:rank], t.Shape)
	default:
		err = errText
	}
	t.Size = c.Size(stored)
	return t, err
}

func numberOf(stored id) (Type, error) {
	const bigEndian, signed, impliedOne = 1, 1, 0
	t := Type{Kind: 'u', Size: c.Size(stored), BigEndian: c.Order(stored) == bigEndian}
	usual := slices.Contains([]int{1, 2, 4, 8}, t.Size) && c.Precision(stored) == 8*t.Size && c.Order(stored) <= bigEndian
	if c.Class(stored) == classFloat {
		t.Kind = floatKinds[floatOf(stored)]
		usual = usual && t.Kind != 0 && c.Norm(stored) == impliedOne
	} else if c.Sign(stored) == signed {
		t.Kind = 'i'
	}
	if !usual {
		return t, errOdd
	}
	return t, nil
}

func (f *File) fieldsOf(record id) (fields []Field, _ error) {
	for i := range uint32(max(0, c.Members(record))) {
		t, err := f.typeOf(f.hold(c.MemberType(record, i)))
		if err != nil {
			return nil, err
		}
		name := c.MemberName(record, i)
		fields = append(fields, Field{sharedlib.String(name), c.MemberOffset(record, i), t})
		c.Free(name)
	}
	slices.SortFunc(fields, func(a, b Field) int { return a.Offset - b.Offset })
	return fields, nil
}
