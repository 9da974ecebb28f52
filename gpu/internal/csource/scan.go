// Package csource reads OpenCL C without a compiler: its lines and tokens, the
// headers that it may include, and its text after the preprocessor.
package csource

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Directive is a line that starts with #, without comments and line splices.
type Directive struct {
	Name       string // such as "include"
	Rest       string
	Start, End int // its bytes in the text, from the # up to the line's end
}

// A line is a logical line, without leading space, splices or comments.
type line struct {
	text       string
	start, end int // its bytes in the file, from its first token on
}

// lines yields the logical lines of text that are not empty. Lines end in LF.
func lines(text string) iter.Seq[line] {
	return func(yield func(line) bool) {
		var buffer []byte
		for at := 0; at < len(text); at++ {
			var start int
			buffer, start, at = logicalLine(text, at, buffer[:0])
			if len(buffer) > 0 && !yield(line{string(buffer), start, at}) {
				return
			}
		}
	}
}

// Directives yields the directives of text, whatever #if stands around them.
func Directives(text string) iter.Seq[Directive] {
	return func(yield func(Directive) bool) {
		for l := range lines(text) {
			if d, ok := l.directive(); ok && !yield(d) {
				return
			}
		}
	}
}

func (l line) directive() (Directive, bool) {
	for _, hash := range []string{"#", "%:", "??="} {
		if body, ok := strings.CutPrefix(l.text, hash); ok {
			body = strings.TrimSpace(body)
			n := wordLength(body)
			return Directive{body[:n], strings.TrimSpace(body[n:]), l.start, l.end}, true
		}
	}
	return Directive{}, false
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
			line = append(line, c)
			c, at = following, next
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

// operators are the tokens of several signs, the longest first.
var operators = append(strings.Fields("<<= >>= ... ## ++ -- -> << >> <= >= == != && || += -= *= /= %= &= |= ^="), respellings...)

// respellings are digraphs, and the starts of trigraphs and of escapes in names. We do not translate them.
var respellings = strings.Fields(`<% %> <: :> %: ?? \`)

// MayPaste reports whether a token can make one name of several.
func MayPaste(token string) bool { return token == "##" || token == "%:" || token == "??" }

// tokenize cuts a logical line into tokens, and keeps a run of white space as one " ".
func tokenize(s string) (tokens []string) {
	for s = strings.TrimSpace(s); s != ""; {
		if rest := strings.TrimLeftFunc(s, isSpace); len(rest) < len(s) {
			tokens = append(tokens, " ")
			s = rest
			continue
		}
		n := tokenLength(s)
		tokens = append(tokens, s[:n])
		s = s[n:]
	}
	return tokens
}

func isSpace(r rune) bool { return r <= ' ' || unicode.IsSpace(r) }

func tokenLength(s string) int {
	if n := wordLength(s); n > 0 {
		return n
	}
	if quote := s[0]; quote == '"' || quote == '\'' {
		for n := 1; n < len(s); n++ {
			if s[n] == quote {
				return n + 1
			}
			if s[n] == '\\' {
				n++
			}
		}
		return 1
	}
	for _, operator := range operators {
		if strings.HasPrefix(s, operator) {
			return len(operator)
		}
	}
	return 1
}

func wordLength(s string) int {
	for n, r := range s {
		inWord := r == '_' || r == '$' || unicode.IsLetter(r) || unicode.IsDigit(r) || r >= utf8.RuneSelf && !unicode.IsSpace(r)
		if !inWord {
			return n
		}
	}
	return len(s)
}

// IsWord reports whether a token is a name or a number.
func IsWord(token string) bool { return wordLength(token) > 0 }

// IsName reports whether a token is an identifier or a keyword.
func IsName(token string) bool { return IsWord(token) && !unicode.IsDigit(rune(token[0])) }

// Macro returns the name that a #define, #undef, #ifdef or #ifndef is about.
func (d Directive) Macro() string { return d.Rest[:wordLength(d.Rest)] }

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

// AskedHeaders returns the names that a condition asks about with __has_include.
func (d Directive) AskedHeaders() (names []string) {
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
