package records

import (
	"bytes"
	"fmt"
	"io"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

const (
	// maxDepth is above the nesting of the deepest graph that compiles.
	maxDepth = 256
	// maxValues bounds what a head can make the decoder allocate: one byte
	// of a message can stand for a struct of hundreds.
	maxValues = 8 << 20
)

// Encode returns v as msgpack.
func Encode[T any](v T) ([]byte, error) {
	var b bytes.Buffer
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(&b)
	enc.UseCompactInts(true)
	err := enc.Encode(v)
	return b.Bytes(), err
}

// Unmarshal decodes msgpack from a source that is not trusted. The library
// allocates whatever length a message claims and recurses without a limit, so
// the structure is checked first.
func Unmarshal[T any](data []byte) (v T, err error) {
	r := bytes.NewReader(data)
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(r)
	c := checker{dec: dec, rest: r}
	if err := c.value(0); err != nil {
		return v, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	if err := msgpack.Unmarshal(data, &v); err != nil {
		return v, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return v, nil
}

type checker struct {
	dec    *msgpack.Decoder
	rest   *bytes.Reader
	values int
}

func (c *checker) value(depth int) error {
	c.values++
	if depth > maxDepth || c.values > maxValues {
		return fmt.Errorf("more than %d levels or %d values", maxDepth, maxValues)
	}
	code, err := c.dec.PeekCode()
	if err != nil {
		return err
	}
	var children, raw int
	switch {
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		children, err = c.dec.DecodeArrayLen()
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		children, err = c.dec.DecodeMapLen()
		children *= 2
	case msgpcode.IsString(code), msgpcode.IsBin(code):
		raw, err = c.dec.DecodeBytesLen()
	case msgpcode.IsExt(code):
		_, raw, err = c.dec.DecodeExtHeader()
	default:
		err = c.dec.Skip()
	}
	if err != nil {
		return err
	}
	if children+raw > c.rest.Len() {
		return fmt.Errorf("a length of %d with %d bytes left", children+raw, c.rest.Len())
	}
	if _, err := c.rest.Seek(int64(raw), io.SeekCurrent); err != nil {
		return err
	}
	for range children {
		if err := c.value(depth + 1); err != nil {
			return err
		}
	}
	return nil
}
