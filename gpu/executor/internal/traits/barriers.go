package traits

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/internal/csource"
)

// controlFlow is what a statement does that bears on barriers.
type controlFlow struct {
	barrier *csource.Token // the first that it meets, or the call that leads to one
	returns bool
	breaks  bool // it leaves the pass of a loop around it
}

func (f *controlFlow) add(other controlFlow) {
	if f.barrier == nil {
		f.barrier = other.barrier
	}
	f.returns = f.returns || other.returns
	f.breaks = f.breaks || other.breaks
}

// A walk follows the statements of a function.
type walk struct {
	program  *Program
	function *function
	rest     tokens
	found    *Finding
}

// branchBarrier finds a barrier that a branch or a jump can go around. One in
// plain loops is not that.
func (p *Program) branchBarrier(f *function) *Finding {
	if !p.meetsBarrier(f) {
		return nil
	}
	w := &walk{program: p, function: f, rest: f.bodies}
	for len(w.rest) > 0 {
		w.statement()
	}
	return w.found
}

func (p *Program) meetsBarrier(f *function) bool {
	meets, known := p.barriers[f]
	if !known {
		p.barriers[f] = false // ends a recursion
		meets = p.firstBarrier(f, f.bodies) != nil
		p.barriers[f] = meets
	}
	return meets
}

// firstBarrier looks in some of a function's code.
func (p *Program) firstBarrier(in *function, code tokens) *csource.Token {
	for at := range code {
		if f := in.callees[code[at].Text]; isCollective(code[at].Text) || f != nil && p.meetsBarrier(f) {
			return &code[at]
		}
	}
	return nil
}

// take moves past some tokens, and returns them.
func (w *walk) take(n int) tokens {
	taken := w.rest[:min(n, len(w.rest))]
	w.rest = w.rest[len(taken):]
	return taken
}

// bypassed notes the barrier of f, if it has one and some paths miss it.
func (w *walk) bypassed(f controlFlow, missed bool) {
	if missed && f.barrier != nil {
		note(&w.found, *f.barrier, "it has a barrier that a branch or a jump can go around")
	}
}

func (w *walk) statement() (f controlFlow) {
	switch {
	case w.rest.startsWith("{"):
		return w.block()
	case w.rest.startsWith("if", "switch"):
		return w.choice()
	case w.rest.startsWith("for", "while", "do"):
		return w.loop()
	case w.rest.startsWith("case") || len(w.rest) > 1 && w.rest[1].Text == ":": // a label
		w.take(len(w.rest.until(":")) + 1)
		return w.statement()
	case len(w.rest) > 0 && (isAttribute(w.rest[0].Text) || w.rest[0].Text == "_Pragma"):
		w.take(1 + len(w.rest[1:].group()))
		return w.statement()
	}
	code := w.take(max(len(w.rest.until(";", "}")), 1))
	if w.rest.startsWith(";") && !code.startsWith(";") {
		w.take(1)
	}
	f = w.expression(code)
	f.returns = code.has("return", "goto")
	f.breaks = code.has("break", "continue")
	return f
}

func (w *walk) expression(code tokens) controlFlow {
	f := controlFlow{barrier: w.program.firstBarrier(w.function, code)}
	w.bypassed(f, code.has("?", "&&", "||", "if"))
	return f
}

func (w *walk) block() (f controlFlow) {
	w.take(1)
	for len(w.rest) > 0 && !w.rest.startsWith("}") {
		next := w.statement()
		w.bypassed(next, f.returns)
		f.add(next)
	}
	w.take(1)
	return f
}

func (w *walk) choice() controlFlow {
	isSwitch := w.take(1).startsWith("switch")
	condition := w.take(len(w.rest.group()))
	branches := w.statement()
	if !isSwitch && w.rest.startsWith("else") {
		w.take(1)
		branches.add(w.statement())
	}
	// A condition of literals leaves no branch in the code.
	w.bypassed(branches, slices.ContainsFunc(condition, func(t csource.Token) bool { return csource.IsName(t.Text) }))
	f := w.expression(condition)
	f.add(branches)
	return f
}

func (w *walk) loop() (f controlFlow) {
	if w.take(1).startsWith("do") {
		f.add(w.statement())
		w.take(1)
	}
	f.add(w.expression(w.take(len(w.rest.group()))))
	f.add(w.statement()) // the body, or the semicolon after a do
	w.bypassed(f, f.returns || f.breaks)
	f.breaks = false
	return f
}
