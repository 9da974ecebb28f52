package arrayfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image/color"
	"image/jpeg"
	"io"
	"os"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/codec"
)

func readJPEG(f *File, file *os.File) error {
	r := bufio.NewReader(file)
	if magic, _ := r.Peek(2); len(magic) == 2 && string(magic) != "\xff\xd8" {
		return errors.New("not a JPEG, whatever its name says; give it the extension of its format")
	}
	config, err := jpeg.DecodeConfig(bufio.NewReader(io.NewSectionReader(file, 0, f.file.Version.Size)))
	_, unusual := errors.AsType[jpeg.UnsupportedError](err)
	switch {
	case unusual:
		return chunks.Unsupported("it is not an ordinary JPEG of 8 bits (%v); %s", err, loadWith("imagecodecs"))
	case err != nil:
		return fmt.Errorf("truncated or damaged: %w", err)
	case config.ColorModel == color.CMYKModel:
		return chunks.Unsupported("its colours are CMYK; %s", convertWith(modeRecipe("RGB", false), f.Path))
	case config.Height == 0 || config.Width == 0:
		return chunks.Unsupported("its header does not give its size")
	}
	p := picture{Config: config, format: "JPEG", channels: 3, sampleSize: 1}
	if config.ColorModel == color.GrayModel {
		p.channels = 1
	}
	shape, err := f.fitChannels(&p)
	if err != nil {
		return err
	}
	f.noteEXIF(findEXIF(r))
	f.setPicture(p, shape, codec.JPEG(p.Height, p.Width, p.channels))
	return nil
}

// findEXIF returns the start of a JPEG's EXIF block, if it has one.
func findEXIF(r *bufio.Reader) []byte {
	const markerSize, headSize, startOfScan, exif = 2, 4, 0xda, 0xe1
	for skip := markerSize; ; {
		_, _ = r.Discard(skip) // Peek reports the end
		head, err := r.Peek(headSize)
		if err != nil || head[0] != 0xff || head[1] == startOfScan {
			return nil
		}
		kind := head[1]
		skip = max(markerSize+int(binary.BigEndian.Uint16(head[markerSize:])), headSize)
		segment, _ := r.Peek(min(skip, r.Size()))
		if block, ok := bytes.CutPrefix(segment[headSize:], []byte("Exif\x00\x00")); ok && kind == exif {
			return block
		}
	}
}
