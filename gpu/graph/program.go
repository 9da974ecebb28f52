package graph

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/options"
	"github.com/clfleet/clfleet/gpu/internal/csource"
)

// A Program is what the compiler is given.
//
// Headers stay files of their own, because only the compiler's preprocessor can
// tell which a macro names and what a guard keeps out. Write them under an empty
// private folder F, and add "-I F/"+Dir to Options.
type Program struct {
	Text    string // the -D options, then the sources; it changes when a header does
	Options string // the allow-listed flags
	Headers []Header
	Dir     string
	Hash    string // of all the above; a good name for F
}

// A Header is a file for the compiler. Path is relative, has slashes, and stays
// inside the folder.
type Header struct{ Path, Text string }

// maxClimb is how many ../ may lead a header's name that comes out of a macro.
const maxClimb = 8

// sources checks what the graph says of its files.
func (c *compiler) sources() {
	g := c.graph
	at := Pos{File: g.origin()}
	if !printable(g.Name) || !printable(g.File) {
		c.failf(Pos{File: "graph"}, "the name %q or the file %q has control characters", g.Name, g.File)
	}
	c.plan.prints = strings.Contains(g.Options.Text, "printf")
	aliases := map[string]int{}
	for _, s := range g.files() {
		c.plan.prints = c.plan.prints || strings.Contains(s.Text, "printf")
		if s.Line < 0 || s.Line > MaxTextBytes || strings.ContainsAny(s.Text, "\r\x00") {
			c.failf(at, "the source %q is not text with LF line ends", s.Name)
		}
		for _, include := range s.Includes {
			if include.Header < 0 || include.Header >= len(g.Headers) {
				c.failf(at, "%q includes %q, which is not among the headers", s.Name, include.Name)
			}
			if !include.Computed || c.err != nil {
				continue
			}
			name := path.Clean(include.Name)
			if other, seen := aliases[name]; seen && other != include.Header {
				c.failf(at, "a macro names %q, which is both %s and %s; rename one", name, g.Headers[other].Name, g.Headers[include.Header].Name)
			}
			aliases[name] = include.Header
			if !validAlias(name) || len(aliases) > MaxSourceFiles {
				c.failf(at, "a macro cannot name the header %.200q; name it directly", name)
			}
		}
	}
}

func climb(name string) int {
	n := 0
	for strings.HasPrefix(name[3*n:], "../") {
		n++
	}
	return n
}

func validAlias(name string) bool {
	rest := name[3*climb(name):]
	return climb(name) <= maxClimb && !outside(rest) && rest != "." && printable(name) && len(name) < 1024
}

// outside reports whether a name could reach past the folder it is looked up in.
func outside(name string) bool {
	name = strings.ReplaceAll(name, `\`, "/")
	return path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..")
}

// Program returns the compiler's input for a [Group]'s Options. Every line keeps
// the file and number that the user knows it by.
func (p *Plan) Program(expanded string) (Program, error) {
	g := p.graph
	parsed, err := options.Parse(expanded)
	if err != nil {
		return Program{}, g.pos(g.Options).Errorf("%v", err)
	}
	program := Program{Options: parsed.Flags}
	headers := map[string]int{}
	for i, h := range g.Headers {
		headers[h.Name] = i
	}
	var text strings.Builder
	if len(g.Headers) > 0 {
		program.Dir, program.Headers = g.headerFiles()
		// Drivers cache by the text alone.
		fmt.Fprintf(&text, "#define CLFLEET_HEADERS_%s\n", program.digest())
	}
	for line := range strings.Lines(parsed.Macros) {
		text.WriteString(csource.LineDirective(g.origin(), max(g.Options.Line, 1)) + line)
	}
	for _, s := range g.Sources {
		if i, ok := headers[s.Name]; ok && g.Headers[i].Text == s.Text {
			text.WriteString(includeHeader(i) + "\n") // as one file, for #pragma once
		} else {
			text.WriteString(s.resolved())
		}
	}
	program.Text = text.String()
	program.Hash = program.digest()
	return program, nil
}

func (p Program) digest() string {
	d := &digest{hash: sha256.New()}
	d.strings(p.Text, p.Options, p.Dir)
	for _, h := range p.Headers {
		d.strings(h.Path, h.Text)
	}
	return d.sum()
}

// headerFiles puts all headers in one folder under names of ours. A name that
// comes out of a macro cannot be rewritten, so it gets a file that forwards.
func (g *Graph) headerFiles() (dir string, files []Header) {
	aliases, depth := map[string]int{}, 0
	for _, s := range g.files() {
		for _, include := range s.Includes {
			if name := path.Clean(include.Name); include.Computed {
				aliases[name] = include.Header
				depth = max(depth, climb(name))
			}
		}
	}
	dir = strings.Repeat("clfleet/", depth) + "clfleet"
	for i, h := range g.Headers {
		files = append(files, Header{path.Join(dir, headerName(i)), h.resolved()})
	}
	for _, name := range slices.Sorted(maps.Keys(aliases)) {
		files = append(files, Header{path.Join(dir, name), includeHeader(aliases[name]) + "\n"})
	}
	return dir, files
}

func headerName(i int) string    { return fmt.Sprintf("clfleet-header-%d.h", i) }
func includeHeader(i int) string { return `#include "` + headerName(i) + `"` }

// resolved returns the text with each #include of a header that travels pointed
// at it, and each one that would reach into the worker's files made an error.
func (s Source) resolved() string {
	headers := make(map[string]int, len(s.Includes))
	for _, include := range s.Includes {
		headers[include.Name] = include.Header
	}
	var text strings.Builder
	text.WriteString(csource.LineDirective(s.Name, s.Line+1))
	done := 0
	for d := range csource.Directives(s.Text) {
		name, literal := csource.Literal(d.Rest)
		header, travels := headers[name]
		if !d.Includes() || !literal || !travels && !outside(name) {
			continue
		}
		text.WriteString(s.Text[done:d.Start])
		if travels {
			text.WriteString(includeHeader(header))
		} else {
			fmt.Fprintf(&text, "#error %q", "header "+name+" not found: only those at a relative path travel with the job")
		}
		text.WriteString(strings.Repeat("\n", strings.Count(s.Text[d.Start:d.End], "\n")))
		done = d.End
	}
	// The second line end stops a final backslash from joining two files.
	return text.String() + s.Text[done:] + "\n\n"
}
