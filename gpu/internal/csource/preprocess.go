package csource

import (
	"cmp"
	"errors"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxUnitWork bounds the preprocessing of a unit, in tokens and bytes.
	maxUnitWork     = 64 << 20
	maxIncludeDepth = 64
)

var (
	// ErrUndecided means that a condition is one that only the compiler can decide.
	ErrUndecided = errors.New("the compiler has to say which branches it takes")
	errTooLarge  = errors.New("its macros and headers expand too far")
)

// Preprocessed is a unit as the compiler's parser gets it, but for the macros of
// the driver, which stay as they are.
type Preprocessed struct {
	// Code has the tokens. One out of a macro has the place where that was used.
	Code []Token
	// Macros has each name that a directive defined, undefined or asked about.
	Macros []Token
	// Doubt is nil, or the first place from which Code may not be what the compiler gets.
	Doubt *Pos
}

// Preprocess follows a unit's directives and expands its macros. Taken has the
// branches that the compiler took. Without it, only include guards and defaults
// are understood, and any other condition gives ErrUndecided.
func (u Unit) Preprocess(taken map[Branch]bool) (Preprocessed, error) {
	p := &preprocessor{unit: u, taken: taken, once: map[string]bool{}, entered: map[Branch]string{}}
	p.macros.spent = -maxUnitWork
	err := p.read(mainFile, 0)
	if err == nil && !p.macros.spend(0) {
		err = errTooLarge // and macros have been left out
	}
	return p.out, err
}

type preprocessor struct {
	unit   Unit
	taken  map[Branch]bool
	macros Macros // with one definition of each
	once   map[string]bool
	out    Preprocessed
	// entered has what the condition of a branch came to, with its macros expanded, when that was last read.
	entered map[Branch]string

	// The code since the last directive, and the place of each token.
	pending []string
	places  []Pos
}

// A condition is an open #if.
type condition struct {
	active  bool // the branch being read
	settled bool // no later branch can be
	guessed bool // it was taken for an include guard or a default
}

func (p *preprocessor) doubt(pos Pos) { p.out.Doubt = cmp.Or(p.out.Doubt, &pos) }

func (p *preprocessor) read(file string, depth int) error {
	text := p.unit.file(file)
	if depth > maxIncludeDepth || !p.macros.spend(len(text)) {
		return errTooLarge
	}
	open := []condition{{active: true}}
	for pos, l := range placedLines(text) {
		d, isDirective := l.directive()
		innermost := &open[len(open)-1]
		var err error
		switch {
		case !isDirective && innermost.active:
			p.add(l.text, pos)
		case !isDirective:
		case strings.HasPrefix(d.Name, "if"):
			open = append(open, condition{settled: !innermost.active})
			err = p.branch(&open[len(open)-1], file, d, pos)
		case d.opensBranch() && len(open) > 1:
			err = p.branch(innermost, file, d, pos)
		case d.Name == "endif" && len(open) > 1:
			open = open[:len(open)-1]
		case innermost.active:
			err = p.obey(file, d, pos, depth)
		}
		if err != nil {
			return err
		}
	}
	return p.expandPending()
}

func (p *preprocessor) add(code string, pos Pos) {
	for _, token := range append(tokenize(code), " ") {
		p.pending = append(p.pending, token)
		p.places = append(p.places, pos)
	}
}

// branch decides whether the lines after d are read.
func (p *preprocessor) branch(c *condition, file string, d Directive, pos Pos) error {
	if c.guessed {
		return ErrUndecided // neither has an #else
	}
	if c.settled {
		c.active = false
		return nil
	}
	for _, token := range tokenize(d.Rest) {
		if IsName(token) {
			p.out.Macros = append(p.out.Macros, Token{token, pos})
		}
	}
	name, wanted := d.askedMacro()
	_, defined := p.macros.defined[name]
	switch {
	case defined:
		c.active = wanted
	case d.Name == "else":
		c.active = true
	case p.taken != nil:
		c.active = p.taken[Branch{file, d.Start}]
	case guards(d, p.unit.file(file)):
		c.active, c.guessed = true, true
	default:
		return ErrUndecided
	}
	c.settled = c.active
	if !c.active {
		return nil
	}
	if name != "" {
		p.enter(Branch{file, d.Start}, strconv.FormatBool(defined), pos)
	} else {
		p.enter(Branch{file, d.Start}, strings.Join(slices.Concat(p.macros.expand(tokenize(d.Rest), nil)...), ""), pos)
	}
	return nil
}

// enter notes that a branch is read. The compiler only says whether it ever took one,
// which settles nothing for a header that is included again with other macros.
func (p *preprocessor) enter(b Branch, condition string, pos Pos) {
	if earlier, again := p.entered[b]; again && earlier != condition {
		p.doubt(pos)
	}
	p.entered[b] = condition
}

var definedAlone = regexp.MustCompile(`^(!?)\s*defined\b\s*\(?\s*(\w+)\s*\)?$`)

// askedMacro returns the name of which a condition only asks whether it is
// defined, or "", and whether it holds if that is so.
func (d Directive) askedMacro() (name string, wanted bool) {
	if d.Name == "ifdef" || d.Name == "ifndef" {
		return d.Macro(), d.Name == "ifdef"
	}
	if match := definedAlone.FindStringSubmatch(d.Rest); match != nil {
		return match[2], match[1] == ""
	}
	return "", false
}

// guardName matches the names that headers give their guards.
var guardName = regexp.MustCompile(`_(H|HH|HPP|CL|CLH|INC|INCLUDED?)_*$`)

// guards reports whether d is an #ifndef that goes on to define its name, as an include guard or as a
// default. The driver may have defined a name that is no guard's, so nothing else may depend on that.
func guards(d Directive, text string) bool {
	name := d.Macro()
	if d.Name != "ifndef" || strings.HasPrefix(name, "_") || strings.HasPrefix(name, "CL_") || name != strings.ToUpper(name) {
		return false
	}
	defined := false
	for l := range lines(text[d.End:]) {
		next, _ := l.directive()
		if defined {
			return next.Name == "endif"
		}
		if defined = next.Name == "define" && next.Macro() == name; !defined || guardName.MatchString(name) {
			break
		}
	}
	return defined
}

// renames matches the pragmas that change what a name stands for.
var renames = regexp.MustCompile(`^"?\s*(pop_macro|weak|redefine_extname|clang\s+attribute)\b`)

func (p *preprocessor) obey(file string, d Directive, pos Pos, depth int) error {
	switch {
	case d.Name == "pragma" && d.Rest == "once":
		p.once[file] = true
	case d.Name == "pragma" && renames.MatchString(d.Rest):
		p.doubt(pos)
	case d.Name == "define" || d.Name == "undef":
		err := p.expandPending()
		delete(p.macros.defined, d.Macro())
		p.macros.Define(d)
		p.out.Macros = append(p.out.Macros, Token{d.Macro(), pos})
		return err
	case d.Includes():
		return p.include(d.Rest, depth)
	}
	return nil
}

func (p *preprocessor) include(operand string, depth int) error {
	names, err := p.macros.Names(operand)
	if err != nil {
		return errTooLarge
	}
	for _, name := range names {
		name = path.Clean(name)
		if _, travels := p.unit.Headers[name]; travels && !p.once[name] {
			return p.read(name, depth+1)
		}
	}
	return nil
}

// expandPending moves the pending code to the output, a macro's use at a time.
func (p *preprocessor) expandPending() error {
	start := len(p.out.Code)
	for at := 0; at < len(p.pending); {
		pos := p.places[at]
		tokens := p.pending[at : at+1]
		at++
		// What a macro gives may end in the name of another, whose arguments follow.
		for first := true; len(tokens) > 0; first = false {
			last := len(tokens) - 1
			taken, used := p.use(tokens[last], p.pending[at:])
			if !used || taken == 0 && !first {
				break
			}
			p.emit(tokens[:last], pos)
			expanded := p.macros.expand(append([]string{tokens[last]}, p.pending[at:at+taken]...), nil)
			if len(expanded) == 0 || !p.macros.spend(taken) {
				return errTooLarge
			}
			if p.macros.pastedUnknown {
				p.doubt(pos)
			}
			tokens = trim(expanded[0])
			at += taken
		}
		p.emit(tokens, pos)
	}
	p.pending = p.pending[:0]
	p.places = p.places[:0]
	p.review(p.out.Code[start:])
	return nil
}

// review looks in expanded code for what we have not followed as a compiler would.
func (p *preprocessor) review(code []Token) {
	for i, t := range code {
		left := p.macros.takesArguments(t.Text) && i+1 < len(code) && code[i+1].Text == "(" &&
			!slices.Contains(p.macros.tokenize(p.macros.defined[t.Text][0]), t.Text) // one that names itself is meant to stay
		pragma := t.Text == "_Pragma" && i+2 < len(code) && renames.MatchString(code[i+2].Text)
		if left || pragma || slices.Contains(respellings, t.Text) {
			p.doubt(t.Pos)
		}
	}
}

// use reports whether a name is the use of a macro, and how many of the following
// tokens are its arguments.
func (p *preprocessor) use(name string, following []string) (taken int, used bool) {
	if !p.macros.takesArguments(name) {
		return 0, len(p.macros.defined[name]) > 0
	}
	_, taken = arguments(following)
	return taken, taken > 0
}

func (p *preprocessor) emit(tokens []string, pos Pos) {
	for _, text := range tokens {
		if text != " " && text != "" {
			p.out.Code = append(p.out.Code, Token{text, pos})
		}
	}
}
