// Package arrays reads and writes whole arrays in the formats that submit does.
// For inputs that should not pass through memory, see the package sweep.
package arrays

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/chunks"
)

// Read returns the array in a file, such as "frame.tif" or "scan.h5:/entry/data",
// converted to a type. It must have so many axes.
func Read(name string, t graph.Type, rank int) (graph.Array, error) {
	path, key := arrayfile.SplitKey("", name)
	f, err := arrayfile.Open(path, key, arrayfile.Input{Name: "data", Type: t, Rank: rank})
	if err != nil {
		return graph.Array{}, err
	}
	a := f.Array()
	if len(a.Shape) != rank {
		return graph.Array{}, fmt.Errorf("%s: it has the shape %s, and not %d axes", f, chunks.FormatShape(a.Shape), rank)
	}
	var data bytes.Buffer
	if _, err := f.WriteTo(&data); err != nil {
		return graph.Array{}, err
	}
	a.Data = data.Bytes()
	return a, nil
}

// Write saves an array in the format of the path's extension: .npy, .tif, .png or .bin.
func Write(path string, a graph.Array) error {
	format := strings.TrimPrefix(strings.ToLower(filepath.Ext(path)), ".")
	if format == "tiff" {
		format = "tif"
	}
	switch stored := a.Type.Stored(); {
	case !slices.Contains([]string{"npy", "tif", "png", "bin"}, format):
		return fmt.Errorf("%s: only .npy, .tif, .png and .bin files are written", path)
	case int64(len(a.Data)) != a.Size():
		return fmt.Errorf("%s: the array has %d bytes, and its shape needs %d", path, len(a.Data), a.Size())
	case format == "png" && stored != graph.UChar && stored != graph.UShort:
		return fmt.Errorf("%s: a PNG holds uchar or ushort, and not %s", path, a.Type)
	}
	// A file is replaced only once the array is known to fit its format.
	var file bytes.Buffer
	if err := (arrayfile.Output{Format: format}).Write(&file, a, bytes.NewReader(a.Data)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(path, file.Bytes(), 0o666)
}
