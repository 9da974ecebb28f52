package traits

import (
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/internal/csource"
)

// tokens is some preprocessed code.
type tokens []csource.Token

func (ts tokens) String() string {
	texts := make([]string, len(ts))
	for i, t := range ts {
		texts[i] = t.Text
	}
	return strings.Join(texts, " ")
}

func (ts tokens) startsWith(texts ...string) bool {
	return len(ts) > 0 && slices.Contains(texts, ts[0].Text)
}

func (ts tokens) has(texts ...string) bool {
	return slices.ContainsFunc(ts, func(t csource.Token) bool { return slices.Contains(texts, t.Text) })
}

// group returns the first token or, if that opens a bracket, all up to its match.
func (ts tokens) group() tokens {
	depth := 0
	for i, t := range ts {
		switch t.Text {
		case "(", "[", "{":
			depth++
		case ")", "]", "}":
			depth--
		}
		if depth <= 0 {
			return ts[:i+1]
		}
	}
	return ts
}

// inner returns a group without its brackets.
func (ts tokens) inner() tokens {
	if len(ts) < 2 {
		return nil
	}
	return ts[1 : len(ts)-1]
}

// until returns the tokens before the first of some that is outside all brackets.
func (ts tokens) until(texts ...string) tokens {
	at := 0
	for at < len(ts) && !ts[at:].startsWith(texts...) {
		at += len(ts[at:].group())
	}
	return ts[:at]
}

// list cuts at each comma that is outside all brackets, and leaves out empty parts.
func (ts tokens) list() (parts []tokens) {
	for len(ts) > 0 {
		part := ts.until(",")
		if len(part) > 0 {
			parts = append(parts, part)
		}
		ts = ts[min(len(part)+1, len(ts)):]
	}
	return parts
}

// statementAround returns the statement that has the token at among its first
// words, or nil if the token comes later, as in a cast.
func (ts tokens) statementAround(at int) tokens {
	for at > 0 && csource.IsName(ts[at-1].Text) {
		at--
	}
	if at > 0 && !ts[at-1:].startsWith(";", "{", "}", ")") {
		return nil
	}
	return ts[at:].until(";")
}
