package traits

import (
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/internal/csource"
)

// A declarator is what a declaration says of one name.
type declarator struct {
	name       csource.Token
	attributes []tokens
	base       baseType
	function   bool
	pointer    bool
	constant   bool // the pointer itself is
	rank       int  // how many [ it has
	compound   bool // the members of a struct, union or enum may come next
	odd        bool // it has a form that we do not know
}

// A baseType is what all names of a declaration have in common.
type baseType struct {
	named    bool // so the next name is the one that is declared
	constant bool
	rank     int // of an array type
}

// unknownRank is more subscripts than any use has.
const unknownRank = 1 << 16

// These words may also be written with two underscores in front, or on both sides.
var (
	tagWords   = strings.Fields("struct union enum")
	typeWords  = strings.Fields("char short int long float double signed unsigned") // which may follow each other
	qualifiers = strings.Fields("global local private generic volatile restrict static extern inline kernel typedef _Noreturn __extension__")
	// withOperand are followed by brackets that are no parameters.
	withOperand = strings.Fields("__attribute__ __attribute _Pragma asm typeof _Alignas _Atomic _Static_assert static_assert")
)

func isOneOf(words []string, name string) bool {
	bare, reserved := strings.CutPrefix(name, "__")
	return slices.Contains(words, name) || reserved && slices.Contains(words, strings.TrimSuffix(bare, "__"))
}

// declarators reads a declaration, or the head of a function's definition.
func (p *Program) declarators(declaration tokens) (all []declarator) {
	var base baseType
	for _, part := range declaration.list() {
		d := declarator{base: base}
		p.readDeclarator(&d, part.until("="), 0)
		all, base = append(all, d), d.base
	}
	return all
}

// declaresValue reports whether a declaration names anything but pointers.
func (p *Program) declaresValue(declaration tokens) bool {
	return slices.ContainsFunc(p.declarators(declaration), func(d declarator) bool { return !d.pointer })
}

// readDeclarator reads on, inside so many brackets that only group.
func (p *Program) readDeclarator(d *declarator, rest tokens, depth int) {
	const deepest = 16
	tag := false // the next name is that of a struct, union or enum
	for len(rest) > 0 {
		group := rest.group()
		switch word := group[0].Text; {
		case isOneOf(withOperand, word) && rest[1:].startsWith("("):
			group = rest[:1+len(rest[1:].group())]
			d.readOperand(word, group[1:].inner())
		case word == "[" && group.inner().startsWith("["):
			d.attributes = append(d.attributes, group.inner().inner().list()...)
		case word == "[":
			d.rank++
		case word == "{":
			tag, d.name = false, csource.Token{}
		case word == "*":
			d.pointer, d.constant = true, false
		case word == "(" && (d.function || depth == deepest):
			d.odd = true
		case word == "(" && d.name.Text != "":
			d.function = true
		case word == "(":
			p.readDeclarator(d, group.inner(), depth+1)
			d.compound = false
		case isConst(word):
			d.constant = true
			d.base.constant = d.base.constant || !d.pointer
		case isOneOf(tagWords, word) || word == "class" && !d.base.named:
			tag, d.compound, d.base.named = true, true, true
		case !csource.IsName(word) || isOneOf(qualifiers, word):
		case d.function:
			d.odd = true
		case tag:
			tag = false
		case !d.base.named || slices.Contains(typeWords, word):
			d.base.named, d.base.rank = true, p.typeRanks[word]
		default:
			d.name = group[0]
		}
		rest = rest[len(group):]
	}
}

func (d *declarator) readOperand(word string, operand tokens) {
	switch {
	case isAttribute(word):
		d.attributes = append(d.attributes, operand.inner().list()...)
	case isOneOf([]string{"typeof", "_Atomic"}, word):
		d.base.named, d.base.rank = true, unknownRank
	}
}

// isConstant reports whether the variable itself cannot change.
func (d *declarator) isConstant() bool { return d.constant || d.base.constant && !d.pointer }
