package expr

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxDepth is the deepest that an expression may nest.
const MaxDepth = 200

// An Error is a fault at a byte offset of the text.
type Error struct {
	Offset  int
	Message string
}

// A Scope gives meaning to the names in an expression.
type Scope interface {
	// Scalar returns the node that stands for a name.
	Scalar(name string) (*Node, error)
	// Array returns the number by which Frame.Read knows an array, and whether
	// its elements are floats.
	Array(name string) (array int, float bool, err error)
}

// A Parser reads expressions, and the tokens that a step puts between them.
// After the first fault it stands at the end of the text, so callers check Err
// once, when they are done.
type Parser struct {
	Err    *Error
	Tokens int // read so far

	text       string
	start, end int // of the current token
	last       int // end of the token before
	scope      Scope
	depth      int
}

// NewParser stands on the first token of text.
func NewParser(text string, scope Scope) *Parser {
	p := &Parser{text: text, scope: scope}
	p.Next()
	return p
}

// Token returns the current token, which is empty at the end.
func (p *Parser) Token() string { return p.text[p.start:p.end] }

// Offset returns where the current token starts.
func (p *Parser) Offset() int { return p.start }

// Since returns the text read since offset.
func (p *Parser) Since(offset int) string { return p.text[offset:max(offset, p.last)] }

// Peek returns the token after the current one.
func (p *Parser) Peek() string {
	start, end := scan(p.text, p.end)
	return p.text[start:end]
}

// Next returns the current token and moves on.
func (p *Parser) Next() string {
	token := p.Token()
	p.last = p.end
	p.start, p.end = scan(p.text, p.end)
	p.Tokens++
	return token
}

// Accept moves past the current token if it is the given one.
func (p *Parser) Accept(token string) bool {
	if p.Token() != token {
		return false
	}
	p.Next()
	return true
}

// Expect is Accept for a token that must be there. The empty token is the end.
func (p *Parser) Expect(token string) {
	if !p.Accept(token) {
		p.Unexpected(describe(token))
	}
}

// Name reads a C identifier; what says what it should name.
func (p *Parser) Name(what string) string {
	if !IsName(p.Token()) {
		p.Unexpected(what)
	}
	return p.Next()
}

// Failf records the first fault and moves to the end.
func (p *Parser) Failf(offset int, format string, args ...any) {
	if p.Err == nil {
		p.Err = &Error{Offset: offset, Message: fmt.Sprintf(format, args...)}
	}
	p.start, p.end = len(p.text), len(p.text)
}

var tokenHints = map[string]string{
	"**": "write pow(a, b)", "//": "/ already truncates integers, and a comment starts with #",
	"?": "write where(condition, a, b)", "if": "write where(condition, a, b)",
	"=": "compare with ==", "and": "write &&", "or": "write ||", "$": "${...} is for options only; write the expression bare",
}

// Unexpected fails at the current token.
func (p *Parser) Unexpected(want string) {
	hint := tokenHints[p.Token()]
	if hint != "" {
		hint = "; " + hint
	}
	p.Failf(p.start, "expected %s, found %s%s", want, describe(p.Token()), hint)
}

func describe(token string) string {
	if token == "" {
		return "the end"
	}
	return fmt.Sprintf("%+.40q", token)
}

// IsName reports whether s is a C identifier.
func IsName(s string) bool {
	for i := range len(s) {
		if !isWord(s[i]) {
			return false
		}
	}
	return s != "" && !isDigit(s[0])
}

func isWord(c byte) bool { return isDigit(c) || c == '_' || 'a' <= lower(c) && lower(c) <= 'z' }

func isNumber(s string) bool {
	return s != "" && isDigit(s[0]) || len(s) > 1 && s[0] == '.' && isDigit(s[1])
}

// scan finds the first token at or after from.
func scan(text string, from int) (start, end int) {
	rest := strings.TrimLeft(text[from:], " \t\r\n")
	start = len(text) - len(rest)
	n := 0
	switch {
	case isNumber(rest):
		n = numberLength(rest)
	case rest != "" && isWord(rest[0]):
		for n < len(rest) && isWord(rest[n]) {
			n++
		}
	case len(rest) > 1 && isPair(rest[:2]):
		n = 2
	default:
		_, n = utf8.DecodeRuneInString(rest)
	}
	return start, start + n
}

// numberLength returns how much of text is one token that starts like a number, valid or not.
func numberLength(text string) int {
	exponent := byte('e')
	if len(text) > 1 && lower(text[1]) == 'x' {
		exponent = 'p'
	}
	for n := 1; n < len(text); n++ {
		signOfExponent := (text[n] == '+' || text[n] == '-') && lower(text[n-1]) == exponent
		if !isWord(text[n]) && text[n] != '.' && !signOfExponent {
			return n
		}
	}
	return len(text)
}

// lower returns a letter in lower case, and no letter for any other byte.
func lower(c byte) byte { return c | 0x20 }

func isPair(s string) bool {
	switch s {
	case "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "**", "//":
		return true
	}
	return false
}
