package graph

import (
	"fmt"
	"slices"
	"strings"
)

var imageRanks = map[string]int{"image2d": 2, "image3d": 3}

// arrayType reads float[h, w] or image2d(float[h, w]) into a and returns the shape.
func (r *reader) arrayType(a *ArrayInfo) (shape []*Expr) {
	a.Image = imageRanks[r.Token()]
	if a.Image != 0 {
		r.Next()
		r.Expect("(")
	}
	start := r.Offset()
	name := r.Name("an element type, as in float[n]")
	a.Type, _ = ParseType(name)
	if element, width := vectorType(name); width > 0 {
		r.Failf(start, "declare an array of %s as %s[n, %d]", name, element, storedWidth(width))
	} else if !a.Type.Valid() {
		r.Failf(start, "unknown element type %q%s", name, suggestType(name))
	}
	if a.Type != Record || r.Token() == "[" {
		r.Expect("[")
		if r.Token() != "]" {
			shape = r.list("dimensions", 0, maxRank)
		}
		r.Expect("]")
	}
	a.Rank = len(shape)
	switch {
	case a.Type == Record && !a.Input:
		r.Failf(start, "only inputs can hold records; declare a buffer of structs as uchar[n, their size in bytes]")
	case a.Image == 0 && a.Type != a.Type.Stored():
		r.Failf(start, "%s is for images, as in image2d(%s[h, w])", a.Type, a.Type)
	case a.Image == 0:
		return shape
	case a.Type == Record || a.Type.Size() == 8:
		r.Failf(start, "an image cannot hold %s", a.Type)
	case a.Rank != a.Image && a.Rank != a.Image+1:
		r.Failf(start, "an image%dd has %d dimensions, and may have one more for its channels", a.Image, a.Image)
	}
	r.Expect(")")
	return shape
}

var numpyTypes = map[string]Type{
	"int8": Char, "uint8": UChar, "bool": UChar, "int16": Short, "uint16": UShort, "int32": Int32, "uint32": UInt32,
	"int64": Long, "uint64": ULong, "float32": Float32, "float64": Double,
}

func suggestType(name string) string {
	if t, ok := numpyTypes[name]; ok {
		return fmt.Sprintf("; did you mean %q?", t)
	}
	return Suggest(name, slices.Concat(typeNames[1:], []string{"image2d", "image3d"}))
}

var vectorWidths = map[string]int{"2": 2, "3": 3, "4": 4, "8": 8, "16": 16}

// vectorType takes a name such as float4 apart. The width of any other is 0.
func vectorType(name string) (element Type, width int) {
	base := strings.TrimRight(name, "0123456789")
	element, _ = ParseType(base)
	if element < Char || element > Double {
		return 0, 0
	}
	return element, vectorWidths[name[len(base):]]
}

// storedWidth returns the elements that a vector takes in memory.
func storedWidth(width int) int {
	if width == 3 {
		return 4
	}
	return width
}
