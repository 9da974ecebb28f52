package graph

import (
	"maps"
	"slices"
)

// argument reads one argument of a kernel.
func (r *reader) argument() Arg {
	start, name := r.Offset(), r.Token()
	a := Arg{Pos: r.pos(start)}
	s, call := r.c.scope[name], r.Peek() == "("
	element, width := vectorType(name)
	switch {
	case name == "null":
		r.Next()
		a.Kind = ArgNull
	case s != nil && s.isArray && (r.Peek() == "," || r.Peek() == ")" || r.Peek() == "" || r.atTail()):
		r.pointer(&a)
	case call && (name == "bytes" || name == "local" || name == "sampler" || width > 0):
		r.Next()
		r.Next()
		switch name {
		case "bytes":
			a.Bytes = true
			r.pointer(&a)
		case "local":
			r.localMemory(&a)
		case "sampler":
			a.Kind, a.Sampler = ArgSampler, r.sampler()
		default:
			r.vector(&a, start, element, width)
		}
		r.Expect(")")
	default:
		a.Kind, a.Values = ArgScalar, []*Expr{r.expression()}
	}
	a.Text = r.Since(start)
	return a
}

// vector reads the values of float4(...) and the like, which starts at an offset.
func (r *reader) vector(a *Arg, start int, element Type, width int) {
	a.Kind, a.Type, a.Width = ArgVector, element, width
	a.Values = r.list("values", 1, 16)
	if len(a.Values) == 1 {
		a.Values = slices.Repeat(a.Values, width)
	} else if len(a.Values) != width {
		r.Failf(start, "%s%d takes %[2]d values, or one for all; got %d", element, width, len(a.Values))
	}
}

// pointer reads x or x[a:].
func (r *reader) pointer(a *Arg) {
	start := r.Offset()
	region := r.region()
	if region.single || region.to != nil {
		r.Failf(start, "a kernel gets an array from its start, as x, or from an element on, as x[a:]")
	}
	a.Kind, a.Array, a.from = ArgArray, region.Array, region.from
}

// atTail tells x[a:] and x[a:b] from an expression that starts with the element x[a].
func (r *reader) atTail() bool {
	if r.Peek() != "[" {
		return false
	}
	depth := 0
	for _, c := range r.text.Text[r.Offset():] {
		switch {
		case c == '[':
			depth++
		case c == ']' && depth == 1:
			return false
		case c == ']':
			depth--
		case c == ':':
			return true
		}
	}
	return false
}

func (r *reader) localMemory(a *Arg) {
	start := r.Offset()
	name := r.Name("an element type, as in local(float[256])")
	a.Kind = ArgLocal
	a.Type, a.Width = vectorType(name)
	if a.Width == 0 {
		a.Type, _ = ParseType(name)
		a.Width = 1
	}
	if a.Type < Char || a.Type > Double {
		r.Failf(start, "local memory cannot hold %q%s", name, Suggest(name, typeNames[Char:Record]))
	}
	r.Expect("[")
	a.shape = r.list("dimensions", 1, maxRank)
	r.Expect("]")
}

// samplerWords maps each word to its field and its OpenCL constant.
var samplerWords = map[string]struct{ field, code uint32 }{
	"unnormalized": {0, 0}, "normalized": {0, 1},
	"none": {1, 0x1130}, "clamp_to_edge": {1, 0x1131}, "clamp": {1, 0x1132}, "repeat": {1, 0x1133}, "mirrored_repeat": {1, 0x1134},
	"nearest": {2, 0x1140}, "linear": {2, 0x1141},
}

func (r *reader) sampler() Sampler {
	codes := [3]uint32{0, samplerWords["clamp_to_edge"].code, samplerWords["nearest"].code}
	var given [3]bool
	for more := r.Token() != ")"; more; more = r.Accept(",") {
		start := r.Offset()
		name := r.Name("a sampler's mode")
		word, ok := samplerWords[name]
		if !ok {
			r.Failf(start, "unknown sampler mode %q%s", name, Suggest(name, slices.Collect(maps.Keys(samplerWords))))
		} else if given[word.field] {
			r.Failf(start, "%s contradicts or repeats an earlier mode", name)
		}
		codes[word.field], given[word.field] = word.code, true
	}
	if codes[0] == 0 && codes[1] >= samplerWords["repeat"].code {
		r.Failf(r.Offset(), "a sampler that repeats must be normalized")
	}
	return Sampler{Normalized: codes[0] == 1, Addressing: codes[1], Filter: codes[2]}
}
