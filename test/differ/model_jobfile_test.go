package differ

import (
	"fmt"
	"slices"
	"strings"
)

// A testCase is all that one seed makes.
type testCase struct {
	jobFile
	command
	route *route
}

// A jobFile is a typed model of the text that yaml writes.
type jobFile struct {
	name     string
	program  *program // nil without kernels
	needs    []string
	params   []param
	requires []*expr
	inputs   []*declaration
	buffers  []*declaration
	steps    []*step
	outputs  []*output
}

type param struct {
	name     string
	fallback *expr // nil if every run must give it
}

// A declaration is an input or a buffer. It is never changed.
type declaration struct {
	name  string
	typ   *element
	shape []*expr
	image int // 2 or 3 dimensions, or 0 for a plain array
}

// A step has the fields that its kind needs.
type step struct {
	kind stepKind
	id   string

	kernel                string
	args                  []argument
	global, local, offset []*expr
	writesAt              *expr // the one index of the target at which a kernel writes without checking it

	target, source region // the target of a kernel is the array that it writes
	value          *expr  // of a fill or a let
	variable       string // of a let, a loop or an indexed fill

	bounds []*expr
	body   []*step
	until  *expr

	condition *expr
}

type stepKind string

const (
	kernelStep stepKind = "kernel"
	fillStep   stepKind = "fill"
	copyStep   stepKind = "copy"
	swapStep   stepKind = "swap"
	letStep    stepKind = "let"
	forStep    stepKind = "for"
)

// A region is x, x[from:to] with either end left out, or x[at].
type region struct {
	array        string
	from, to, at *expr
}

func (r region) isWhole() bool { return r.from == nil && r.to == nil && r.at == nil }

// An argument is passed to a kernel.
type argument struct {
	kind    argumentKind
	region  region   // of an array
	typ     *element // of a scalar's parameter, a vector's lanes or local memory
	lanes   int      // of a vector
	values  []*expr  // a scalar, a vector's lanes, or the length of local memory
	sampler []string
}

type argumentKind string

const (
	arrayArgument   argumentKind = "array"
	bytesArgument   argumentKind = "bytes"
	structArgument  argumentKind = "struct"
	scalarArgument  argumentKind = "scalar"
	vectorArgument  argumentKind = "vector"
	localArgument   argumentKind = "local"
	nullArgument    argumentKind = "null"
	samplerArgument argumentKind = "sampler"
)

// An output has one content, or for a table one for each column.
type output struct {
	name     string
	format   string
	contents []*content
}

func (o *output) isTable() bool { return o.format == "csv" }

// A content is an array, a range of its first axis, or a reduction of it.
type content struct {
	region
	reduction string
	grouping
	alias string // in a table, the name of the output that has the same content
}

// column is the content's name in a table.
func (c *content) column() string {
	switch {
	case c.alias != "":
		return c.alias
	case c.reduction != "":
		return c.reduction + "_" + c.array
	default:
		return c.array
	}
}

func (f *jobFile) arrays() []*declaration { return slices.Concat(f.inputs, f.buffers) }

// declaration returns nil for a name that is no array's.
func (f *jobFile) declaration(name string) *declaration {
	for _, d := range f.arrays() {
		if d.name == name {
			return d
		}
	}
	return nil
}

func (f *jobFile) contents() (all []*content) {
	for _, o := range f.outputs {
		all = append(all, o.contents...)
	}
	return all
}

// flatten lists steps with those of their loops.
func flatten(steps []*step) (all []*step) {
	for _, s := range steps {
		all = append(append(all, s), flatten(s.body)...)
	}
	return all
}

func (f *jobFile) yaml() string {
	var lines []string
	section := func(key string, items []string) {
		if len(items) > 0 {
			lines = append(append(lines, key+":"), indent(items)...)
		}
	}
	if f.name != "" {
		lines = append(lines, "name: "+f.name)
	}
	if f.program != nil {
		lines = append(lines, f.program.keys()...)
	}
	section("needs", items(f.needs))
	section("params", texts(f.params))
	section("require", items(texts(f.requires)))
	section("inputs", texts(f.inputs))
	section("buffers", texts(f.buffers))
	section("steps", stepLines(f.steps))
	section("outputs", items(texts(f.outputs)))
	return strings.Join(lines, "\n") + "\n"
}

func (p param) String() string {
	if p.fallback == nil {
		return p.name + ":"
	}
	return p.name + ": " + quoted(p.fallback.String())
}

func (d *declaration) String() string { return d.name + ": " + d.typeText() }

func (d *declaration) typeText() string {
	text := d.typ.name
	if len(d.shape) > 0 {
		text += "[" + commas(d.shape) + "]"
	}
	if d.image > 0 {
		return fmt.Sprintf("image%dd(%s)", d.image, text)
	}
	return text
}

func stepLines(steps []*step) (lines []string) {
	for _, s := range steps {
		own := s.lines()
		lines = append(append(lines, "- "+own[0]), indent(own[1:])...)
	}
	return lines
}

func (s *step) lines() (lines []string) {
	field := func(key, value string) {
		if value != "" {
			lines = append(lines, key+": "+quoted(value))
		}
	}
	field(string(s.kind), s.headline())
	field("id", s.id)
	field("if", optional(s.condition))
	field("global", commas(s.global))
	field("local", commas(s.local))
	field("offset", commas(s.offset))
	if s.kind == forStep {
		lines = append(append(lines, "steps:"), indent(stepLines(s.body))...)
	}
	field("until", optional(s.until))
	return lines
}

func (s *step) headline() string {
	switch {
	case s.kind == kernelStep:
		return fmt.Sprintf("%s(%s)", s.kernel, commas(s.args))
	case s.kind == fillStep && s.variable != "":
		return fmt.Sprintf("%s[%s] = %s for %[2]s", s.target, s.variable, s.value)
	case s.kind == fillStep:
		return fmt.Sprintf("%s = %s", s.target, s.value)
	case s.kind == copyStep:
		return fmt.Sprintf("%s = %s", s.target, s.source)
	case s.kind == swapStep:
		return fmt.Sprintf("%s, %s", s.target, s.source)
	case s.kind == letStep:
		return fmt.Sprintf("%s = %s", s.variable, s.value)
	default:
		return fmt.Sprintf("%s in range(%s)", s.variable, commas(s.bounds))
	}
}

func (r region) String() string {
	switch {
	case r.isWhole():
		return r.array
	case r.at != nil:
		return fmt.Sprintf("%s[%s]", r.array, r.at)
	default:
		return fmt.Sprintf("%s[%s:%s]", r.array, optional(r.from), optional(r.to))
	}
}

func (a argument) String() string {
	switch a.kind {
	case arrayArgument, structArgument:
		return a.region.String()
	case bytesArgument:
		return fmt.Sprintf("bytes(%s)", a.region)
	case scalarArgument:
		return a.values[0].String()
	case vectorArgument:
		return fmt.Sprintf("%s%d(%s)", a.typ.name, a.lanes, commas(a.values))
	case localArgument:
		return fmt.Sprintf("local(%s[%s])", a.typ.name, a.values[0])
	case samplerArgument:
		return fmt.Sprintf("sampler(%s)", strings.Join(a.sampler, ", "))
	default:
		return "null"
	}
}

// A grouping gives a reduction rows, unless it is the zero one.
type grouping struct {
	over string
	by   []string
}

func (g grouping) hasRows() bool { return g.over != "" || g.by != nil }

func (o *output) String() string {
	file, what := strings.TrimSuffix(o.name+"."+o.format, ".npy"), commas(o.contents)
	if what == o.name {
		return file
	}
	return file + " = " + what
}

func (c *content) String() string {
	switch {
	case c.alias != "":
		return c.alias
	case c.by != nil:
		return fmt.Sprintf("%s(%s) by %s", c.reduction, c.array, strings.Join(c.by, ", "))
	case c.over != "":
		return fmt.Sprintf("%s(%s) over %s", c.reduction, c.array, c.over)
	case c.reduction != "":
		return fmt.Sprintf("%s(%s)", c.reduction, c.array)
	default:
		return c.region.String()
	}
}

// quoted keeps YAML from reading an expression's first character as its own.
func quoted(text string) string {
	if strings.ContainsAny(text[:1], "!~-") {
		return "'" + text + "'"
	}
	return text
}

func optional(e *expr) string {
	if e == nil {
		return ""
	}
	return e.String()
}

func mapped[From, To any](list []From, f func(From) To) []To {
	result := make([]To, len(list))
	for i, item := range list {
		result[i] = f(item)
	}
	return result
}

func filtered[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

func texts[T fmt.Stringer](list []T) []string { return mapped(list, T.String) }
func commas[T fmt.Stringer](list []T) string  { return strings.Join(texts(list), ", ") }

func indent(lines []string) []string {
	return mapped(lines, func(line string) string { return "  " + line })
}

func items(lines []string) []string {
	return mapped(lines, func(line string) string { return "- " + quoted(line) })
}
