package arrayfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
)

// parseDescr is parseDtype for text.
func parseDescr(text string) (d chunks.Type, descr string, err error) {
	l, err := parseLiteral(text)
	if err != nil {
		return d, "", err
	}
	return parseDtype(l)
}

// parseDtype reads a header's 'descr'. It also writes it back as little-endian.
func parseDtype(l literal) (d chunks.Type, descr string, err error) {
	if l.isString() {
		return parseScalar(l.text)
	}
	if l.kind != '[' {
		return d, "", errors.New("the element type is neither a name nor a list of fields")
	}
	d.Kind = 'V'
	fields := make([]string, len(l.items))
	for i, field := range l.items {
		fields[i], err = addField(&d, field)
		if err != nil {
			return d, "", err
		}
	}
	d.Fields = "[" + strings.Join(fields, ", ") + "]"
	return d, d.Fields, nil
}

// addField appends (name, type) or (name, type, shape). NumPy lists padding as
// fields without a name, so the sizes add up to the offsets.
func addField(d *chunks.Type, field literal) (descr string, err error) {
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
	size, ok := chunks.Product(shape, inner.Size)
	if !ok || size > int64(chunks.MaxRecordBytes-d.Size) {
		return "", fmt.Errorf("one item is larger than the limit of %d MiB", chunks.MaxRecordBytes>>20)
	}
	if size > 0 && len(inner.Swaps) > 0 {
		d.Swaps = append(d.Swaps, chunks.Swap{Offset: d.Size, Size: inner.Size, Count: int(size) / inner.Size, Inner: inner.Swaps})
	}
	d.Size += int(size)
	return "(" + name.quoted() + ", " + descr + ")", nil
}

func parseScalar(text string) (d chunks.Type, descr string, err error) {
	code := strings.TrimLeft(text, "<>|=")
	if strings.HasPrefix(code, "O") {
		return d, "", errors.New("it holds Python objects; save numbers of one type and shape, as in np.save(path, np.array(x, dtype=np.float32))")
	}
	unknown := func() error { return fmt.Errorf("unknown element type %.20q", text) }
	if len(code) < 2 || !strings.ContainsAny(code[:1], "biufcVSUMm") {
		return d, "", unknown()
	}
	digits, unit, _ := strings.Cut(code[1:], "[") // M8[ns]
	size, err := strconv.ParseUint(digits, 10, 22)
	if err != nil || strings.Trim(unit, "0123456789YMWDhmsunpfa]") != "" {
		return d, "", unknown()
	}
	d = chunks.Type{Kind: code[0], Size: int(size)}
	width := d.Size
	switch d.Kind {
	case 'V', 'S':
		width = 1
	case 'U':
		d.Size, width = 4*d.Size, 4
	case 'c':
		width /= 2
	}
	if width == 0 || d.Size%width != 0 {
		return d, "", unknown()
	}
	if width == 1 {
		return d, "'|" + code + "'", nil
	}
	if text[0] == '>' {
		d.Swaps = []chunks.Swap{{Size: width, Count: d.Size / width}}
	}
	return d, "'<" + code + "'", nil
}

// checkType decides whether the stored type can become the input's.
func (f *File) checkType() error {
	from, in := f.from, f.input
	if in.Type == graph.Record {
		if from.Kind != 'V' {
			return fmt.Errorf("it holds %s, but %s takes records: a NumPy structured array, whose dtype is made with align=True", from, in.Name)
		}
		return nil
	}
	to := chunks.TypeOf(in.Type)
	switch {
	case from.Kind == 'V':
		return fmt.Errorf("it is a structured array, but %s takes %s; declare %[1]s as record, or save one field", in.Name, in.Type)
	case from.Kind == 'c':
		return fmt.Errorf("it holds %s, but %s takes %s; declare %[2]s with a last axis of 2, for the real and imaginary parts", from, in.Name, in.Type)
	case !from.IsNumber():
		return fmt.Errorf("it holds %s, but %s takes %s; convert it with astype(np.%s) and save it again", from, in.Name, in.Type, to)
	case from.Code() == to.Code():
		return nil
	case (in.Type == graph.Unorm8 || in.Type == graph.Unorm16) && (from.Kind == 'f' || from.Size <= 2):
		// The numbers might fit, but white would no longer be 1.0.
		return fmt.Errorf("it holds %s, but %s takes %s, which is %s with %d for 1.0; scale the data, or declare a type that matches it",
			from, in.Name, in.Type, to, 1<<(8*to.Size)-1)
	}
	f.notes = append(f.notes, fmt.Sprintf("%s is converted to %s", from, in.Type))
	return nil
}

// splitComplex makes pairs of complex numbers, which is how kernels take them: as float2 or double2.
func (f *File) splitComplex() {
	if f.from.Kind != 'c' || f.input.Last != 2 {
		return
	}
	f.note("%s is read as pairs of real and imaginary parts", f.from)
	f.array, f.from = f.array.SplitComplex(), f.from.Component()
}

// unchanged reports whether stored elements are the input's own.
func (f *File) unchanged(stored chunks.Type) bool {
	return stored.Swaps == nil && stored.Is(f.input.Type)
}
