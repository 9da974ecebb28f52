package graph

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/options"
	"github.com/clfleet/clfleet/gpu/internal/csource"
)

// Attach gives g the headers that its sources reach through #include lines,
// under any #if and through any definition of a macro. A header that is not
// found, or is named by an absolute path, is left out.
func (f Files) Attach(g *Graph) error {
	c := &collector{from: f, headers: map[string]int{}, followed: map[includeLine]int{}}
	for _, s := range g.Sources {
		s.Text, s.Includes = lineEnds.Replace(s.Text), nil
		c.files = append(c.files, s)
		c.bytes += len(s.Text)
		c.folders = append(c.folders, path.Dir(s.Name))
	}
	c.sources = len(c.files)
	c.folders = slices.Concat(f.Include, slices.Compact(c.folders))
	// Compile reports bad options, at their place.
	parsed, _ := options.Parse(substitution.ReplaceAllString(g.Options.Text, anyNumber))
	for d := range csource.Directives(parsed.Macros) {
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
	from     Files
	files    []Source // the sources, then the headers
	sources  int
	folders  []string
	headers  map[string]int      // by name
	infos    []fs.FileInfo       // by header
	followed map[includeLine]int // place in the file's Includes, or -1 if not found
	computed []includeLine
	macros   csource.Macros
	bytes    int
	lookups  int
}

// An includeLine is what an #include line of a file says.
type includeLine struct {
	file int
	name string
}

func (c *collector) scan(file int) error {
	for d := range csource.Directives(c.files[file].Text) {
		c.macros.Define(d)
		var err error
		switch name, literal := csource.Literal(d.Rest); {
		case !d.Includes():
		case literal:
			angled := d.Rest[0] == '<'
			err = c.follow(includeLine{file: file, name: name}, angled, false)
		default:
			c.computed = append(c.computed, includeLine{file: file, name: d.Rest})
			err = c.countLookup()
		}
		for _, name := range d.AskedHeaders() {
			err = errors.Join(err, c.follow(includeLine{file: file, name: name}, false, true))
		}
		if err != nil {
			s := c.files[file]
			line := s.Line + 1 + strings.Count(s.Text[:d.Start], "\n")
			return Pos{File: s.Name, Line: line, Col: 1}.Errorf("%v", err)
		}
	}
	return nil
}

// expand follows the #include lines that name a macro.
func (c *collector) expand() error {
	for _, l := range c.computed {
		if err := c.followMacro(l); err != nil {
			return Pos{File: c.files[l.file].Name}.Errorf("#include %.60s: %v", l.name, err)
		}
	}
	return nil
}

func (c *collector) followMacro(l includeLine) error {
	names, err := c.macros.Names(l.name)
	if err != nil {
		return err
	}
	for i := 0; i < len(names); i++ {
		if strings.Contains(names[i], anyNumber) {
			names = append(names, c.numbered(l.file, names[i])...)
		} else if err := c.follow(includeLine{file: l.file, name: names[i]}, false, true); err != nil {
			return err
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
		entries, _ := c.from.readDir(path.Join(folder, dir)) // a folder that cannot be listed holds no header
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

func (c *collector) follow(l includeLine, angled, computed bool) error {
	place, seen := c.followed[l]
	if !seen {
		header, err := c.find(l, angled)
		if err != nil {
			return err
		}
		place = -1
		if header >= 0 {
			place = len(c.files[l.file].Includes)
			c.files[l.file].Includes = append(c.files[l.file].Includes, Include{Name: l.name, Header: header})
		}
		c.followed[l] = place
	}
	if computed && place >= 0 {
		c.files[l.file].Includes[place].Computed = true
	}
	return nil
}

func (c *collector) countLookup() error {
	c.lookups++
	if c.lookups > maxLookups {
		return fmt.Errorf("#include lines lead to more than the limit of %d paths to try", maxLookups)
	}
	return nil
}

// find returns the index of the header that l names, or -1.
func (c *collector) find(l includeLine, angled bool) (int, error) {
	relative := strings.ReplaceAll(l.name, `\`, "/")
	for _, folder := range c.searchPath(l.file, angled) {
		if err := c.countLookup(); err != nil {
			return 0, err
		}
		if path.IsAbs(relative) {
			break
		}
		name := path.Join(filepath.ToSlash(folder), relative)
		if header, ok := c.headers[name]; ok {
			return header, nil
		}
		info, err := c.from.Stat(name)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		// A file with two paths must stay one file, for #pragma once.
		if header := slices.IndexFunc(c.infos, func(other fs.FileInfo) bool { return os.SameFile(info, other) }); header >= 0 {
			c.headers[name] = header
			return header, nil
		}
		text, err := c.from.read(name)
		if err != nil {
			return 0, err
		}
		c.bytes += len(text)
		if c.bytes > MaxSourceBytes || len(c.files) >= MaxSourceFiles {
			return 0, ErrSourceLimit
		}
		c.headers[name] = len(c.infos)
		c.infos = append(c.infos, info)
		c.files = append(c.files, Source{Name: name, Text: text})
		return c.headers[name], nil
	}
	return -1, nil
}
