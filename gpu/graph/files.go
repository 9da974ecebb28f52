package graph

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrSourceLimit is the error for sources past MaxSourceBytes or MaxSourceFiles.
var ErrSourceLimit = fmt.Errorf("sources and headers exceed the limit of %d MiB or %d files; give large tables as inputs", MaxSourceBytes>>20, MaxSourceFiles)

// Files says where a graph's sources and headers are found.
type Files struct {
	FS      fs.FS    // nil for the disk
	Dir     string   // what the names of sources and folders are relative to
	Include []string // folders for #include, besides each source's own
}

// Read returns the source file of this name.
func (f Files) Read(name string) (Source, error) {
	name = path.Clean(filepath.ToSlash(name))
	text, err := f.read(name)
	return Source{Name: name, Text: text}, err
}

// Stat describes a file or folder.
func (f Files) Stat(name string) (fs.FileInfo, error) {
	if f.FS != nil {
		return fs.Stat(f.FS, path.Join(f.Dir, name))
	}
	return os.Stat(f.diskPath(name))
}

func (f Files) open(name string) (fs.File, error) {
	if f.FS != nil {
		return f.FS.Open(path.Join(f.Dir, name))
	}
	return os.Open(f.diskPath(name))
}

func (f Files) readDir(name string) ([]fs.DirEntry, error) {
	if f.FS != nil {
		return fs.ReadDir(f.FS, path.Join(f.Dir, name))
	}
	return os.ReadDir(f.diskPath(name))
}

func (f Files) diskPath(name string) string {
	if filepath.IsAbs(name) || f.Dir == "" {
		return name
	}
	return f.Dir + "/" + name // not cleaned: Dir may be a link, and name start with ..
}

func (f Files) read(name string) (string, error) {
	info, err := f.Stat(name)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", name)
	}
	file, err := f.open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSourceBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > MaxSourceBytes {
		return "", ErrSourceLimit
	}
	// Without a BOM the bytes stay as they are, so Latin-1 comments do too.
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	if slices.Contains(data, 0) {
		return "", fmt.Errorf("%s has NUL bytes, so it is not OpenCL C text; save it as UTF-8", name)
	}
	return lineEnds.Replace(string(data)), nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
