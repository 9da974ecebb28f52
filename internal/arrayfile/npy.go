package arrayfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/charmap"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
)

const npyMagic = "\x93NUMPY"

func readNPY(f *File, file *os.File) error {
	size := f.file.Version.Size
	h, err := readArray(file, size)
	if err != nil {
		return err
	}
	f.from, f.array = h.from, h.arrange(chunks.Raw(f.name(), &f.file, h.offset, h.stored, h.from))
	return nil
}

func readRaw(f *File, _ *os.File) error {
	if f.input.Type == graph.Record {
		return errors.New("a raw file does not say how large a record is; declare the input as uchar, which any struct pointer takes")
	}
	f.from = chunks.TypeOf(f.input.Type)
	size := f.file.Version.Size
	if size%int64(f.from.Size) != 0 {
		return fmt.Errorf("its %d bytes are not a whole number of %d-byte %s elements", size, f.from.Size, f.input.Type)
	}
	f.array = chunks.Whole(chunks.Raw(f.name(), &f.file, 0, []int{int(size) / f.from.Size}, f.from))
	return nil
}

// npyHeader says where the elements are in the bytes of a .npy file.
type npyHeader struct {
	offset int64
	from   chunks.Type
	// stored is the shape in C order. In Fortran order, the array has those axes the other way round.
	stored  []int
	fortran bool
}

// arrange returns the array of a grid that has the stored shape.
func (h npyHeader) arrange(g *chunks.Grid) chunks.Array {
	if !h.fortran {
		return chunks.Whole(g)
	}
	return chunks.Whole(g).Present(reversed(chunks.Axes(len(h.stored))))
}

func reversed(s []int) []int {
	s = slices.Clone(s)
	slices.Reverse(s)
	return s
}

// readArray reads a .npy header from r, which has size bytes.
func readArray(r io.Reader, size int64) (npyHeader, error) {
	text, length, err := readHeader(r)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return npyHeader{}, errors.New("truncated: the file ends before its header does")
	} else if err != nil {
		return npyHeader{}, err
	}
	h, err := parseHeader(text)
	if err != nil {
		return h, err
	}
	need, ok := chunks.Product(h.stored, h.from.Size)
	if !ok {
		return h, fmt.Errorf("the shape %s is too large", chunks.FormatShape(h.stored))
	}
	if have := size - length; have < need {
		return h, fmt.Errorf("truncated: %s%s takes %d bytes, but the file has %d", h.from, chunks.FormatShape(h.stored), need, have)
	}
	h.offset = length
	if h.fortran {
		h.stored = reversed(h.stored)
	}
	return h, nil
}

// readHeader returns the header's text and the offset of the data.
func readHeader(r io.Reader) (text string, length int64, err error) {
	var start [12]byte // magic, version, then a length of two or four bytes
	n, err := io.ReadFull(r, start[:10])
	if !strings.HasPrefix(npyMagic, string(start[:min(n, len(npyMagic))])) {
		return "", 0, errors.New("not a NumPy array file: write it with np.save, or name raw data .bin")
	} else if err != nil {
		return "", 0, err
	}
	version := start[6]
	if version < 1 || version > 3 {
		return "", 0, fmt.Errorf(".npy version %d is not known; versions 1 to 3 are", version)
	}
	if version > 1 {
		if _, err := io.ReadFull(r, start[10:]); err != nil {
			return "", 0, err
		}
		n = len(start)
	}
	size := binary.LittleEndian.Uint32(start[8:])
	if size > maxHeaderBytes {
		return "", 0, fmt.Errorf("its header of %d bytes is past the limit of %d MiB", size, maxHeaderBytes>>20)
	}
	header := make([]byte, size)
	_, err = io.ReadFull(r, header)
	if err != nil {
		return "", 0, err
	}
	if version < 3 {
		header, err = charmap.ISO8859_1.NewDecoder().Bytes(header)
	}
	return string(header), int64(n) + int64(size), err
}

func parseHeader(text string) (h npyHeader, err error) {
	dict, err := parseLiteral(text)
	if err != nil {
		return h, fmt.Errorf("damaged header: %w", err)
	}
	values := map[string]literal{}
	for i := 0; dict.kind == '{' && i < len(dict.items); i += 2 {
		values[dict.items[i].text] = dict.items[i+1]
	}
	order := values["fortran_order"]
	if len(values) != 3 || order.kind != 0 || order.text != "True" && order.text != "False" {
		return h, errors.New("damaged header: it must give descr, fortran_order and shape")
	}
	h.stored, err = values["shape"].shape()
	if err != nil {
		return h, fmt.Errorf("damaged header: %w", err)
	}
	h.from, _, err = parseDtype(values["descr"])
	if err != nil {
		return h, err
	}
	if h.from.Size == 0 {
		return h, errors.New("its items have no size")
	}
	h.fortran = order.text == "True"
	return h, nil
}

// Header returns the start of a .npy file that holds a. For records, fields is
// what File.Fields gave; where it does not describe them, they stay opaque.
func Header(a graph.Array, fields string) []byte {
	text := fmt.Sprintf("{'descr': %s, 'fortran_order': False, 'shape': %s, }", Descr(a, fields), tuple(a.Shape))

	align := alignmentOf(a)
	version, lengthBytes := byte(1), 2
	if len(text)+align > math.MaxUint16 {
		version, lengthBytes = 2, 4
	}
	out := append([]byte(npyMagic), version, 0)
	used := len(out) + lengthBytes + len(text) + 1
	text += strings.Repeat(" ", (align-used%align)%align) + "\n"
	out = binary.LittleEndian.AppendUint32(out, uint32(len(text)))[:len(out)+lengthBytes]
	return append(out, text...)
}

// Descr returns an array's element type as a .npy header writes it. fields is as for Header.
func Descr(a graph.Array, fields string) string {
	switch {
	case a.Type == graph.Record:
		return recordDescr(a.ItemSize, fields)
	case a.Type.Size() == 1:
		return "'|" + chunks.TypeOf(a.Type).Code() + "'"
	}
	return "'<" + chunks.TypeOf(a.Type).Code() + "'"
}

func recordDescr(size int, fields string) string {
	if d, descr, err := parseDescr(fields); err == nil && d.Size == size {
		return descr
	}
	return fmt.Sprintf("'|V%d'", size)
}
