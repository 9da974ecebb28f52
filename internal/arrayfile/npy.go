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
	"github.com/clfleet/clfleet/internal/threshold"
)

const npyMagic = "\x93NUMPY"

// npyData is where the elements are in the bytes of a .npy file.
type npyData struct {
	offset, size int64
	itemSize     int
	// fortran is the shape of an array whose first axis varies fastest.
	fortran []int
}

// copy streams the elements that r starts with, in C order.
func (d npyData) copy(w io.Writer, r io.Reader) error {
	if d.fortran != nil {
		return transpose(w, r, d.fortran, d.itemSize, threshold.TransposeBytes)
	}
	return copyExactly(w, r, d.size)
}

func (d npyData) read(w io.Writer, file *os.File, _ int) error {
	return d.copy(w, io.NewSectionReader(file, d.offset, d.size))
}

func readNPY(f *File, file *os.File, size int64) (source, error) {
	data, err := readArray(f, file, size)
	if err != nil || data.fortran != nil {
		return data, err
	}
	return f.storedIn(appendSpan(nil, data.offset, data.size)), nil
}

func readRaw(f *File, file *os.File, size int64) (source, error) {
	if f.input.Type == graph.Record {
		return nil, errors.New("a raw file does not say how large a record is; declare the input as uchar, which any struct pointer takes")
	}
	f.from = dtypeOf(f.input.Type)
	if size%int64(f.from.size) != 0 {
		return nil, fmt.Errorf("its %d bytes are not a whole number of %d-byte %s elements", size, f.from.size, f.input.Type)
	}
	f.Shape = []int{int(size) / f.from.size}
	return f.storedIn(appendSpan(nil, 0, size)), nil
}

// readArray reads a .npy header from r, which has size bytes.
func readArray(f *File, r io.Reader, size int64) (npyData, error) {
	text, length, err := readHeader(r)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return npyData{}, errors.New("truncated: the file ends before its header does")
	} else if err != nil {
		return npyData{}, err
	}
	fortran, err := f.parseHeader(text)
	if err != nil {
		return npyData{}, err
	}
	need, ok := product(f.Shape, f.from.size)
	if !ok {
		return npyData{}, fmt.Errorf("the shape %s is too large", FormatShape(f.Shape))
	}
	if have := size - length; have < need {
		return npyData{}, fmt.Errorf("truncated: %s%s takes %d bytes, but the file has %d", f.from, FormatShape(f.Shape), need, have)
	}
	data := npyData{offset: length, size: need, itemSize: f.from.size}
	if fortran && len(f.Shape) > 1 && need > 0 {
		data.fortran = slices.Clone(f.Shape)
	}
	f.splitComplex()
	return data, nil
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
	if err == nil && version < 3 {
		header, err = charmap.ISO8859_1.NewDecoder().Bytes(header)
	}
	return string(header), int64(n) + int64(size), err
}

func (f *File) parseHeader(text string) (fortran bool, err error) {
	dict, err := parseLiteral(text)
	if err != nil {
		return false, fmt.Errorf("damaged header: %w", err)
	}
	values := map[string]literal{}
	for i := 0; dict.kind == '{' && i < len(dict.items); i += 2 {
		values[dict.items[i].text] = dict.items[i+1]
	}
	order := values["fortran_order"]
	if len(values) != 3 || order.kind != 0 || order.text != "True" && order.text != "False" {
		return false, errors.New("damaged header: it must give descr, fortran_order and shape")
	}
	f.Shape, err = values["shape"].shape()
	if err != nil {
		return false, fmt.Errorf("damaged header: %w", err)
	}
	f.from, _, err = parseDtype(values["descr"])
	if err == nil && f.from.size == 0 {
		err = errors.New("its items have no size")
	}
	return order.text == "True", err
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
		return "'|" + dtypeOf(a.Type).code() + "'"
	}
	return "'<" + dtypeOf(a.Type).code() + "'"
}

func recordDescr(size int, fields string) string {
	if l, err := parseLiteral(fields); err == nil {
		if d, descr, err := parseDtype(l); err == nil && d.size == size {
			return descr
		}
	}
	return fmt.Sprintf("'|V%d'", size)
}
