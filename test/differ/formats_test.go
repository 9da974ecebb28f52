package differ

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/internal/must"
)

// This file reads and writes array files without the product's code. It panics on a file that it cannot read.

func encodeArray(a array, format fileFormat) []byte {
	switch format {
	case binFile:
		return a.data
	case pngFile:
		return encodePNG(a)
	case npzFile:
		var file bytes.Buffer
		archive := zip.NewWriter(&file)
		must.Get(must.Get(archive.Create("only.npy")).Write(encodeArray(a, npyFile)))
		must.Do(archive.Close())
		return file.Bytes()
	case fortranFile:
		return encodeNPY(a.typ.descr, "True", a.shape, transposed(a))
	case bigEndianFile:
		return encodeNPY(strings.Replace(a.typ.descr, "<", ">", 1), "False", a.shape, byteSwapped(a))
	default:
		return encodeNPY(a.typ.descr, "False", a.shape, a.data)
	}
}

func encodeNPY(descr, fortranOrder string, shape []int, data []byte) []byte {
	if descr != recordType.descr {
		descr = "'" + descr + "'"
	}
	axes := mapped(shape, func(size int) string { return strconv.Itoa(size) + "," })
	header := fmt.Sprintf("{'descr': %s, 'fortran_order': %s, 'shape': (%s), }", descr, fortranOrder, strings.Join(axes, " "))
	header += strings.Repeat(" ", 63-(10+len(header))%64) + "\n"
	start := binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header)))
	return slices.Concat(start, []byte(header), data)
}

// transposed returns the data with the first axis varying fastest.
func transposed(a array) []byte {
	data := make([]byte, 0, len(a.data))
	for i := range a.len() {
		at := 0
		for _, size := range a.shape {
			at, i = at*size+i%size, i/size
		}
		data = append(data, a.data[at*a.typ.size:][:a.typ.size]...)
	}
	return data
}

func byteSwapped(a array) []byte {
	data := slices.Clone(a.data)
	for element := range slices.Chunk(data, a.typ.size) {
		slices.Reverse(element)
	}
	return data
}

// encodePNG writes a grey picture.
func encodePNG(a array) []byte {
	bounds := image.Rect(0, 0, a.shape[1], a.shape[0])
	var picture image.Image = &image.Gray{Pix: a.data, Stride: a.shape[1], Rect: bounds}
	if a.typ.size == 2 {
		picture = &image.Gray16{Pix: byteSwapped(a), Stride: 2 * a.shape[1], Rect: bounds}
	}
	var file bytes.Buffer
	must.Do(png.Encode(&file, picture))
	return file.Bytes()
}

func typeOfDescr(descr string) *element {
	if strings.HasPrefix(descr, "[") || descr == "|V16" {
		return recordType
	}
	return numberTypes[slices.IndexFunc(numberTypes, func(t *element) bool { return t.descr == descr })]
}

var npyHeader = regexp.MustCompile(`^\{'descr': '?(.*?)'?, 'fortran_order': False, 'shape': \((.*)\),? ?\} *\n$`)

func decodeNPY(file []byte) array {
	start := 10 + int(binary.LittleEndian.Uint16(file[8:]))
	fields := npyHeader.FindStringSubmatch(string(file[10:start]))
	return array{typeOfDescr(fields[1]), integersIn(fields[2]), file[start:]}
}

func integersIn(text string) []int {
	digits := strings.FieldsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
	return mapped(digits, func(field string) int { return must.Get(strconv.Atoi(field)) })
}

func decodePNG(file []byte) array {
	const depthAt, colorTypeAt = 24, 25
	picture := must.Get(png.Decode(bytes.NewReader(file)))
	channels := map[byte][]int{0: {0}, 4: {0, 3}, 2: {0, 1, 2}, 6: {0, 1, 2, 3}}[file[colorTypeAt]]
	size := picture.Bounds().Size()
	a := array{typ: map[byte]*element{8: ucharType, 16: ushortType}[file[depthAt]], shape: []int{size.Y, size.X}}
	if len(channels) > 1 {
		a.shape = append(a.shape, len(channels))
	}
	for i := range size.Y * size.X {
		pixel := storedColor(picture.At(i%size.X, i/size.X))
		for _, channel := range channels {
			a.data = append(a.data, byte(pixel[channel]), byte(pixel[channel]>>8))[:len(a.data)+a.typ.size]
		}
	}
	return a
}

// storedColor returns red, green, blue and alpha without premultiplying. The low byte of each is an 8-bit picture's value.
func storedColor(c color.Color) [4]uint32 {
	switch c := c.(type) {
	case color.NRGBA:
		return [4]uint32{uint32(c.R), uint32(c.G), uint32(c.B), uint32(c.A)}
	case color.NRGBA64:
		return [4]uint32{uint32(c.R), uint32(c.G), uint32(c.B), uint32(c.A)}
	default:
		r, g, b, a := c.RGBA()
		return [4]uint32{r, g, b, a}
	}
}

// decodeTIFF reads a little-endian TIFF with one plain strip a page, whose first page describes the shape.
func decodeTIFF(file []byte) (a array) {
	const width, height, bits, description, offset, samples, format = 256, 257, 258, 270, 273, 277, 339
	short := func(at int) int { return int(binary.LittleEndian.Uint16(file[at:])) }
	long := func(at int) int { return int(binary.LittleEndian.Uint32(file[at:])) }
	for page := long(4); page != 0; page = long(page + 2 + 12*short(page)) {
		tags := map[int]int{}
		for nth := range short(page) {
			entry := page + 2 + 12*nth
			tag, isShort, count := short(entry), short(entry+2) == 3, long(entry+4)
			switch {
			case tag == description:
				a.shape = integersIn(string(file[long(entry+8):][:count]))
			case isShort && count > 2:
				tags[tag] = short(long(entry + 8))
			case isShort:
				tags[tag] = short(entry + 8)
			default:
				tags[tag] = long(entry + 8)
			}
		}
		kind := map[int]elementKind{1: unsigned, 2: signed, 3: floating}[tags[format]]
		a.typ = filtered(numberTypes, func(t *element) bool { return t.kind == kind && 8*t.size == tags[bits] })[0]
		a.data = append(a.data, file[tags[offset]:][:tags[width]*tags[height]*tags[samples]*a.typ.size]...)
	}
	return a
}
