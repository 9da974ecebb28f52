package fuse

import (
	"regexp"
	"slices"
	"strings"
)

// Traits is what a program's text shows without a compiler. The fields cover
// all of it, whatever #if stands around a name, so they err on the safe side.
type Traits struct {
	// Prints is set if it may call printf.
	Prints bool
	// Opaque is set if it may learn its position other than through the
	// work-item functions, which rules out fusion.
	Opaque bool
	// Collective is set if it may act on a work-group as a whole.
	Collective bool
	// Grouped is set if it may ask about its work-group.
	Grouped bool

	// mentions maps each function and macro to the names in its definition.
	mentions map[string][]string
}

// tokens matches comments, literals, the start of a directive, names and the
// punctuation that Scan follows.
var tokens = regexp.MustCompile(`//.*|(?s:/\*.*?\*/)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|[#{}();\n]`)

var joinLines = strings.NewReplacer("\\\r\n", "", "\\\n", "")

// Scan reads a program's sources and headers.
func Scan(texts ...string) Traits {
	t := Traits{mentions: map[string][]string{}}
	for _, text := range texts {
		t.scan(joinLines.Replace(text))
	}
	return t
}

func (t *Traits) scan(text string) {
	var (
		directive      []string // the current line, if it is one
		function, last string
		braces, parens int
	)
	for _, token := range append(tokens.FindAllString(text, -1), "\n") {
		t.note(token)
		switch {
		case strings.ContainsAny(token[:1], `/"'`):
		case token == "\n":
			t.directive(directive)
			directive = nil
		case token == "#" || directive != nil:
			directive = append(directive, token)
		case token == "{":
			braces++
		case token == "}":
			braces = max(braces-1, 0)
		case braces > 0:
			t.mentions[function] = append(t.mentions[function], token)
		case token == "(":
			if parens++; parens == 1 && last != "__attribute__" {
				function = last
			}
		case token == ")":
			parens--
		default:
			last = token
		}
	}
}

func (t *Traits) directive(line []string) {
	switch {
	case len(line) < 3:
	case line[1] == "define":
		t.mentions[line[2]] = append(t.mentions[line[2]], line[3:]...)
		t.Opaque = t.Opaque || isWorkItemFunction(line[2])
	case line[1] == "undef", line[1] == "ifdef", line[1] == "ifndef":
		t.Opaque = t.Opaque || isWorkItemFunction(line[2])
	}
}

func (t *Traits) note(name string) {
	hasPrefix := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) })
	}
	switch {
	case seesGroups(name):
		t.Grouped = true
	case name == "printf":
		t.Prints = true
	case name == "asm", name == "enqueue_kernel", hasPrefix("__asm", "__nvvm", "__builtin_amdgcn", "__builtin_ptx", "__ockl", "__spirv"):
		t.Opaque = true
	case name == "barrier", name == "wait_group_events",
		hasPrefix("work_group_", "async_work_group_", "sub_group_", "intel_sub_group_", "get_sub_group_", "get_num_sub_", "get_max_sub_", "get_enqueued_num_sub_"):
		t.Collective = true
	}
}

func isWorkItemFunction(name string) bool {
	return seesGroups(name) || name == "get_work_dim" || strings.HasPrefix(name, "get_global_")
}

func seesGroups(name string) bool {
	return name == "get_group_id" || name == "get_num_groups" || name == "get_enqueued_local_size" || strings.HasPrefix(name, "get_local_")
}

// SeesGroups reports whether a kernel, or what it calls, asks about its
// work-group. For a kernel that a macro defines, any part of the program counts.
func (t Traits) SeesGroups(kernel string) bool {
	pending := []string{kernel}
	if t.mentions[kernel] == nil {
		for name := range t.mentions {
			pending = append(pending, name)
		}
	}
	seen := map[string]bool{}
	for ; len(pending) > 0; pending = pending[1:] {
		if name := pending[0]; seesGroups(name) {
			return true
		} else if !seen[name] {
			seen[name] = true
			pending = append(pending, t.mentions[name]...)
		}
	}
	return false
}
