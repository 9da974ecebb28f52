package csource

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

// A Unit is all that a compiler is given.
type Unit struct {
	Text    string
	Headers map[string]string // by the name that an #include gives, once path.Clean has tidied it
}

// A Token is a word, a literal or an operator, with the line that the user knows it by.
type Token struct {
	Text string
	Pos  Pos
}

// mainFile stands for Text among the headers' names.
const mainFile = ""

func (u Unit) files() []string {
	return append([]string{mainFile}, slices.Sorted(maps.Keys(u.Headers))...)
}

func (u Unit) file(name string) string {
	if name == mainFile {
		return u.Text
	}
	return u.Headers[name]
}

// Written yields every token as it is written: those of directives too, and
// whatever #if stands around them.
func (u Unit) Written() iter.Seq[Token] {
	return func(yield func(Token) bool) {
		for _, name := range u.files() {
			for pos, l := range placedLines(u.file(name)) {
				for _, text := range tokenize(l.text) {
					if text != " " && !yield(Token{text, pos}) {
						return
					}
				}
			}
		}
	}
}

// Defined returns the names of all macros that the unit may define.
func (u Unit) Defined() map[string]bool {
	names := map[string]bool{}
	for _, name := range u.files() {
		for d := range Directives(u.file(name)) {
			if d.Name == "define" {
				names[d.Macro()] = true
			}
		}
	}
	return names
}

// A Branch is the lines after an #if, #elif or #else.
type Branch struct {
	file string
	at   int
}

func (d Directive) opensBranch() bool {
	return strings.HasPrefix(d.Name, "if") || strings.HasPrefix(d.Name, "el")
}

// Marked returns the unit with the macro Marker(i) defined in the i-th of its
// branches. Only the compiler knows which it takes, and this lets it be asked.
func (u Unit) Marked() (marked Unit, branches []Branch) {
	marked.Headers = map[string]string{}
	for _, name := range u.files() {
		var text strings.Builder
		original, done := u.file(name), 0
		for d := range Directives(original) {
			if d.opensBranch() {
				fmt.Fprintf(&text, "%s\n#define %s", original[done:d.End], Marker(len(branches)))
				branches = append(branches, Branch{name, d.Start})
				done = d.End
			}
		}
		text.WriteString(original[done:])
		if name == mainFile {
			marked.Text = text.String()
		} else {
			marked.Headers[name] = text.String()
		}
	}
	return marked, branches
}

// Marker names the macro that a marked unit defines in a branch.
func Marker(branch int) string { return fmt.Sprint("CLFLEET_BRANCH_", branch) }
