// Package libtiff decodes strips and tiles through the system's libtiff, which it loads on first use.
package libtiff

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/clfleet/clfleet/internal/chunks"
)

// HasCodec reports whether the library can decode a compression.
func HasCodec(compression uint16) (bool, error) {
	if err := load(); err != nil {
		return false, err
	}
	return c.HasCodec(compression) != 0, nil
}

// A Block is a strip or a tile.
type Block struct {
	Directory int64 // where the tags of its page are
	Index     int
	Tiled     bool
	FromYCbCr bool // it is a JPEG that is to become RGB
}

// An openFile is what libtiff's callbacks work on.
type openFile struct {
	data      *io.SectionReader
	complaint string // the latest error or warning
}

var lastClient atomic.Uintptr

// Decode fills dst with the start of a block, in this machine's byte order.
func Decode(dst []byte, file *io.SectionReader, b Block) error {
	if err := load(); err != nil {
		return err
	}
	// The numbers are odd, so that none is the address by which other code knows a file.
	client, f := lastClient.Add(2)-1, &openFile{data: file}
	files.Store(client, f)
	defer files.Delete(client)
	// The mode is to read, without mapping the file, cutting up its strips, listing all of them, or visiting its first page.
	tiff := c.Open("", "rmcOh", client, callbacks.read, callbacks.nothing, callbacks.seek, callbacks.nothing, callbacks.size, 0, 0)
	if tiff == 0 {
		return f.failure()
	}
	defer c.Close(tiff)
	const jpegColorMode, toRGB = 65538, 1
	if c.MoveTo(tiff, uint64(b.Directory)) == 0 || b.FromYCbCr && c.SetField(tiff, jpegColorMode, toRGB, 0, 0, 0, 0, 0, toRGB) == 0 {
		return f.failure()
	}
	read := c.ReadStrip
	if b.Tiled {
		read = c.ReadTile
	}
	// Tags that it does not know do no harm. But the decoders of JPEG and fax warn of damage, and then make pixels up.
	f.complaint = ""
	if read(tiff, uint32(b.Index), &dst[0], len(dst)) != len(dst) || f.complaint != "" {
		return f.failure()
	}
	return nil
}

func (f *openFile) failure() error {
	if strings.Contains(f.complaint, "JPEG data precision") {
		return chunks.Unsupported("this libtiff cannot decode it (%s); load it in Python with tifffile", f.complaint)
	}
	return fmt.Errorf("truncated or damaged: %s", cmp.Or(strings.TrimPrefix(f.complaint, ": "), "libtiff cannot read it"))
}
