package csource

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"
)

// Macros holds every definition of each macro, since any #if may be the true one.
type Macros struct {
	defined map[string][]string // by name: the text after the name
	spent   int                 // toward maxExpansionWork; a caller that allows more starts below zero
	// pastedUnknown means that ## has joined a macro of the driver's, whose value we lack.
	pastedUnknown bool
}

// The limits on expanding macros in #include lines, for all lines together.
const (
	maxExpansionWork  = 2 << 20 // in tokens and bytes
	maxExpansionDepth = 64
	definitionWork    = 8 // what keeping a #define counts as
)

var errTooComplex = errors.New("the macros in #include lines expand in too many ways; name the header directly")

// Define records a directive if it is a #define.
func (m *Macros) Define(d Directive) {
	name := d.Macro()
	if d.Name != "define" || name == "" || !m.spend(definitionWork) {
		return
	}
	if m.defined == nil {
		m.defined = map[string][]string{}
	}
	m.defined[name] = append(m.defined[name], d.Rest[len(name):])
}

// Names returns each file name that the operand of an #include can expand to.
func (m *Macros) Names(operand string) (names []string, err error) {
	for _, tokens := range m.expand(m.tokenize(operand), nil) {
		if name, ok := Literal(strings.TrimSpace(strings.Join(tokens, ""))); ok {
			names = append(names, name)
		}
	}
	if m.spent > maxExpansionWork {
		return nil, errTooComplex
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// spend charges for work, and reports whether there is room for it.
func (m *Macros) spend(work int) bool {
	m.spent += work + 1
	return m.spent <= maxExpansionWork
}

func (m *Macros) tokenize(s string) []string {
	if !m.spend(len(s)) {
		return nil
	}
	return tokenize(s)
}

// expand returns what tokens can become. The active macros are being expanded
// already, and stay as they are.
func (m *Macros) expand(tokens, active []string) [][]string {
	if len(active) > maxExpansionDepth {
		m.spent = maxExpansionWork + 1
	}
	results := [][]string{nil}
	for i := 0; i < len(tokens) && m.spend(0); i++ {
		name := tokens[i]
		var choices [][]string
		taken := 0
		if !slices.Contains(active, name) {
			for _, definition := range m.defined[name] {
				if !m.spend(0) {
					break
				}
				bodies, n := m.invoke(definition, tokens[i+1:], active)
				taken = max(taken, n)
				for _, body := range bodies {
					choices = append(choices, m.expand(body, append(slices.Clip(active), name))...)
				}
			}
		}
		if len(choices) == 0 {
			choices = [][]string{{name}}
		}
		i += taken
		// What a macro gives may end in the name of another, whose arguments follow.
		if given := trim(choices[0]); len(choices) == 1 && len(given) > 0 {
			last := given[len(given)-1]
			if last != name && m.isInvoked(last, tokens[i+1:]) && m.spend(len(tokens)) {
				choices[0] = given[:len(given)-1]
				tokens, i = append([]string{last}, tokens[i+1:]...), -1
			}
		}
		results = m.combine(results, choices)
	}
	return results
}

// takesArguments reports whether a name is that of a macro with parameters.
func (m *Macros) takesArguments(name string) bool {
	return len(m.defined[name]) > 0 && strings.HasPrefix(m.defined[name][0], "(")
}

// isInvoked reports whether a name is that of a macro with parameters, and its arguments follow.
func (m *Macros) isInvoked(name string, following []string) bool {
	if !m.takesArguments(name) {
		return false
	}
	_, taken := arguments(following)
	return taken > 0
}

// combine returns each head followed by each tail. It takes heads over.
func (m *Macros) combine(heads, tails [][]string) (all [][]string) {
	if len(heads) == 1 && len(tails) == 1 && m.spend(size(tails[0])) {
		heads[0] = append(heads[0], tails[0]...)
		return heads
	}
	for _, head := range heads {
		for _, tail := range tails {
			joined := slices.Concat(head, tail)
			if !m.spend(size(joined)) {
				return nil
			}
			all = append(all, joined)
		}
	}
	return all
}

func size(tokens []string) int {
	n := len(tokens)
	for _, token := range tokens {
		n += len(token)
	}
	return n
}

// invoke returns a definition's body with its arguments put in, and how many of
// the following tokens those took.
func (m *Macros) invoke(definition string, following, active []string) (bodies [][]string, taken int) {
	args := map[string][]string{}
	if list, ok := strings.CutPrefix(definition, "("); ok {
		list, definition, _ = strings.Cut(list, ")")
		var values [][]string
		values, taken = arguments(following)
		if !m.spend(len(list)+taken) || taken == 0 {
			return nil, 0
		}
		args = bindArguments(strings.Split(list, ","), values)
	}
	body := tighten(m.tokenize(definition))
	bodies = [][]string{nil}
	for i := 0; i < len(body); i++ {
		arg, isArg := args[body[i]]
		choices := [][]string{{body[i]}}
		switch {
		case body[i] == "#" && i+1 < len(body):
			i++
			choices = [][]string{{`"` + strings.Join(args[body[i]], "") + `"`}}
		case isArg && (i > 0 && body[i-1] == "##" || i+1 < len(body) && body[i+1] == "##"):
			choices = [][]string{{""}} // an empty argument still takes part in a paste
			if len(arg) > 0 {
				choices[0] = arg
			}
		case isArg:
			choices = m.expand(arg, append(slices.Clip(active), "")) // the blank counts toward the depth
		}
		bodies = m.combine(bodies, choices)
		if bodies == nil {
			break
		}
	}
	for i := range bodies {
		bodies[i] = m.paste(bodies[i])
	}
	return bodies, taken
}

// bindArguments gives a macro's parameters their values. A last one with ... takes the rest.
func bindArguments(params []string, values [][]string) map[string][]string {
	args := map[string][]string{}
	for i, param := range params {
		name, variadic := strings.CutSuffix(strings.TrimSpace(param), "...")
		name = cmp.Or(strings.TrimSpace(name), "__VA_ARGS__")
		args[name] = nil
		for j := i; j < len(values) && (j == i || variadic); j++ {
			if j > i {
				args[name] = append(args[name], ",")
			}
			args[name] = append(args[name], values[j]...)
		}
	}
	return args
}

// arguments reads a parenthesised list. It takes no tokens if there is none.
func arguments(tokens []string) (args [][]string, taken int) {
	depth, start := 0, 0
	for i, token := range tokens {
		switch {
		case token == " ":
		case token == "(":
			depth++
			if depth == 1 {
				start = i + 1
			}
		case depth == 0:
			return nil, 0
		case depth == 1 && (token == "," || token == ")"):
			args = append(args, trim(tokens[start:i]))
			start = i + 1
			if token == ")" {
				return args, i + 1
			}
		case token == ")":
			depth--
		}
	}
	return nil, 0
}

func trim(tokens []string) []string {
	for len(tokens) > 0 && tokens[0] == " " {
		tokens = tokens[1:]
	}
	for len(tokens) > 0 && tokens[len(tokens)-1] == " " {
		tokens = tokens[:len(tokens)-1]
	}
	return tokens
}

// tighten drops the spaces after # and around ##.
func tighten(tokens []string) (tight []string) {
	for i, token := range tokens {
		if token != " " || i > 0 && tokens[i-1][0] != '#' && i+1 < len(tokens) && tokens[i+1] != "##" {
			tight = append(tight, token)
		}
	}
	return tight
}

// driverMacro matches the names that compilers and OpenCL C define.
var driverMacro = regexp.MustCompile(`^(__\w+__|cl_\w+|(CL|CLK|M|FP|FLT|DBL|HALF|[SU]?(CHAR|SHRT|INT|LONG)|POCL|LLVM)_[A-Z0-9_]+)$`)

func (m *Macros) paste(tokens []string) (pasted []string) {
	for i := 0; i < len(tokens); i++ {
		if tokens[i] != "##" {
			pasted = append(pasted, tokens[i])
			continue
		}
		i++
		switch last := len(pasted) - 1; {
		case i == len(tokens) || last < 0:
		case pasted[last] == ",": // as in f(a, ## __VA_ARGS__), which joins nothing
			pasted = append(pasted, tokens[i])
		default:
			m.pastedUnknown = m.pastedUnknown || driverMacro.MatchString(pasted[last]) || driverMacro.MatchString(tokens[i])
			pasted[last] += tokens[i]
		}
	}
	return pasted
}
