package arrayfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/clfleet/clfleet/internal/chunks"
)

// literal is a value in the Python syntax of a .npy header.
type literal struct {
	// kind is the opening bracket of a tuple, list or dict, a quote for a
	// string, or 0 for a bare word such as 12 or True.
	kind  byte
	text  string    // a string's escapes are left as they are
	items []literal // a dict's keys and values alternate
}

var closers = map[byte]byte{'(': ')', '[': ']', '{': '}'}

func (l literal) isString() bool { return l.kind == '\'' || l.kind == '"' }

func parseLiteral(text string) (literal, error) {
	l, rest, err := scanLiteral(text, 0)
	if err != nil {
		return l, err
	}
	if strings.TrimSpace(rest) != "" {
		return l, unexpected(rest)
	}
	return l, nil
}

func unexpected(rest string) error {
	rest = strings.TrimSpace(rest)
	if rest == "" {
		return errors.New("it ends too soon")
	}
	return fmt.Errorf("unexpected %.20q", rest)
}

func scanLiteral(s string, depth int) (l literal, rest string, err error) {
	s = strings.TrimSpace(s)
	if strings.HasPrefix(s, "u'") { // Python 2
		s = s[1:]
	}
	switch {
	case s == "":
		return l, s, unexpected(s)
	case closers[s[0]] != 0:
		return scanItems(s, depth+1)
	case s[0] == '\'' || s[0] == '"':
		for i := 1; i < len(s) && s[i] >= ' '; i++ {
			switch s[i] {
			case '\\':
				i++
			case s[0]:
				return literal{kind: s[0], text: s[1:i]}, s[i+1:], nil
			}
		}
		return l, s, unexpected(s)
	}
	rest = strings.TrimLeftFunc(s, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '-' })
	if rest == s {
		return l, s, unexpected(s)
	}
	return literal{text: s[:len(s)-len(rest)]}, rest, nil
}

func scanItems(s string, depth int) (l literal, rest string, err error) {
	if depth > maxNesting {
		return l, s, fmt.Errorf("it nests deeper than the limit of %d", maxNesting)
	}
	l.kind = s[0]
	closer := string(closers[l.kind])
	for s = s[1:]; ; {
		isValue := l.kind == '{' && len(l.items)%2 == 1
		if rest, ok := strings.CutPrefix(strings.TrimSpace(s), closer); ok && !isValue {
			return l, rest, nil
		}
		var item literal
		item, s, err = scanLiteral(s, depth)
		if err != nil {
			return l, s, err
		}
		l.items = append(l.items, item)
		separator := ","
		if l.kind == '{' && !isValue {
			separator = ":"
		}
		var ok bool
		s, ok = strings.CutPrefix(strings.TrimSpace(s), separator)
		if !ok && !strings.HasPrefix(s, closer) {
			return l, s, unexpected(s)
		}
	}
}

// shape reads a tuple of sizes.
func (l literal) shape() ([]int, error) {
	if l.kind != '(' || len(l.items) > chunks.MaxRank {
		return nil, fmt.Errorf("a shape must be a tuple of at most %d sizes", chunks.MaxRank)
	}
	shape := make([]int, len(l.items))
	for i, item := range l.items {
		n, err := strconv.Atoi(strings.TrimSuffix(item.text, "L")) // Python 2 wrote 3L
		if err != nil || n < 0 || item.kind != 0 {
			return nil, fmt.Errorf("%.20q is not a size", item.text)
		}
		shape[i] = n
	}
	return shape, nil
}

// quoted writes a string back, in ASCII and with the quotes that Python would choose.
func (l literal) quoted() string {
	if !strings.Contains(l.text, "'") {
		l.kind = '\''
	}
	out := []byte{l.kind}
	for _, r := range l.text {
		if r < utf8.RuneSelf {
			out = append(out, byte(r))
		} else {
			out = fmt.Appendf(out, `\U%08x`, r)
		}
	}
	return string(append(out, l.kind))
}

func tuple(shape []int) string {
	sizes := strings.Trim(chunks.FormatShape(shape), "[]")
	if len(shape) == 1 {
		sizes += ","
	}
	return "(" + sizes + ")"
}
