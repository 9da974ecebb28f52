package graph

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/clfleet/clfleet/gpu/graph/internal/source"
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
	var file fs.File
	if f.FS != nil {
		file, err = f.FS.Open(path.Join(f.Dir, name))
	} else {
		file, err = os.Open(f.diskPath(name))
	}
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
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	if slices.Contains(data, 0) {
		return "", fmt.Errorf("%s has NUL bytes, so it is not OpenCL C text; save it as UTF-8", name)
	}
	return lineEnds.Replace(string(data)), nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Attach gives g the headers that its sources reach through #include lines,
// under any #if and through any definition of a macro. A header that is not
// found, or is named by an absolute path, is left out.
func (f Files) Attach(g *Graph) error {
	c := &collector{Files: f, headers: map[string]int{}, linked: map[link]int{}}
	for _, s := range g.Sources {
		s.Text, s.Includes = lineEnds.Replace(s.Text), nil
		c.files, c.bytes = append(c.files, s), c.bytes+len(s.Text)
		c.folders = append(c.folders, path.Dir(s.Name))
	}
	c.sources = len(c.files)
	c.folders = slices.Concat(f.Include, slices.Compact(c.folders))
	// Compile reports bad options, at their place.
	options, _ := source.ParseOptions(substitution.ReplaceAllString(g.Options.Text, anyNumber))
	for d := range source.Directives(options.Macros) {
		c.macros.Define(d)
	}
	// A new header can define a macro that an earlier #include uses.
	for scanned := 0; scanned < len(c.files); {
		for ; scanned < len(c.files); scanned++ {
			if err := c.scan(scanned); err != nil {
				return err
			}
		}
		if err := c.expand(); err != nil {
			return err
		}
	}
	g.Sources, g.Headers = c.files[:c.sources:c.sources], c.files[c.sources:]
	return nil
}

// anyNumber stands for a ${...} of the options in a header's name.
const anyNumber = "0clfleet0"

var substitution = regexp.MustCompile(`\$\{[^}]*\}`)

// maxLookups bounds the paths tried for all #include lines together.
const maxLookups = 100_000

type collector struct {
	Files
	files    []Source // the sources, then the headers
	sources  int
	folders  []string
	headers  map[string]int // by name
	infos    []fs.FileInfo  // by header
	linked   map[link]int   // place in the file's Includes, or -1 if not found
	computed []link
	macros   source.Macros
	bytes    int
	lookups  int
}

// A link is what an #include line of a file says.
type link struct {
	file int
	name string
}

func (c *collector) scan(file int) error {
	for d := range source.Directives(c.files[file].Text) {
		c.macros.Define(d)
		var err error
		if name, literal := source.Literal(d.Rest); d.Includes() && literal {
			err = c.follow(link{file, name}, d.Rest[0] == '<', false)
		} else if d.Includes() {
			c.computed, err = append(c.computed, link{file, d.Rest}), c.count()
		}
		for _, name := range d.Probes() {
			err = errors.Join(err, c.follow(link{file, name}, false, true))
		}
		if err != nil {
			s := c.files[file]
			return Pos{s.Name, s.Line + 1 + strings.Count(s.Text[:d.Start], "\n"), 1}.Errorf("%v", err)
		}
	}
	return nil
}

// expand follows the #include lines that name a macro.
func (c *collector) expand() error {
	for _, l := range c.computed {
		names, err := c.macros.Names(l.name)
		for i := 0; i < len(names) && err == nil; i++ {
			if strings.Contains(names[i], anyNumber) {
				names = append(names, c.numbered(l.file, names[i])...)
			} else {
				err = c.follow(link{l.file, names[i]}, false, true)
			}
		}
		if err != nil {
			return Pos{File: c.files[l.file].Name}.Errorf("#include %.60s: %v", l.name, err)
		}
	}
	return nil
}

// numbered returns the names that exist with a number in place of anyNumber.
func (c *collector) numbered(file int, name string) (names []string) {
	dir, base := path.Split(name)
	pattern, err := regexp.Compile("^" + strings.ReplaceAll(regexp.QuoteMeta(base), anyNumber, `-?\d+`) + "$")
	if err != nil {
		return nil
	}
	for _, folder := range c.searchPath(file, false) {
		// A folder that cannot be listed holds no header.
		var entries []fs.DirEntry
		if c.FS != nil {
			entries, _ = fs.ReadDir(c.FS, path.Join(c.Dir, folder, dir))
		} else {
			entries, _ = os.ReadDir(c.diskPath(path.Join(folder, dir)))
		}
		for _, entry := range entries {
			if found := dir + entry.Name(); pattern.MatchString(entry.Name()) && !strings.Contains(found, anyNumber) {
				names = append(names, found)
			}
		}
	}
	return names
}

// searchPath lists the folders for a file's #include, as a C compiler orders them.
func (c *collector) searchPath(file int, angled bool) []string {
	own := []string{path.Dir(c.files[file].Name)}
	if angled {
		return slices.Concat(c.folders, own)
	}
	return slices.Concat(own, c.folders)
}

func (c *collector) follow(l link, angled, computed bool) error {
	place, seen := c.linked[l]
	if !seen {
		header, err := c.find(l, angled)
		if err != nil {
			return err
		}
		if place = -1; header >= 0 {
			place = len(c.files[l.file].Includes)
			c.files[l.file].Includes = append(c.files[l.file].Includes, Include{Name: l.name, Header: header})
		}
		c.linked[l] = place
	}
	if computed && place >= 0 {
		c.files[l.file].Includes[place].Computed = true
	}
	return nil
}

func (c *collector) count() error {
	if c.lookups++; c.lookups > maxLookups {
		return fmt.Errorf("#include lines lead to more than the limit of %d paths to try", maxLookups)
	}
	return nil
}

// find returns the index of the header that l names, or -1.
func (c *collector) find(l link, angled bool) (int, error) {
	relative := strings.ReplaceAll(l.name, `\`, "/")
	for _, folder := range c.searchPath(l.file, angled) {
		if err := c.count(); err != nil {
			return 0, err
		}
		if path.IsAbs(relative) {
			break
		}
		name := path.Join(filepath.ToSlash(folder), relative)
		if header, ok := c.headers[name]; ok {
			return header, nil
		}
		info, err := c.Stat(name)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		// A file with two paths must stay one file, for #pragma once.
		if header := slices.IndexFunc(c.infos, func(other fs.FileInfo) bool { return os.SameFile(info, other) }); header >= 0 {
			c.headers[name] = header
			return header, nil
		}
		text, err := c.read(name)
		if err != nil {
			return 0, err
		}
		if c.bytes += len(text); c.bytes > MaxSourceBytes || len(c.files) >= MaxSourceFiles {
			return 0, ErrSourceLimit
		}
		c.headers[name], c.infos = len(c.infos), append(c.infos, info)
		c.files = append(c.files, Source{Name: name, Text: text})
		return c.headers[name], nil
	}
	return -1, nil
}
