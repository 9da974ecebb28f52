package codec

import (
	"bytes"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
)

// A wrapper is the header and checksum around a Deflate stream.
type wrapper int

const (
	zlibWrapper wrapper = iota
	gzipWrapper
)

var zlibReaders, gzipReaders sync.Pool

// inflate leaves to Go whatever libdeflate has not done, so that errors are the same with and without it.
func (w wrapper) inflate(dst, src []byte) (int, error) {
	if n, ok := inflateInChild(w, dst, src); ok {
		return n, nil
	}
	if w == gzipWrapper {
		return inflateGzip(dst, src)
	}
	return inflateZlib(dst, src)
}

func inflateZlib(dst, src []byte) (int, error) {
	in := bytes.NewReader(src)
	var err error
	r, ok := zlibReaders.Get().(io.Reader)
	if ok {
		err = r.(zlib.Resetter).Reset(in, nil)
	} else {
		r, err = zlib.NewReader(in)
	}
	if err != nil {
		return 0, reword(err)
	}
	defer zlibReaders.Put(r)
	return readAll(dst, r)
}

// mayEndWith reports whether these bytes may follow a stream. libtiff and libhdf5 stop at zlib's
// checksum, so writers get away with a length that is too great. After gzip's, another stream may start.
func (w wrapper) mayEndWith(rest []byte) bool {
	return len(rest) == 0 || w == zlibWrapper
}

func inflateGzip(dst, src []byte) (int, error) {
	r, ok := gzipReaders.Get().(*gzip.Reader)
	if !ok {
		r = new(gzip.Reader)
	}
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(src)); err != nil {
		return 0, reword(err)
	}
	return readAll(dst, r)
}
