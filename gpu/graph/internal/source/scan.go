// Package source reads as much of the C preprocessor's language as it takes to
// find the headers that a kernel may include, and checks compiler options.
package source

import (
	"iter"
	"strings"
)

// A Directive is a line that starts with #, without comments and line splices.
type Directive struct {
	Name       string // such as "include"
	Rest       string
	Start, End int // its bytes in the text, from the # up to the line's end
}

// Directives yields the directives of text, whatever #if stands around them.
// Lines end in LF.
func Directives(text string) iter.Seq[Directive] {
	return func(yield func(Directive) bool) {
		var line []byte
		for at := 0; at < len(text); {
			var start int
			line, start, at = logicalLine(text, at, line[:0])
			if body, ok := directiveBody(line); ok {
				n := wordLength(body)
				if !yield(Directive{body[:n], strings.TrimSpace(body[n:]), start, at}) {
					return
				}
			}
			at++
		}
	}
}

func directiveBody(line []byte) (string, bool) {
	if len(line) == 0 || line[0] != '#' && line[0] != '%' && line[0] != '?' {
		return "", false
	}
	for _, hash := range []string{"#", "%:", "??="} {
		if body, ok := strings.CutPrefix(string(line), hash); ok {
			return strings.TrimSpace(body), true
		}
	}
	return "", false
}

// logicalLine appends the line at text[at:] to line, without leading space,
// splices or comments. It returns where the line's first token and its end are.
func logicalLine(text string, at int, line []byte) (_ []byte, start, end int) {
	var quote byte
	for at = unsplice(text, at); at < len(text) && text[at] != '\n'; at = unsplice(text, at+1) {
		c, next := text[at], unsplice(text, at+1)
		var following byte
		if next < len(text) {
			following = text[next]
		}
		switch {
		case quote != 0 && c == '\\' && following != '\n' && following != 0:
			line, c, at = append(line, c), following, next
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '/' && (following == '*' || following == '/'):
			c, at = ' ', commentEnd(text, next+1, following == '*')
		case c == '"' || c == '\'':
			quote = c
		}
		if len(line) == 0 {
			start = at
		}
		if len(line) > 0 || c > ' ' {
			line = append(line, c)
		}
	}
	return line, start, min(at, len(text))
}

// unsplice moves past any backslashes that end a line.
func unsplice(text string, at int) int {
	for at < len(text) && text[at] == '\\' {
		rest := strings.TrimLeft(text[at+1:], " \t")
		if !strings.HasPrefix(rest, "\n") {
			break
		}
		at = len(text) - len(rest) + 1
	}
	return at
}

// commentEnd returns the last byte of the comment whose body starts at at.
func commentEnd(text string, at int, block bool) int {
	star := false
	for at = unsplice(text, at); at < len(text); at = unsplice(text, at+1) {
		switch c := text[at]; {
		case !block && c == '\n':
			return at - 1
		case block && star && c == '/':
			return at
		default:
			star = c == '*'
		}
	}
	return len(text) - 1
}

func wordLength(s string) int {
	n := 0
	for n < len(s) && (s[n] == '_' || '0' <= s[n] && s[n] <= '9' || 'a' <= s[n]|0x20 && s[n]|0x20 <= 'z') {
		n++
	}
	return n
}

// Includes reports whether the directive reads a file.
func (d Directive) Includes() bool {
	return d.Name == "include" || d.Name == "include_next" || d.Name == "import"
}

// Literal returns the name in "name" or <name>, and whether s starts with one.
func Literal(s string) (name string, ok bool) {
	switch {
	case strings.HasPrefix(s, `"`):
		name, _, ok = strings.Cut(s[1:], `"`)
	case strings.HasPrefix(s, "<"):
		name, _, ok = strings.Cut(s[1:], ">")
	}
	return name, ok
}

// Probes returns the names that a condition asks about with __has_include.
func (d Directive) Probes() (names []string) {
	if d.Name != "if" && d.Name != "elif" {
		return nil
	}
	for _, after := range strings.Split(d.Rest, "__has_include")[1:] {
		if name, ok := Literal(strings.TrimLeft(after, " \t(")); ok {
			names = append(names, name)
		}
	}
	return names
}
