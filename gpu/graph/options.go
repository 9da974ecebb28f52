package graph

import (
	"cmp"
	"math"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
	"github.com/clfleet/clfleet/gpu/graph/internal/options"
)

// An optionPart is literal text and the ${...} after it, which may be nil.
type optionPart struct {
	text  string
	value *Expr
}

// options compiles each ${...}, and checks the options with a 1 in its place.
func (c *compiler) options() {
	t, p := c.graph.Options, c.plan
	places := reader{c: c, text: t, cursor: c.graph.pos(t)}
	var sample strings.Builder
	for rest := t.Text; rest != ""; {
		literal, after, found := strings.Cut(rest, "${")
		part := optionPart{text: literal}
		sample.WriteString(literal)
		rest = after
		if found {
			at := places.pos(len(t.Text) - len(after))
			inner, tail, closed := strings.Cut(after, "}")
			if !closed {
				c.failf(at, "this ${ has no closing }")
			}
			part.value = c.expression(Text{inner, cmp.Or(at.Line, t.Line), cmp.Or(at.Col, t.Col)}) // a path of keys has no line
			rest = tail
			sample.WriteString("1")
		}
		p.options = append(p.options, part)
	}
	if _, err := options.Parse(sample.String()); err != nil {
		c.failf(c.graph.pos(t), "%v", err)
	}
}

// options expands the compiler options, and checks what came of them.
func (e *Env) options() (string, error) {
	var text strings.Builder
	var last *Expr
	suffixed := true // the last value can take a literal's suffix
	for _, part := range e.plan.options {
		if suffixed {
			text.WriteString(part.text)
		} else {
			text.WriteString(strings.TrimLeft(part.text, "fFlLuU"))
		}
		if part.value == nil {
			continue
		}
		last = part.value
		v, err := e.eval(last)
		if err != nil {
			return "", err
		}
		var number string
		number, suffixed = spellInC(v)
		text.WriteString(number)
	}
	if last != nil {
		if _, err := options.Parse(text.String()); err != nil {
			return "", failf(&last.Pos, "%v", err)
		}
	}
	return text.String(), nil
}

// spellInC returns a value as OpenCL C, and whether that is a plain literal.
func spellInC(v expr.Value) (text string, plain bool) {
	switch f := v.Float(); {
	case math.IsNaN(f):
		return "NAN", false
	case math.IsInf(f, 1):
		return "INFINITY", false
	case math.IsInf(f, -1):
		return "-INFINITY", false
	case v.IsFloat():
		return v.String(), true
	case v.Negative() && int64(v.Bits) == math.MinInt64:
		return "(-9223372036854775807L-1)", false
	case !v.Negative() && v.Bits > math.MaxInt64:
		return v.String() + "UL", false
	default:
		return v.String(), true
	}
}
