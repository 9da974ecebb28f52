package csource

import (
	"fmt"
	"iter"
	"strconv"
	"strings"
)

// Pos is a line of a file, as #line directives name it.
type Pos struct {
	File string
	Line int
}

func (p Pos) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

var (
	// escapeName keeps a file's name from ending the string or forming a trigraph.
	escapeName   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "?", `\?`, "\n", " ", "\r", " ", "\x00", " ")
	unescapeName = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\?`, `?`)
)

// LineDirective returns the #line that gives the line after it a file and a number.
func LineDirective(file string, line int) string {
	return fmt.Sprintf("#line %d \"%s\"\n", line, escapeName.Replace(file))
}

// Place returns the place that a #line gives itself. What it leaves out stays as in pos.
func (d Directive) Place(pos Pos) Pos {
	number, file, named := strings.Cut(d.Rest, ` "`)
	if next, err := strconv.Atoi(number); err == nil {
		pos.Line = next - 1
	}
	if named {
		pos.File = unescapeName.Replace(strings.TrimSuffix(file, `"`))
	}
	return pos
}

// placedLines is lines, with the place of each.
func placedLines(text string) iter.Seq2[Pos, line] {
	return func(yield func(Pos, line) bool) {
		pos, counted := Pos{Line: 1}, 0
		for l := range lines(text) {
			pos.Line += strings.Count(text[counted:l.start], "\n")
			counted = l.start
			if !yield(pos, l) {
				return
			}
			if d, ok := l.directive(); ok && d.Name == "line" {
				pos = d.Place(pos)
				counted = l.end
			}
		}
	}
}
