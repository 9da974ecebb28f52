package arrayfile

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
)

// dtype is the type of the elements in a file.
type dtype struct {
	kind   byte // NumPy's: b, i, u, f, c, or V for a record, among others
	size   int
	swaps  []swap // the parts of an item that are big-endian
	fields string // a record's description, with every field little-endian
}

// swap is count big-endian parts that lie side by side. Each is one number,
// or a record with swaps of its own.
type swap struct {
	offset, size, count int
	inner               []swap
}

// dtypeOf gives NumPy's kind and size for a type other than Record.
func dtypeOf(t graph.Type) dtype {
	d := dtype{kind: 'u', size: t.Size()}
	if t.IsFloat() {
		d.kind = 'f'
	} else if t.IsSigned() {
		d.kind = 'i'
	}
	return d
}

// code is the type as a header spells it, less the byte order: f4.
func (d dtype) code() string { return string(d.kind) + strconv.Itoa(d.size) }

// String is NumPy's name for the type.
func (d dtype) String() string {
	switch d.kind {
	case 'b':
		return "bool"
	case 'V':
		return "structured"
	case 'S', 'U':
		return "text"
	case 'M', 'm':
		return "date or time"
	}
	return map[byte]string{'i': "int", 'u': "uint", 'f': "float", 'c': "complex"}[d.kind] + strconv.Itoa(8*d.size)
}

// parseDtype reads a header's 'descr'. It also writes it back as little-endian.
func parseDtype(l literal) (d dtype, descr string, err error) {
	if l.isString() {
		return parseScalar(l.text)
	}
	if l.kind != '[' {
		return d, "", errors.New("the element type is neither a name nor a list of fields")
	}
	d.kind = 'V'
	fields := make([]string, len(l.items))
	for i, field := range l.items {
		fields[i], err = d.addField(field)
		if err != nil {
			return d, "", err
		}
	}
	d.fields = "[" + strings.Join(fields, ", ") + "]"
	return d, d.fields, nil
}

// addField appends (name, type) or (name, type, shape). NumPy lists padding as
// fields without a name, so the sizes add up to the offsets.
func (d *dtype) addField(field literal) (descr string, err error) {
	if n := len(field.items); field.kind != '(' || n < 2 || n > 3 {
		return "", errors.New("a field must be (name, type) or (name, type, shape)")
	}
	name := field.items[0]
	if name.kind == '(' && len(name.items) == 2 { // (title, name)
		name = name.items[1]
	}
	if !name.isString() {
		return "", errors.New("a field has no name")
	}
	inner, descr, err := parseDtype(field.items[1])
	if err != nil {
		return "", err
	}
	var shape []int
	if len(field.items) == 3 {
		shape, err = field.items[2].shape()
		if err != nil {
			return "", err
		}
		descr += ", " + tuple(shape)
	}
	size, ok := product(shape, inner.size)
	if !ok || size > int64(maxRecordBytes-d.size) {
		return "", fmt.Errorf("one item is larger than the limit of %d MiB", maxRecordBytes>>20)
	}
	if size > 0 && len(inner.swaps) > 0 {
		d.swaps = append(d.swaps, swap{d.size, inner.size, int(size) / inner.size, inner.swaps})
	}
	d.size += int(size)
	return "(" + name.quoted() + ", " + descr + ")", nil
}

func parseScalar(text string) (d dtype, descr string, err error) {
	code := strings.TrimLeft(text, "<>|=")
	if strings.HasPrefix(code, "O") {
		return d, "", errors.New("it holds Python objects; save numbers of one type and shape, as in np.save(path, np.array(x, dtype=np.float32))")
	}
	unknown := fmt.Errorf("unknown element type %.20q", text)
	if len(code) < 2 || !strings.ContainsAny(code[:1], "biufcVSUMm") {
		return d, "", unknown
	}
	digits, unit, _ := strings.Cut(code[1:], "[") // M8[ns]
	size, err := strconv.ParseUint(digits, 10, 22)
	if err != nil || strings.Trim(unit, "0123456789YMWDhmsunpfa]") != "" {
		return d, "", unknown
	}
	d = dtype{kind: code[0], size: int(size)}
	width := d.size
	switch d.kind {
	case 'V', 'S':
		width = 1
	case 'U':
		d.size, width = 4*d.size, 4
	case 'c':
		width /= 2
	}
	if width == 0 || d.size%width != 0 {
		return d, "", unknown
	}
	if width == 1 {
		return d, "'|" + code + "'", nil
	}
	if text[0] == '>' {
		d.swaps = []swap{{size: width, count: d.size / width}}
	}
	return d, "'<" + code + "'", nil
}

// toLittleEndian turns round, in place, the parts of data that s describes.
func (s swap) toLittleEndian(data []byte) {
	for i := range s.count {
		part := data[s.offset+i*s.size:][:s.size]
		if s.inner == nil {
			slices.Reverse(part)
		}
		for _, inner := range s.inner {
			inner.toLittleEndian(part)
		}
	}
}
